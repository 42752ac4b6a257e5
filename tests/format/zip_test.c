/* Zip archives as PyTorch lays them out: how few reads they take, and that a predicted place never
 * gives wrong bytes. */
#include "format/laid_out.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

static maploc_checkpoint *load(const maploc_index *index, const maploc_options *options,
                               maploc_error *error) {
    return maploc_load_index(index, maploc_map_string("cpu"), options, error);
}

typedef struct reads {
    size_t to_open, to_load;
} reads;

/* Frees the file, which must hold what is wanted. */
static reads reads_for(bytes file, laid_out wanted) {
    maploc_error error;
    counted reader = {.file = file};
    maploc_index *index = open_counted(&reader, NULL, &error);
    assert_made(index, error);
    size_t to_open = reader.reads;
    maploc_checkpoint *model = load(index, NULL, &error);
    assert_made(model, error);
    assert_laid_out(model, wanted, 0);
    maploc_close(model);
    maploc_index_close(index);
    free(file.data);
    return (reads){to_open, reader.reads - to_open};
}

static void opening_takes_five_reads_at_most(void **state) {
    const laid_out files[] = {
        {.count = 1000, .length = 1024},
        {.count = 1000, .length = 1024, .folder = "pytorch_model-00001-of-00002"},
        {.count = 5000, .length = 1},
        {.count = 300, .length = 1024},
        {.count = 300, .length = 1024, .alignment = 192}};
    for (size_t i = 0; i < ML_COUNT_OF(files); i++)
        assert_in_range(reads_for(lay_out(files[i]), files[i]).to_open, 1, 5);
    laid_out paged = {.count = 100, .length = 1024, .alignment = 4096};
    assert_in_range(reads_for(lay_out(paged), paged).to_open, 1, 8);
}

static void headers_come_with_the_data(void **state) {
    laid_out small = {.count = 1000, .length = 1024}, large = {.count = 40, .length = 16384};
    assert_in_range(reads_for(lay_out(small), small).to_load, 1, 20);
    assert_in_range(reads_for(lay_out(large), large).to_load, 1, large.count);
}

static bytes fixture(const char *path) {
    bytes file = {0};
    FILE *in = fopen(path, "rb");
    assert_non_null(in);
    char chunk[4096];
    for (size_t got; (got = fread(chunk, 1, sizeof chunk, in));) bytes_add(&file, chunk, got);
    fclose(in);
    return file;
}

/* Opening would have refused the damage, had it read the header. */
static void what_pytorch_wrote_is_predicted(void **state) {
    const char *const paths[] = {FIXTURES "/made/training.pt", FIXTURES "/made/scripted.pt"};
    for (size_t i = 0; i < ML_COUNT_OF(paths); i++) {
        bytes file = fixture(paths[i]);
        *header_of(file, "/data/1") = 'Q';
        maploc_error error;
        maploc_index *index = maploc_open_memory(file.data, file.size, NULL, &error);
        assert_made(index, error);
        assert_null(load(index, NULL, &error));
        assert_error(error, MAPLOC_ERROR_CORRUPT, "damaged header",
                     maploc_index_tensor_at(index, 1)->name);
        maploc_index_close(index);
        free(file.data);
    }
}

static int descriptor_of(bytes file) {
    int descriptor = memfd_create("archive", MFD_CLOEXEC);
    assert_int_equal(write(descriptor, file.data, file.size), file.size);
    return descriptor;
}

/* From each kind of source. `words` is NULL for a file that must load. */
static void check_sources(bytes file, laid_out wanted, const maploc_options *options, size_t first,
                          const char *words) {
    maploc_error error;
    counted reader = {.file = file};
    int descriptor = descriptor_of(file);
    maploc_index *indexes[] = {open_counted(&reader, options, &error),
                               maploc_open_fd(descriptor, options, &error),
                               maploc_open_memory(file.data, file.size, options, &error)};
    for (size_t i = 0; i < ML_COUNT_OF(indexes); i++) {
        assert_made(indexes[i], error);
        maploc_checkpoint *model = load(indexes[i], options, &error);
        if (words) {
            assert_null(model);
            assert_error(error, MAPLOC_ERROR_CORRUPT, "tensor \"w1\"", words);
        } else {
            assert_made(model, error);
            assert_laid_out(model, wanted, first);
        }
        maploc_close(model);
        maploc_index_close(indexes[i]);
    }
    close(descriptor);
}

