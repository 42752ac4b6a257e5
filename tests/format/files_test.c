/* Zip archives and legacy files that are odd or damaged, and the kinds of source. */
#include "format/forge.h"
#include "support/sample.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#define DATA(entry_name, ...)                                                                      \
    { .name = (entry_name), .data = forged_floats, .size = sizeof forged_floats, __VA_ARGS__ }
#define PICKLE ENTRY("a/data.pkl", TENSOR ".")
#define ZIP(...)                                                                                   \
    forge_zip((forged_entry[]){__VA_ARGS__}, ML_COUNT_OF(((forged_entry[]){__VA_ARGS__})))
#define LOADED " float32 [4] +0 cpu: 1 2 3 4"

static void check_refusal(bytes file, maploc_status code, const char *words) {
    maploc_error error = refusal_of(file, NULL);
    assert_error(error, code, words);
}

static void archives_load_however_they_were_zipped(void **state) {
    bytes files[] = {
        ZIP(DATA("data/0", .method = 8), ENTRY("data.pkl", TENSOR ".")),
        ZIP(ENTRY("x\\a\\data.pkl", TENSOR "."), DATA("x\\a\\data\\0", .method = 0)),
        ZIP(ENTRY("a/version", "3"), PICKLE, DATA("a/data/0", .method = 0),
            ENTRY("a/version", "3")),
        ZIP(ENTRY("__MACOSX/a/._data.pkl", ""), ENTRY("a/extra/data.pkl", ""), PICKLE,
            DATA("a/data/0", .method = 0)),
    };
    for (size_t i = 0; i < ML_COUNT_OF(files); i++)
        assert_string_equal(shown(files[i], show_tensors).text, LOADED);
}

static void constants_have_their_own_records(void **state) {
    bytes file = ZIP(ENTRY("a/data.pkl", "(i__torch__\nM\n(Vw\n" TENSOR "db."),
                     DATA("a/data/0", .method = 0),
                     ENTRY("a/constants.pkl", "(" STORAGE_ID("Byte", "0", "2", "") "t."),
                     ENTRY("a/constants/0", "\1\2"));
    assert_string_equal(shown(file, show_tensors).text,
                        "w" LOADED "; CONSTANTS.c0 uint8 [2] +0 cpu: 0102");
}

static void damaged_archives_are_refused(void **state) {
    forged_entry data = DATA("a/data/0", .method = 0);
    check_refusal(ZIP(PICKLE, data, data), MAPLOC_ERROR_CORRUPT, "duplicate");
    check_refusal(ZIP(PICKLE, PICKLE, data), MAPLOC_ERROR_CORRUPT, "duplicate");
    check_refusal(ZIP(PICKLE, DATA("a/data/0", .claimed_size = 5000)), MAPLOC_ERROR_CORRUPT,
                  "past the end");
    check_refusal(ZIP(PICKLE, DATA("a/data/0", .method = 8, .claimed_size = 1 << 30)),
                  MAPLOC_ERROR_CORRUPT, "impossible sizes");
    check_refusal(ZIP(PICKLE, DATA("a/data/0", .method = 14)), MAPLOC_ERROR_UNSUPPORTED,
                  "method 14");
    check_refusal(ZIP(PICKLE, DATA("a/data/0", .flags = 1)), MAPLOC_ERROR_UNSUPPORTED, "encrypted");
    check_refusal(ZIP(PICKLE, data, ENTRY("a/byteorder", "middle")), MAPLOC_ERROR_CORRUPT,
                  "byteorder");
    check_refusal(ZIP(PICKLE, data, ENTRY("a/constants.pkl", "N.")), MAPLOC_ERROR_CORRUPT,
                  "TorchScript");
    check_refusal(ZIP(PICKLE, data, ENTRY("b/data.pkl", "N.")), MAPLOC_ERROR_NOT_CHECKPOINT, "zip");

    bytes file = ZIP(PICKLE, data);
    *(char *)memmem(file.data + 1, file.size - 1, "PK\3\4", 4) = 'Q';
    check_refusal(file, MAPLOC_ERROR_CORRUPT, "damaged header");
    file = ZIP(PICKLE, data, ENTRY("a/byteorder", "big"));
    file.data[file.size - 23] = 'x'; /* the last letter of the directory's last name */
    check_refusal(file, MAPLOC_ERROR_CORRUPT, "another name");
    file = ZIP(PICKLE, data);
    file.size--;
    check_refusal(file, MAPLOC_ERROR_CORRUPT, "truncated");
    file = ZIP(PICKLE, data);
    file.data[file.size - 8] = 1; /* where the directory starts */
    check_refusal(file, MAPLOC_ERROR_CORRUPT, "damaged");
}

