/* maploc_save and maploc_save_tensors, and the arguments that they share with maploc_convert. */
#include "support/files.h"
#include "support/sample.h"

#include <zlib.h>

#include <string.h>
#include <unistd.h>

#define LENGTHS(...) ((const int64_t[]){__VA_ARGS__})
#define OWN(...)                                                                                   \
    { .size = sizeof(maploc_own_tensor), .dtype = MAPLOC_FLOAT32, __VA_ARGS__ }
#define MADE(name) FIXTURES "/made/" name

static const char *const both_formats[] = {"out.pt", "out.safetensors"};
static const float numbers[24] = {0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11,
                                  12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23};
static maploc_error error;

static void assert_written(maploc_report *report) {
    assert_made(report, error);
    maploc_report_free(report);
}

static maploc_checkpoint *load(const char *path) {
    maploc_checkpoint *model = maploc_load(path, maploc_map_string("cpu"), NULL, &error);
    assert_made(model, error);
    return model;
}

static void assert_values(const maploc_checkpoint *model, const char *name, const float *wanted,
                          size_t count) {
    float got[24];
    const maploc_tensor *tensor = maploc_find(model, name);
    assert_ok(maploc_copy_to_host(tensor, got, sizeof got, &error), error);
    assert_int_equal(tensor->numel, count);
    assert_memory_equal(got, wanted, count * sizeof *got);
}

static void own_tensors_keep_their_values_and_ties(void **state) {
    const maploc_own_tensor tensors[] = {
        OWN(.name = "row", .data = numbers + 3, .ndim = 1, .shape = LENGTHS(3)),
        OWN(.name = "turned", .data = numbers, .ndim = 2, .shape = LENGTHS(3, 2),
            .stride = LENGTHS(1, 3)),
        OWN(.name = "next", .data = numbers + 6),
        OWN(.name = "column", .data = numbers + 8, .ndim = 1, .shape = LENGTHS(3),
            .stride = LENGTHS(5)),
        OWN(.name = "empty", .ndim = 2, .shape = LENGTHS(0, 4))};
    for (size_t i = 0; i < 2; i++) {
        assert_written(maploc_save_tensors(tensors, 5, both_formats[i], maploc_map_none(), NULL,
                                           NULL, &error));
        maploc_checkpoint *model = load(both_formats[i]);
        assert_values(model, "row", numbers + 3, 3);
        assert_values(model, "turned", (const float[]){0, 3, 1, 4, 2, 5}, 6);
        assert_values(model, "next", numbers + 6, 1);
        assert_values(model, "column", (const float[]){8, 13, 18}, 3);
        assert_int_equal(maploc_find(model, "empty")->shape[1], 4);
        size_t shared = maploc_find(model, "turned")->storage;
        assert_int_equal(maploc_find(model, "row")->storage == shared, i == 0);
        assert_int_not_equal(maploc_find(model, "next")->storage, shared);
        assert_true(maploc_find(model, "column")->contiguous); /* its gaps are not given away */
        maploc_close(model);
    }
}

static void assert_same_tensor(const maploc_tensor *got, const maploc_tensor *wanted) {
    uint32_t crcs[2] = {0};
    assert_string_equal(got->name, wanted->name);
    assert_int_equal(got->dtype, wanted->dtype);
    assert_int_equal(got->device.type, wanted->device.type);
    if (got->device.type == MAPLOC_DEVICE_META) return;
    assert_ok(maploc_digest(got, &crcs[0], &error), error);
    assert_ok(maploc_digest(wanted, &crcs[1], &error), error);
    assert_int_equal(crcs[0], crcs[1]);
}

static void a_checkpoint_comes_back(void **state) {
    const char *const paths[] = {MADE("views.pt"), MADE("quantized.pt"), MADE("dtypes.pt"),
                                 MADE("meta.pt"), FIXTURES "/rare/quantized-kinds.pt"};
    for (size_t i = 0; i < sizeof paths / sizeof *paths; i++) {
        maploc_checkpoint *model = load(paths[i]);
        assert_written(
            maploc_save(model, "out.pt", maploc_map_string("cpu=mps"), NULL, NULL, &error));
        maploc_checkpoint *again = load("out.pt");
        assert_int_equal(maploc_tensor_count(again), maploc_tensor_count(model));
        for (size_t j = 0; j < maploc_tensor_count(model); j++) {
            const maploc_tensor *got = maploc_tensor_at(again, j),
                                *was = maploc_tensor_at(model, j);
            assert_same_tensor(got, was);
            if (was->data) assert_string_equal(got->saved, "mps");
            if (was->quantization && was->quantization->scales)
                assert_same_tensor(got->quantization->scales, was->quantization->scales);
            for (size_t k = 0; was->data && k < j; k++)
                if (maploc_tensor_at(model, k)->data)
                    assert_int_equal(got->storage == maploc_tensor_at(again, k)->storage,
                                     was->storage == maploc_tensor_at(model, k)->storage);
        }
        maploc_close(model);
        maploc_close(again);
    }
}

static void the_callers_metadata_and_format_count(void **state) {
    const maploc_metadata_entry entries[] = {{"step", "7"}, {"format", "np"}, {"step", "8"}};
    const maploc_output output = {sizeof output, MAPLOC_OUTPUT_SAFETENSORS, 0, entries, 3};
    assert_written(
        maploc_save_tensors(NULL, 0, "out.pt", maploc_map_none(), &output, NULL, &error));
    char file[64] = "";
    assert_int_equal(get_bytes("out.pt", file, sizeof file), 56);
    assert_string_equal(file + 8, "{\"__metadata__\":{\"step\":\"7\",\"format\":\"np\"}}     ");
}

