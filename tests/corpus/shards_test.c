/* Indexes of shards. */
#include "scratch.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static void an_index_is_told_by_content_as_windows_saves_it(void **state) {
    put_scalars("one", "a", 1);
    put_scalars("two", "b", 2);
    put_json("list.txt", "\xef\xbb\xbf\r\n{'metadata': {'total_size': 2},\r\n"
                         "'weight_map': {'b': 'two', 'a': 'one'}}\r\n");
    maploc_checkpoint *model = must_load("list.txt");
    int64_t total = 0;
    assert_true(maploc_value_int(maploc_value_find(maploc_metadata(model), "total_size"), &total));
    assert_int_equal(total, 2);
    assert_string_equal(maploc_tensor_at(model, 0)->name, "a");
    assert_int_equal(scalar(model, "b"), 2);
    maploc_close(model);
}

static void unlisted_tensors_are_kept_and_the_index_picks_among_copies(void **state) {
    put_scalars("one", "abx", 1);
    put_scalars("two", "ab", 2);
    put_json("index", "{'weight_map': {'a': 'one', 'b': 'two'}}");
    maploc_checkpoint *model = must_load("index");
    assert_int_equal(maploc_tensor_count(model), 3);
    assert_int_equal(scalar(model, "a"), 1);
    assert_int_equal(scalar(model, "b"), 2);
    assert_int_equal(scalar(model, "x"), 1);
    maploc_close(model);
}

static void a_file_under_several_names_is_read_once(void **state) {
    put_scalars("one..x", "abx", 1);
    put_json("index", "{'weight_map': {'a': 'one..x', 'b': './/one..x'}}");
    maploc_checkpoint *model = must_load("index");
    assert_int_equal(maploc_tensor_count(model), 3);
    maploc_close(model);
}

/* A pickle can use one big integer as the key of any number of items. */
static void long_keys_count_as_values(void **state) {
    FILE *shard = fopen("one", "w");
    assert_non_null(shard);
    fprintf(shard, "(Va\nctorch\nByteStorage\n((I1\nltRI1%0*d\nq\1N", 100000, 0);
    for (int i = 0; i < 1000; i++) fputs("h\1N", shard);
    fputs("d.", shard);
    assert_int_equal(fclose(shard), 0);
    put_json("index", "{'weight_map': {'a': 'one'}}");
    assert_refused("index", MAPLOC_ERROR_LIMIT, "max_values");
}

static void links_into_a_cache_are_followed(void **state) {
    assert_int_equal(mkdir("blobs", 0700) | mkdir("snapshot", 0700), 0);
    put_scalars("blobs/1f", "a", 7);
    put_json("blobs/2e", "{'weight_map': {'a': 'model-1-of-1.safetensors'}}");
    assert_int_equal(symlink("../blobs/1f", "snapshot/model-1-of-1.safetensors"), 0);
    assert_int_equal(symlink("../blobs/2e", "snapshot/model.safetensors.index.json"), 0);
    const char *const paths[] = {"snapshot", "snapshot/", "snapshot/model.safetensors.index.json"};
    for (size_t i = 0; i < 3; i++) {
        maploc_checkpoint *model = must_load(paths[i]);
        assert_int_equal(scalar(model, "a"), 7);
        maploc_close(model);
    }
    assert_int_equal(unlink("blobs/1f"), 0);
    assert_refused("snapshot", MAPLOC_ERROR_IO, "model-1-of-1.safetensors", "missing");
}

static void a_name_that_leaves_the_folder_is_refused(void **state) {
    assert_int_equal(mkdir("model", 0700) | mkdir("model/inner", 0700), 0);
    put_scalars("outside", "a", 1);
    put_scalars("model/one", "a", 1);
    char *absolute = realpath("outside", NULL);
    const char *const names[] = {
        "../outside", "inner/../../outside", "..",      "",         "one\\u0000x",
        absolute,     "..\\\\outside",       "\\\\one", "C:\\\\one"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        char index[4200];
        snprintf(index, sizeof index, "{'weight_map': {'a': '%s'}}", names[i]);
        put_json("model/index", index);
        assert_refused("model/index", MAPLOC_ERROR_CORRUPT, "outside the index's folder");
    }
    free(absolute);
}

static void missing_shards_are_named_before_any_is_read(void **state) {
    put_json("0", "damaged");
    put_json("index",
             "{'weight_map': {'z':'0', 'a':'s1', 'b':'s2', 'c':'s3', 'd':'s4', 'e':'s1'}}");
    maploc_error error;
    assert_null(maploc_open("index", NULL, &error));
    assert_error(error, MAPLOC_ERROR_IO, "4 of 5 shards are missing: s1, s2, s3, ...");
    assert_int_equal(error.system_error, ENOENT);
}