/* Whole and in part, copied and mapped. */
static void check_loads(bytes file, laid_out wanted, maploc_verify verify, const char *words) {
    maploc_policy *tail = maploc_policy_new();
    size_t first = wanted.length - 2;
    assert_int_equal(maploc_policy_range(tail, "*", 0, (int64_t)first, 2, 0), MAPLOC_OK);
    for (int way = 0; way < 4; way++) {
        maploc_options options = {.size = sizeof options,
                                  .verify = verify,
                                  .mmap = way & 1,
                                  .policy = way & 2 ? tail : NULL};
        check_sources(file, wanted, &options, way & 2 ? first : 0, words);
    }
    maploc_policy_free(tail);
}

static void damaged_headers_are_refused_by_every_load(void **state) {
    static const struct {
        size_t at;
        const char *words;
        bool only_if_verified;
    } damages[] = {{0, "damaged header", false},
                   {26, "damaged header", false}, /* the length of the name */
                   {28, "damaged header", false}, /* that of the extra fields */
                   {31, "another name", true}};
    const laid_out files[] = {{.count = 3, .length = 4}, {.count = 3, .length = 10000}};
    for (size_t i = 0; i < ML_COUNT_OF(files); i++) {
        bytes file = lay_out(files[i]);
        check_loads(file, files[i], MAPLOC_VERIFY_ALWAYS, NULL);
        char *header = header_of(file, "data/1");
        for (size_t j = 0; j < ML_COUNT_OF(damages); j++) {
            header[damages[j].at] ^= 4;
            check_loads(file, files[i], MAPLOC_VERIFY_WHOLE, damages[j].words);
            check_loads(file, files[i], MAPLOC_VERIFY_OFF,
                        damages[j].only_if_verified ? NULL : damages[j].words);
            header[damages[j].at] ^= 4;
        }
        free(file.data);
    }
}

static size_t two_bytes(const char *at) {
    return (unsigned char)at[0] + 256U * (unsigned char)at[1];
}

/* Another writer could make such a file: each header is longer by the 16 bytes of a descriptor that
 * is not there. The directory is the same as PyTorch's. */
static void a_directory_that_misleads_is_found_out(void **state) {
    const laid_out files[] = {{.count = 2, .length = 64}, {.count = 100, .length = 64}};
    for (size_t i = 0; i < ML_COUNT_OF(files); i++) {
        bytes file = lay_out(files[i]);
        for (char *header = file.data; memcmp(header, "PK\3\4", 4) == 0;) {
            char *data = header + 30 + two_bytes(header + 26) + two_bytes(header + 28);
            size_t size = two_bytes(header + 22);
            memmove(data + 16, data, size);
            header[28] = (char)(header[28] + 16);
            header = data + 16 + size;
        }
        check_loads(file, files[i], MAPLOC_VERIFY_OFF, NULL);
        reads_for(file, files[i]);
    }
}

static void damage_that_opening_finds_names_the_tensor(void **state) {
    static const char pickle[] = "(Vfc\n(Vweight\n" TENSOR "dd.";
    const struct {
        forged_entry data;
        const char *words;
    } cases[] = {
        {ENTRY("a/data/7", ""), "is missing"},
        {ENTRY("a/data/0", "short"), "is truncated"},
        {{.name = "a/data/0", .data = "", .claimed_size = 5000}, "past the end"},
        {{.name = "a/data/0", .data = "", .same_data_as = 1, .claimed_size = 16}, "another name"}};
    for (size_t i = 0; i < ML_COUNT_OF(cases); i++) {
        forged_entry entries[] = {ENTRY("a/data.pkl", pickle), cases[i].data};
        maploc_error error = refusal_of(forge_zip(entries, 2), NULL);
        assert_error(error, MAPLOC_ERROR_CORRUPT,
                     "(memory): tensor \"fc.weight\": ", cases[i].words);
    }
}