static void assert_refused(maploc_own_tensor tensor, const char *path, const maploc_output *output,
                           maploc_status code, const char *word) {
    const maploc_own_tensor tensors[] = {OWN(.name = "first", .data = numbers), tensor};
    assert_null(maploc_save_tensors(tensors, 2, path, maploc_map_none(), output, NULL, &error));
    assert_error(error, code, word);
    assert_true(!path || access(path, F_OK) != 0);
}

static void what_cannot_be_written_is_refused(void **state) {
    const struct {
        maploc_own_tensor tensor;
        maploc_status code;
        const char *word;
    } cases[] = {
        {OWN(.name = "first", .data = numbers), MAPLOC_ERROR_UNSUPPORTED, "same name"},
        {OWN(.name = "\xff", .data = numbers), MAPLOC_ERROR_UNSUPPORTED, "UTF-8"},
        {OWN(.name = "__metadata__", .data = numbers), MAPLOC_ERROR_UNSUPPORTED, "rename"},
        {OWN(.name = "a", .data = numbers, .device = maploc_meta()), MAPLOC_ERROR_UNSUPPORTED,
         "meta"},
        {{0, "a", numbers, MAPLOC_COMPLEX32, .ndim = 0}, MAPLOC_ERROR_UNSUPPORTED, "complex32"},
        {{0, "a", numbers, MAPLOC_QINT8, .ndim = 0}, MAPLOC_ERROR_ARGUMENT, "quantized"},
        {OWN(.data = numbers), MAPLOC_ERROR_ARGUMENT, "name is NULL"},
        {OWN(.name = "a"), MAPLOC_ERROR_ARGUMENT, "data is NULL"},
        {OWN(.name = "a", .data = (const char *)numbers + 1), MAPLOC_ERROR_ARGUMENT, "multiple"},
        {OWN(.name = "a", .data = numbers, .ndim = 1), MAPLOC_ERROR_ARGUMENT, "shape is NULL"},
        {OWN(.name = "a", .data = numbers, .ndim = 1, .shape = LENGTHS(-1)), MAPLOC_ERROR_ARGUMENT,
         "negative"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_refused(cases[i].tensor, "out.safetensors", NULL, cases[i].code, cases[i].word);

    const maploc_own_tensor good = OWN(.name = "a", .data = numbers);
    assert_refused(good, NULL, NULL, MAPLOC_ERROR_ARGUMENT, "path");
    assert_refused(good, "out.gguf", NULL, MAPLOC_ERROR_ARGUMENT, ".safetensors");
    assert_refused(good, "out.pt", &(maploc_output){.shard_bytes = 9}, MAPLOC_ERROR_ARGUMENT,
                   "shards");
    assert_refused(good, "out.safetensors", &(maploc_output){.metadata_count = 1},
                   MAPLOC_ERROR_ARGUMENT, "metadata");
    const maploc_metadata_entry taken = {"total_size", "1"};
    assert_refused(good, "out", &(maploc_output){.shard_bytes = 9, &taken, 1},
                   MAPLOC_ERROR_ARGUMENT, "total_size");
    assert_null(maploc_save(NULL, "out.pt", maploc_map_none(), NULL, NULL, NULL));
    assert_null(maploc_convert(NULL, "out.pt", maploc_map_none(), NULL, NULL, NULL));
}

static uint32_t digest_of_file(const char *path, void *buffer, size_t capacity) {
    return (uint32_t)crc32_z(0, buffer, get_bytes(path, buffer, capacity));
}

/* With one thread a window has 8 MiB, so tensors are cut; with three, windows are relayed. */
static void windows_and_threads_change_no_byte(void **state) {
    const size_t capacity = 32 << 20;
    void *buffer = malloc(capacity);
    sample file = {SAMPLE_ZIP, .count = 3, .rows = 1501, .columns = 1703};
    sample_make(&file);
    maploc_index *index = maploc_open(file.path, NULL, &error);
    for (size_t i = 0; i < 2; i++) {
        uint32_t digests[3];
        for (uint32_t threads = 1; threads <= 3; threads++) {
            maploc_options options = {sizeof options, .threads = threads};
            assert_written(
                maploc_convert(index, both_formats[i], maploc_map_none(), NULL, &options, &error));
            digests[threads - 1] = digest_of_file(both_formats[i], buffer, capacity);
            assert_int_equal(digests[threads - 1], digests[0]);
        }
        maploc_checkpoint *model = load(both_formats[i]);
        for (size_t layer = 0; layer < file.count; layer++) {
            const maploc_tensor *tensor = maploc_find(model, sample_name_of(layer).text);
            assert_sample_window(&file, layer, 0, 0, tensor, tensor->data);
            assert_int_equal(tensor->verified, i == 0);
        }
        maploc_close(model);
    }
    maploc_index_close(index);
    sample_close(&file);
    free(buffer);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(own_tensors_keep_their_values_and_ties),
        scratch_test(a_checkpoint_comes_back),
        scratch_test(the_callers_metadata_and_format_count),
        scratch_test(what_cannot_be_written_is_refused),
        scratch_test(windows_and_threads_change_no_byte),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