static void faults_are_named(void **state) {
    put_scalars("one", "a", 1);
    put_scalars("two", "b", 2);
    put_json("other", "{'weight_map': {'a': 'index'}}");
    put_json("pointer", "version https://git-lfs.github.com/spec/v1\n");
    assert_int_equal(mkfifo("fifo", 0600), 0);
    assert_int_equal(symlink(FIXTURES "/made/root-tensor.pt", "tensor"), 0);
    static const struct {
        const char *index;
        maploc_status code;
        const char *words;
    } cases[] = {
        {"{'weight_map': {'a': 'two', 'b': 'one'}}", MAPLOC_ERROR_CORRUPT,
         "'a' in two, which lacks"},
        {"{'weight_map': {'a': 'index'}}", MAPLOC_ERROR_UNSUPPORTED, "cannot be a shard"},
        {"{'weight_map': {'a': 'other'}}", MAPLOC_ERROR_UNSUPPORTED, "cannot be a shard"},
        {"{'weight_map': {'a': 'pointer'}}", MAPLOC_ERROR_NOT_CHECKPOINT, "pointer: a Git LFS"},
        {"{'weight_map': {'a': 'fifo'}}", MAPLOC_ERROR_NOT_CHECKPOINT, "not a regular file"},
        {"{'weight_map': {'a': 'tensor'}}", MAPLOC_ERROR_CORRUPT, "no dict"},
        {"{'weight_map': {'a': 1}}", MAPLOC_ERROR_CORRUPT, "no file name"},
        {"// note\n{'weight_map': {}}", MAPLOC_ERROR_NOT_CHECKPOINT, "text before its JSON"},
        {"{'weight_map': []}", MAPLOC_ERROR_CORRUPT, "lists no tensor"},
        {"{'weight_map': {'a': 'one', 'a': 'two'}}", MAPLOC_ERROR_CORRUPT, "duplicate"},
        {"{'weight_map':\n{'a': 'on", MAPLOC_ERROR_CORRUPT, "truncated at line 2"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        put_json("index", cases[i].index);
        assert_refused("index", cases[i].code, cases[i].words);
    }
}

static void an_index_needs_its_path(void **state) {
    static const char text[] = "{\"weight_map\": {\"a\": \"one\"}}";
    put_scalars("one", "a", 1);
    put_json("index", text);
    maploc_error error;
    assert_null(maploc_open_memory(text, strlen(text), NULL, &error));
    assert_error(error, MAPLOC_ERROR_UNSUPPORTED, "index of shards", "by path");
    int descriptor = open("index", O_RDONLY);
    assert_null(maploc_open_fd(descriptor, NULL, &error));
    assert_error(error, MAPLOC_ERROR_UNSUPPORTED, "index of shards", "by path");
    close(descriptor);
}

static void backslashes_part_folders(void **state) {
    assert_int_equal(mkdir("parts", 0700), 0);
    put_scalars("parts/one", "a", 1);
    put_json("index", "{'weight_map': {'a': '.\\\\parts\\\\one'}}");
    maploc_checkpoint *model = must_load("index");
    assert_int_equal(scalar(model, "a"), 1);
    maploc_close(model);
}

static void a_stale_index_is_called_so_and_the_way_out_works(void **state) {
    static const char index[] = "model.safetensors.index.json";
    put_json(index, "{'weight_map': {'a': 'model-1-of-2.safetensors'}}");
    put_scalars("model.fp16.safetensors", "a", 1);
    assert_refused(index, MAPLOC_ERROR_IO, "download it");
    put_scalars("model-1-of-1.safetensors", "a", 2);
    assert_refused(index, MAPLOC_ERROR_IO, "model-1-of-1.safetensors instead", "each shard");
    assert_int_equal(rename("model-1-of-1.safetensors", "model.safetensors"), 0);
    maploc_error error;
    assert_null(maploc_open(".", NULL, &error));
    assert_error(error, MAPLOC_ERROR_IO, "model.safetensors instead", "stale", "delete the index");
    assert_null(strstr(error.message, "download"));
    assert_int_equal(unlink(index), 0);
    maploc_checkpoint *model = must_load(".");
    assert_int_equal(scalar(model, "a"), 2);
    maploc_close(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(an_index_is_told_by_content_as_windows_saves_it),
        scratch_test(unlisted_tensors_are_kept_and_the_index_picks_among_copies),
        scratch_test(a_file_under_several_names_is_read_once),
        scratch_test(long_keys_count_as_values),
        scratch_test(links_into_a_cache_are_followed),
        scratch_test(a_name_that_leaves_the_folder_is_refused),
        scratch_test(missing_shards_are_named_before_any_is_read),
        scratch_test(faults_are_named),
        scratch_test(an_index_needs_its_path),
        scratch_test(backslashes_part_folders),
        scratch_test(a_stale_index_is_called_so_and_the_way_out_works),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
