/* What is done with a loaded checkpoint on the host. The GPU's side of it is in tests/gpu. */
#include "support/random.h"
#include "support/testing.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zlib.h>

#ifdef TEST_DLPACK
#include <dlpack/dlpack.h>
#endif

enum {
    PART_BYTES = 4 << 20
};

static maploc_error error;

static maploc_checkpoint *load(const char *path, const char *map_location) {
    maploc_checkpoint *model = maploc_load(path, maploc_map_string(map_location), NULL, &error);
    assert_made(model, error);
    return model;
}

/* A safetensors file with tensors "a", "b" and "c" of PART_BYTES each. */
static maploc_checkpoint *load_parts(const unsigned char **contents) {
    static unsigned char file[256 + 3 * PART_BYTES] = {248};
    char *header = (char *)file + 8;
    int used = 0;
    for (int i = 0; i < 3; i++)
        used += sprintf(header + used,
                        "%c\"%c\":{\"dtype\":\"U8\",\"shape\":[%d],\"data_offsets\":[%d,%d]}",
                        i ? ',' : '{', 'a' + i, PART_BYTES, i * PART_BYTES, (i + 1) * PART_BYTES);
    memset(header + used, ' ', 248 - used);
    header[used] = '}';
    uint64_t seed = 1;
    random_bytes(&seed, file + 256, 3 * PART_BYTES);
    *contents = file + 256;
    maploc_index *index = maploc_open_memory(file, sizeof file, NULL, &error);
    assert_made(index, error);
    maploc_checkpoint *model = maploc_load_index(index, maploc_map_none(), NULL, &error);
    maploc_index_close(index);
    assert_made(model, error);
    return model;
}

static size_t resident_bytes(void *data) {
    static unsigned char pages[PART_BYTES / 4096];
    size_t page = (size_t)sysconf(_SC_PAGESIZE), resident = 0;
    assert_int_equal(mincore(data, PART_BYTES, pages), 0);
    for (size_t i = 0; i < PART_BYTES / page; i++) resident += (pages[i] & 1) * page;
    return resident;
}

static void moving_a_component_away_returns_its_pages(void **state) {
    const unsigned char *contents;
    maploc_checkpoint *model = load_parts(&contents);
    const maploc_tensor *b = maploc_find(model, "b");
    void *was = b->data;
    assert_int_equal(resident_bytes(was), PART_BYTES);
    assert_ok(maploc_move(model, "b", maploc_meta(), NULL, &error), error);
    assert_true(!b->data && b->device.type == MAPLOC_DEVICE_META);
    assert_int_equal(resident_bytes(was), 0);
    assert_true(memcmp(maploc_find(model, "a")->data, contents, PART_BYTES) == 0);
    assert_true(memcmp(maploc_find(model, "c")->data, contents + 2 * PART_BYTES, PART_BYTES) == 0);

    maploc_move(model, NULL, maploc_cpu(), NULL, &error);
    assert_error(error, MAPLOC_ERROR_ARGUMENT, "\"b\"", "meta");
    maploc_device_of(model, NULL, NULL, &error);
    assert_error(error, MAPLOC_ERROR_SPREAD, "\"a\" is on cpu", "\"b\" on meta");
    maploc_device device;
    assert_ok(maploc_device_of(model, "c", &device, &error), error);
    assert_true(maploc_device_equal(device, maploc_cpu()));
    maploc_close(model);
}

static void a_component_is_listed_as_far_as_there_is_space(void **state) {
    maploc_checkpoint *model = load(FIXTURES "/made/linear.pt", "cpu");
    size_t positions[2] = {9, 9}, count = 0;
    assert_ok(maploc_component_positions(model, "fc", positions, 1, &count, &error), error);
    assert_int_equal(count, 2);
    assert_string_equal(maploc_tensor_at(model, positions[0])->name, "fc.weight");
    assert_int_equal(positions[1], 9);
    assert_ok(maploc_component_positions(model, "*.bias", positions, 2, &count, &error), error);
    assert_int_equal(count, 1);
    assert_string_equal(maploc_tensor_at(model, positions[0])->name, "fc.bias");
    maploc_component_positions(model, "fd", NULL, 0, &count, &error);
    assert_error(error, MAPLOC_ERROR_NOT_FOUND, "fd", "fc");
    maploc_component_positions(model, "fc", NULL, 1, &count, &error);
    assert_error(error, MAPLOC_ERROR_ARGUMENT, "NULL");
    maploc_close(model);

    model = load(FIXTURES "/made/quantized.pt", "cpu");
    assert_ok(maploc_component_positions(model, NULL, NULL, 0, &count, &error), error);
    assert_int_equal(count, maploc_tensor_count(model));
    maploc_close(model);
}