/* Gives the report of a remap into `out`, or NULL. */
static maploc_report *remap(bytes file, bytes *out, maploc_error *error) {
    char path[] = "zip_test-XXXXXX";
    assert_int_equal(close(mkstemp(path)), 0);
    maploc_index *index = maploc_open_memory(file.data, file.size, NULL, error);
    maploc_report *report =
        index ? maploc_remap(index, path, maploc_map_string("cpu"), NULL, error) : NULL;
    *out = fixture(path);
    unlink(path);
    maploc_index_close(index);
    return report;
}

static void remap_names_the_tensor_too(void **state) {
    bytes out, file = lay_out((laid_out){.count = 3, .length = 4});
    *header_of(file, "data/1") = 'Q';
    maploc_error error;
    assert_null(remap(file, &out, &error));
    assert_error(error, MAPLOC_ERROR_CORRUPT, "tensor \"w1\"", "damaged header");
    free(file.data);
}

/* As PyTorch does, whatever the names are. */
static void flag_as_utf8(bytes file) {
    for (size_t at = 0; at + 10 < file.size; at++) {
        if (memcmp(file.data + at, "PK\3\4", 4) == 0) file.data[at + 7] |= 8;
        if (memcmp(file.data + at, "PK\1\2", 4) == 0) file.data[at + 9] |= 8;
    }
}

/* A byte after the end has libzip read the directory whole, which it does in another way for one of
 * over 64 KiB than for a small one. */
static void names_need_not_be_the_utf8_that_they_are_flagged_as(void **state) {
    const laid_out files[] = {{.count = 2, .length = 4, .folder = "mod\xe8le"},
                              {.count = 2, .length = 4, .folder = "\xc4\xa3\xd0\xcd"},
                              {.count = 2000, .length = 4, .folder = "mod\xe8le"}};
    for (size_t i = 0; i < ML_COUNT_OF(files); i++) {
        bytes out, file = lay_out(files[i]);
        flag_as_utf8(file);
        maploc_error error;
        maploc_report *report = remap(file, &out, &error);
        assert_made(report, error);
        maploc_report_free(report);
        bytes_add(&file, "x", 1);
        reads_for(file, files[i]);
        reads_for(out, files[i]);
    }
}

static void bytes_after_the_end_are_not_called_a_bad_download(void **state) {
    laid_out wanted = {.count = 2, .length = 4};
    const size_t extras[] = {70000, ML_MIB - 50, 3 * ML_MIB};
    for (size_t i = 0; i < ML_COUNT_OF(extras); i++) {
        bytes file = lay_out(wanted);
        char count[32], command[64];
        snprintf(count, sizeof count, ": %zu extra bytes", extras[i]);
        snprintf(command, sizeof command, "`head -c %zu FILE", file.size);
        bytes_repeat(&file, "x", extras[i]);
        maploc_error error = refusal_of(file, NULL);
        assert_error(error, MAPLOC_ERROR_CORRUPT, count, command);
        assert_null(strstr(error.message, "again"));
    }
    bytes file = lay_out(wanted);
    bytes_repeat(&file, "signed by a tool", 1);
    reads_for(file, wanted);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(opening_takes_five_reads_at_most),
        cmocka_unit_test(headers_come_with_the_data),
        cmocka_unit_test(what_pytorch_wrote_is_predicted),
        cmocka_unit_test(damaged_headers_are_refused_by_every_load),
        cmocka_unit_test(a_directory_that_misleads_is_found_out),
        cmocka_unit_test(damage_that_opening_finds_names_the_tensor),
        cmocka_unit_test(remap_names_the_tensor_too),
        cmocka_unit_test(names_need_not_be_the_utf8_that_they_are_flagged_as),
        cmocka_unit_test(bytes_after_the_end_are_not_called_a_bad_download),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