static void overlapping_records_are_refused(void **state) {
    bytes file = ZIP(ENTRY("a/data.pkl", STORAGE STORAGE_ID("Float", "1", "4", "") "\x86."),
                     DATA("a/data/0", .method = 0), DATA("a/data/1", .same_data_as = 2));
    maploc_error error;
    assert_null(maploc_open_memory(file.data, file.size, NULL, &error));
    assert_error(error, MAPLOC_ERROR_CORRUPT, "a/data/1", "another name");
    error = refusal_of(file, &(maploc_options){.verify = MAPLOC_VERIFY_OFF});
    assert_error(error, MAPLOC_ERROR_CORRUPT, "overlap");
}

static void the_pickle_is_verified_unless_that_is_off(void **state) {
    bytes file = ZIP({.name = "a/data.pkl", .data = "N.", .size = 2, .crc = 1});
    maploc_error error;
    maploc_options options = {.verify = MAPLOC_VERIFY_OFF};
    maploc_index *index = maploc_open_memory(file.data, file.size, &options, &error);
    assert_made(index, error);
    maploc_index_close(index);
    check_refusal(file, MAPLOC_ERROR_CHECKSUM, "a/data.pkl");
}

#define LEGACY_VIEW(first, count)                                                                  \
    STORAGE_ID("Float", "0", "4", "(Vview\nI" first "\nI" count "\nt") "."

static void legacy_files_are_checked(void **state) {
    static const char keys[] = "(V0\nl.";
    assert_string_equal(shown(forge_legacy(LEGACY_VIEW("1", "2"), keys), show_tensors).text,
                        " float32 [2] +1 cpu: 2 3");
    bytes file = forge_legacy(TENSOR ".", keys);
    memcpy(file.data + file.size - 24, (char[8]){[7] = 4}, 8); /* a big-endian system's count */
    assert_string_equal(shown(file, show_tensors).text, LOADED);

    const maploc_status corrupt = MAPLOC_ERROR_CORRUPT;
    check_refusal(forge_legacy(LEGACY_VIEW("3", "2"), keys), corrupt, "view");
    check_refusal(forge_legacy(TENSOR ".", "]."), corrupt, "list of storages");
    check_refusal(forge_legacy(TENSOR ".", "(V1\nl."), corrupt, "list of storages");
    check_refusal(forge_legacy(STORAGE_ID("Float", "0", "3", "") ".", keys), corrupt, "length");
    check_refusal(forge_legacy(STORAGE_ID("Float", "0", "5", "") ".", keys), corrupt, "truncated");
    file = forge_legacy(TENSOR ".", keys);
    *(char *)memmem(file.data, file.size, "1001", 4) = '2';
    check_refusal(file, corrupt, "version");
}

static void plain_pickles_need_whole_storages(void **state) {
    static const char *const cases[][2] = {
        {CALL("torch.storage", "_load_from_bytes", "N") ".", "a pickled storage"},
        {CALL("torch.storage", "_load_from_bytes", "S'N.'\n") ".", "a pickled storage"},
        {"(" TENSOR "t.", "the whole checkpoint"},
        {"(I1\nl.", "no PyTorch tensor"},
    };
    const maploc_status codes[] = {MAPLOC_ERROR_CORRUPT, MAPLOC_ERROR_CORRUPT,
                                   MAPLOC_ERROR_UNSUPPORTED, MAPLOC_ERROR_NOT_CHECKPOINT};
    for (size_t i = 0; i < ML_COUNT_OF(cases); i++) {
        bytes file = {0};
        bytes_repeat(&file, cases[i][0], 1);
        check_refusal(file, codes[i], cases[i][1]);
    }
}

static void only_a_servers_json_is_called_a_failed_download(void **state) {
    static const struct {
        const char *text;
        bool from_server;
    } cases[] = {{"[1, 2.5, null]", false},
                 {"[[\"a\", \"b\"]]", false},
                 {"{\"architectures\": [\"BertModel\"], \"kind\": \"error\"}", false},
                 {"[\n  {\"idx\": 0, \"path\": \"\"}]", false},
                 {"{\"error\": \"Repository not found\"}", true},
                 {"{\"Message\" : \"Forbidden\"}", true}};
    for (size_t i = 0; i < ML_COUNT_OF(cases); i++) {
        bytes file = {0};
        bytes_repeat(&file, cases[i].text, 1);
        maploc_error error = refusal_of(file, NULL);
        assert_error(error, MAPLOC_ERROR_NOT_CHECKPOINT, "JSON");
        assert_int_equal(strstr(error.message, "download") != NULL, cases[i].from_server);
    }
}