static void a_move_to_where_it_is_or_cannot_go_changes_nothing(void **state) {
    maploc_checkpoint *model = load(FIXTURES "/made/linear.pt", "cpu");
    maploc_tensor before = *maploc_find(model, "fc.weight");
    assert_ok(maploc_move(model, "fc", maploc_cpu(), NULL, &error), error);
    maploc_move(model, "fc", maploc_cuda(99), NULL, &error);
    assert_error(error, MAPLOC_ERROR_NO_DEVICE, "cuda:99", "cpu");
    maploc_move(model, "fd", maploc_meta(), NULL, &error);
    assert_error(error, MAPLOC_ERROR_NOT_FOUND, "fd", "fc");
    maploc_move(model, "fc", (maploc_device){0}, NULL, &error);
    assert_error(error, MAPLOC_ERROR_ARGUMENT, "maploc_cpu()");
    assert_ptr_equal(maploc_find(model, "fc.weight")->data, before.data);
    assert_int_equal(maploc_find(model, "fc.weight")->storage, before.storage);
    maploc_close(model);
}

static void an_input_is_checked_and_copied(void **state) {
    maploc_checkpoint *model = load(FIXTURES "/made/linear.pt", "cpu");
    const float input[3] = {1, 2, 3};
    assert_ok(maploc_check_input(model, NULL, maploc_cpu(), &error), error);
    assert_ok(maploc_check_pointer(model, "fc", input, &error), error);
    maploc_check_input(model, NULL, maploc_cuda(1), &error);
    assert_error(error, MAPLOC_ERROR_MISMATCH, "input is on cuda:1", "\"fc.weight\" is on cpu",
                 "map_location \"cuda:1\"", "maploc_move", "maploc_copy_input");
    maploc_buffer *copy = maploc_copy_input(model, NULL, input, sizeof input, &error);
    assert_made(copy, error);
    assert_ok(maploc_move(model, NULL, maploc_meta(), NULL, &error), error);
    assert_null(maploc_copy_input(model, NULL, input, sizeof input, &error));
    assert_error(error, MAPLOC_ERROR_MISMATCH, "meta");
    maploc_close(model);
    assert_true(copy->data != input && copy->nbytes == sizeof input);
    assert_memory_equal(copy->data, input, sizeof input);
    maploc_buffer_free(copy);
}

static void views_are_copied_back_in_row_major_order(void **state) {
    maploc_checkpoint *model = load(FIXTURES "/made/views.pt", "cpu");
    const float *base = maploc_find(model, "base")->data;
    const maploc_tensor *transposed = maploc_find(model, "transposed");
    float values[8][6];
    assert_ok(maploc_copy_to_host(transposed, values, sizeof values, &error), error);
    for (size_t i = 0; i < 48; i++) assert_true(values[i % 8][i / 8] == base[i]);
    uint32_t crc;
    assert_ok(maploc_digest(transposed, &crc, &error), error);
    assert_int_equal(crc, crc32(0, (const unsigned char *)values, sizeof values));
    maploc_copy_to_host(transposed, values, sizeof values - 1, &error);
    assert_error(error, MAPLOC_ERROR_ARGUMENT, "192 bytes", "191");
    assert_ok(maploc_copy_to_host(maploc_find(model, "empty"), NULL, 0, &error), error);
    maploc_close(model);
}

static void a_digest_of_many_parts_is_that_of_the_whole(void **state) {
    static const unsigned char row[5] = "abcde";
    const int64_t shape[] = {2, 4000000, 5}, stride[] = {0, 0, 1};
    maploc_tensor expanded = {.name = "",
                              .data = (void *)row,
                              .dtype = MAPLOC_UINT8,
                              .device = maploc_cpu(),
                              .ndim = 3,
                              .shape = shape,
                              .stride = stride,
                              .numel = 40000000,
                              .nbytes = 40000000};
    unsigned char rows[5000];
    for (size_t i = 0; i < sizeof rows; i++) rows[i] = row[i % 5];
    uint32_t crc, expected = 0;
    for (int i = 0; i < 8000; i++) expected = crc32(expected, rows, sizeof rows);
    assert_ok(maploc_digest(&expanded, &crc, &error), error);
    assert_int_equal(crc, expected);
}

static void null_and_unloaded_arguments_are_errors(void **state) {
    maploc_index *index = maploc_open(FIXTURES "/made/linear.pt", NULL, &error);
    assert_made(index, error);
    uint32_t crc;
    maploc_digest(maploc_index_tensor_at(index, 0), &crc, &error);
    assert_error(error, MAPLOC_ERROR_ARGUMENT, "an index or a plan");
    maploc_options options = {.machine = &(maploc_machine){.gpu_count = 1}};
    assert_null(maploc_plan_new(index, maploc_map_none(), &options, &error));
    assert_error(error, MAPLOC_ERROR_ARGUMENT, "linear.pt", "gpu_bytes");
    maploc_index_close(index);

    assert_int_equal(maploc_digest(NULL, &crc, NULL), MAPLOC_ERROR_ARGUMENT);
    assert_int_equal(maploc_move(NULL, NULL, maploc_cpu(), NULL, NULL), MAPLOC_ERROR_ARGUMENT);
    assert_int_equal(maploc_check_pointer(NULL, NULL, NULL, NULL), MAPLOC_ERROR_ARGUMENT);
    assert_true(!maploc_copy_input(NULL, NULL, NULL, 1, NULL) && !maploc_to_dlpack(NULL, NULL));
    assert_true(!maploc_load(NULL, maploc_map_none(), NULL, NULL) && !maploc_carry_out(NULL, NULL));
    assert_true(!maploc_plan_new(NULL, maploc_map_none(), NULL, NULL) &&
                !maploc_plan_find(NULL, ""));
    assert_true(!maploc_find(NULL, "") && !maploc_get(NULL, "") && !maploc_metadata(NULL));
    assert_int_equal(maploc_plan_device_at(NULL, 0).type, MAPLOC_DEVICE_UNSET);
}

static void the_host_describes_itself(void **state) {
    char text[8];
    uint64_t free_bytes, total_bytes;
    assert_ok(maploc_device_describe(maploc_cpu(), text, sizeof text, &error), error);
    assert_in_range(strlen(text), 1, 7);
    assert_ok(maploc_device_memory(maploc_cpu(), &free_bytes, &total_bytes, &error), error);
    assert_in_range(free_bytes, 1, total_bytes);
    maploc_device_memory(maploc_meta(), NULL, NULL, &error);
    assert_error(error, MAPLOC_ERROR_ARGUMENT, "meta");
    assert_int_equal(maploc_cuda_current_device() < 0, maploc_cuda_device_count() == 0);
}

#ifdef TEST_DLPACK
static void a_lent_tensor_outlives_its_move_and_its_checkpoint(void **state) {
    const unsigned char *contents;
    maploc_checkpoint *model = load_parts(&contents);
    DLManagedTensor *lent = maploc_to_dlpack(maploc_find(model, "b"), &error);
    assert_made(lent, error);
    assert_ptr_equal(lent->dl_tensor.data, maploc_find(model, "b")->data);
    assert_ok(maploc_move(model, "b", maploc_meta(), NULL, &error), error);
    maploc_close(model);
    assert_true(lent->dl_tensor.ndim == 1 && lent->dl_tensor.shape[0] == PART_BYTES);
    assert_true(lent->dl_tensor.device.device_type == kDLCPU && lent->dl_tensor.strides[0] == 1);
    assert_true(memcmp(lent->dl_tensor.data, contents + PART_BYTES, PART_BYTES) == 0);
    lent->deleter(lent);
}

static void dtypes_get_dlpacks_codes_or_a_refusal(void **state) {
    const struct {
        const char *name;
        int code, bits;
    } cases[] = {{"float16", kDLFloat, 16},
                 {"bfloat16", kDLBfloat, 16},
                 {"int64", kDLInt, 64},
                 {"uint32", kDLUInt, 32},
                 {"complex128", kDLComplex, 128}};
    maploc_checkpoint *model = load(FIXTURES "/made/dtypes.pt", "cpu");
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        DLManagedTensor *lent = maploc_to_dlpack(maploc_find(model, cases[i].name), &error);
        assert_made(lent, error);
        DLDataType type = lent->dl_tensor.dtype;
        assert_true(type.code == cases[i].code && type.bits == cases[i].bits && type.lanes == 1);
        lent->deleter(lent);
    }
    maploc_close(model);
    model = load(FIXTURES "/made/quantized.pt", "cpu");
    assert_null(maploc_to_dlpack(maploc_tensor_at(model, 0), &error));
    assert_error(error, MAPLOC_ERROR_UNSUPPORTED, "quint8", "DLPack");
    assert_null(strstr(error.message, "cast"));
    maploc_close(model);
}
#endif

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(moving_a_component_away_returns_its_pages),
        cmocka_unit_test(a_component_is_listed_as_far_as_there_is_space),
        cmocka_unit_test(a_move_to_where_it_is_or_cannot_go_changes_nothing),
        cmocka_unit_test(an_input_is_checked_and_copied),
        cmocka_unit_test(views_are_copied_back_in_row_major_order),
        cmocka_unit_test(a_digest_of_many_parts_is_that_of_the_whole),
        cmocka_unit_test(null_and_unloaded_arguments_are_errors),
        cmocka_unit_test(the_host_describes_itself),
#ifdef TEST_DLPACK
        cmocka_unit_test(a_lent_tensor_outlives_its_move_and_its_checkpoint),
        cmocka_unit_test(dtypes_get_dlpacks_codes_or_a_refusal),
#endif
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