typedef struct watched {
    int descriptor;
    uint64_t nbytes_read;
    int reads_left, closings;
} watched;

static int64_t read_watched(void *buffer, size_t nbytes, uint64_t offset, void *user) {
    watched *file = user;
    if (file->reads_left-- == 0) return -EIO;
    file->nbytes_read += nbytes;
    return pread(file->descriptor, buffer, nbytes, (off_t)offset);
}

static void close_watched(void *user) {
    ((watched *)user)->closings++;
}

static maploc_index *open_watched(watched *file, maploc_error *error) {
    uint64_t nbytes = (uint64_t)lseek(file->descriptor, 0, SEEK_END);
    maploc_reader reader = {sizeof reader, "remote", nbytes, read_watched, close_watched, file};
    return maploc_open_reader(&reader, NULL, error);
}

static void opening_reads_no_weights(void **state) {
    sample made = {.format = SAMPLE_ZIP, .count = 200, .rows = 128, .columns = 128};
    sample_make(&made);
    watched file = {.descriptor = made.descriptor, .reads_left = -1};
    maploc_error error;
    maploc_index *index = open_watched(&file, &error);
    assert_made(index, error);
    assert_int_equal(maploc_index_tensor_count(index), made.count);
    assert_in_range(file.nbytes_read, 1, 256 * ML_KIB);
    assert_int_equal(file.closings, 0);
    maploc_index_close(index);
    assert_int_equal(file.closings, 1);
    sample_close(&made);
}

static void each_read_may_fail(void **state) {
    static const char *const files[][2] = {{FIXTURES "/made/training.pt", "zip"},
                                           {FIXTURES "/made/scripted.pt", "torchscript"},
                                           {FIXTURES "/made/training-legacy.pth.tar", "legacy"},
                                           {FIXTURES "/made/plain-pickle.pkl", "pickle"},
                                           {FIXTURES "/old/tar-2017.pth", "tar"}};
    for (size_t i = 0; i < ML_COUNT_OF(files); i++) {
        maploc_index *index = NULL;
        watched file = {.descriptor = open(files[i][0], O_RDONLY)};
        for (int reads = 0; !index; reads++) {
            maploc_error error;
            file.reads_left = reads;
            index = open_watched(&file, &error);
            if (!index) assert_error(error, MAPLOC_ERROR_IO, "remote: ");
            assert_int_equal(file.closings, reads + !index);
        }
        assert_true(file.reads_left >= 0);
        assert_string_equal(maploc_index_format(index), files[i][1]);
        maploc_index_close(index);
        close(file.descriptor);
    }
}

static void bad_arguments_are_refused(void **state) {
    maploc_error error;
    assert_null(maploc_open(NULL, NULL, &error));
    assert_error(error, MAPLOC_ERROR_ARGUMENT, "path");
    assert_null(maploc_open_memory(NULL, 1, NULL, &error));
    assert_error(error, MAPLOC_ERROR_ARGUMENT, "block");
    assert_null(maploc_open_reader(NULL, NULL, &error));
    assert_error(error, MAPLOC_ERROR_ARGUMENT, "reader");
    assert_null(maploc_open_fd(-1, NULL, &error));
    assert_error(error, MAPLOC_ERROR_IO, "descriptor -1");
    assert_null(maploc_open_memory("N.", 2, &(maploc_options){.size = 1}, &error));
    assert_error(error, MAPLOC_ERROR_ARGUMENT, "size");
    watched file = {0};
    maploc_reader reader = {sizeof reader, .close = close_watched, .user = &file};
    assert_null(maploc_open_reader(&reader, NULL, &error));
    assert_error(error, MAPLOC_ERROR_ARGUMENT, "read function");
    assert_int_equal(file.closings, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(archives_load_however_they_were_zipped),
        cmocka_unit_test(constants_have_their_own_records),
        cmocka_unit_test(damaged_archives_are_refused),
        cmocka_unit_test(overlapping_records_are_refused),
        cmocka_unit_test(the_pickle_is_verified_unless_that_is_off),
        cmocka_unit_test(legacy_files_are_checked),
        cmocka_unit_test(plain_pickles_need_whole_storages),
        cmocka_unit_test(only_a_servers_json_is_called_a_failed_download),
        cmocka_unit_test(opening_reads_no_weights),
        cmocka_unit_test(each_read_may_fail),
        cmocka_unit_test(bad_arguments_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
