/* The JSON files beside a checkpoint. Expected values are those of Python's json module. */
#include "support/files.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static const char weights[] = "\x35\0\0\0\0\0\0\0"
                              "{\"w\":{\"dtype\":\"U8\",\"shape\":[1],\"data_offsets\":[0,1]}}!";

static void put_text(const char *path, const char *text) {
    put_bytes(path, text, strlen(text));
}

static void put_model(void) {
    assert_int_equal(mkdir("m", 0700), 0);
    put_bytes("m/part.safetensors", weights, sizeof weights - 1);
    put_text("m/model.safetensors.index.json", "{\"weight_map\": {\"w\": \"part.safetensors\"}}");
    put_text("m/config.json",
             "{\"heads\": 9, \"rope\": {\"theta\": 1e5, \"scaling\": null},\n"
             " \"architectures\": [\"Llama\"], \"limit\": Infinity, \"tied\": true}");
}

static maploc_config *read_from(const char *path, const char *name, maploc_error *error) {
    maploc_index *index = maploc_open(path, NULL, error);
    assert_made(index, *error);
    maploc_config *config = maploc_config_read(index, name, NULL, error);
    maploc_index_close(index);
    return config;
}

static void assert_is_the_config(maploc_config *config) {
    int64_t heads = 0;
    double theta = 0, limit = 0;
    bool tied = false;
    maploc_value_int(maploc_config_get(config, "heads"), &heads);
    maploc_value_float(maploc_config_get(config, "rope.theta"), &theta);
    maploc_value_float(maploc_config_get(config, "limit"), &limit);
    maploc_value_bool(maploc_config_get(config, "tied"), &tied);
    assert_true(heads == 9 && theta == 100000 && limit == INFINITY && tied);
    assert_string_equal(maploc_value_text(maploc_config_get(config, "architectures.0"), NULL),
                        "Llama");
    assert_int_equal(maploc_value_type_of(maploc_config_get(config, "rope.scaling")),
                     MAPLOC_VALUE_NONE);
    assert_int_equal(maploc_value_count(maploc_config_get(config, "")), 5);
    assert_null(maploc_config_get(config, "absent"));
    maploc_config_free(config);
}

static void beside_a_folder_an_index_or_a_file(void **state) {
    put_model();
    const char *const paths[] = {"m", "m/", "m/model.safetensors.index.json", "m/part.safetensors"};
    for (size_t i = 0; i < sizeof paths / sizeof *paths; i++) {
        maploc_error error;
        maploc_config *config = read_from(paths[i], NULL, &error);
        assert_made(config, error);
        assert_is_the_config(config);
    }
}

static void another_file_may_lie_deeper_and_hold_a_list(void **state) {
    put_model();
    assert_int_equal(mkdir("m/pooling", 0700), 0);
    put_text("m/pooling/modules.json", "\xef\xbb\xbf[{\"path\": \"caf\\u00e9\"}]");
    maploc_error error;
    maploc_config *config = read_from("m", "pooling/modules.json", &error);
    assert_made(config, error);
    assert_string_equal(maploc_value_text(maploc_config_get(config, "0.path"), NULL),
                        "caf\xc3\xa9");
    maploc_config_free(config);
}

/* Its paths mean nothing to the file system. */
static maploc_status open_in_bucket(const char *path, maploc_store_file *file,
                                    maploc_store_call *call, void *user) {
    char local[100];
    snprintf(local, sizeof local, "m/%s", path + strlen("bucket://model/"));
    *(int *)user += strstr(path, "config") != NULL;
    return maploc_local_store()->open(local, file, call, NULL);
}

static void through_the_store_and_only_when_asked(void **state) {
    put_model();
    int opened = 0;
    maploc_store store = *maploc_local_store();
    store.open = open_in_bucket;
    store.refresh = NULL;
    store.user = &opened;
    maploc_error error;
    maploc_index *index =
        maploc_open_store(&store, "bucket://model/part.safetensors", NULL, &error);
    assert_made(index, error);
    assert_int_equal(opened, 0);
    assert_is_the_config(maploc_config_read(index, NULL, NULL, NULL));
    assert_int_equal(opened, 1);
    maploc_index_close(index);
}

static void where_there_is_none(void **state) {
    put_model();
    maploc_error error;
    assert_null(read_from("m", "generation_config.json", &error));
    assert_error(error, MAPLOC_ERROR_NOT_FOUND, "m/generation_config.json", "download");
    assert_int_equal(error.system_error, ENOENT);
    maploc_index *index = maploc_open_memory(weights, sizeof weights - 1, NULL, &error);
    assert_null(maploc_config_read(index, NULL, NULL, &error));
    assert_error(error, MAPLOC_ERROR_NOT_FOUND, "config.json", "by path");
    maploc_index_close(index);
    assert_null(maploc_config_get(NULL, ""));
    maploc_config_free(NULL);
}

static void what_is_refused(void **state) {
    put_model();
    put_text("outside.json", "{}");
    put_text("m/bad.json", "{\"a\": 1,\n}");
    put_text("m/empty.json", "");
    maploc_error error;
    assert_null(read_from("m", "../outside.json", &error));
    assert_error(error, MAPLOC_ERROR_ARGUMENT, "folder");
    assert_null(read_from("m", "bad.json", &error));
    assert_error(error, MAPLOC_ERROR_CORRUPT, "m/bad.json", "line 2");
    assert_null(read_from("m", "empty.json", &error));
    assert_error(error, MAPLOC_ERROR_CORRUPT, "m/empty.json");
    assert_null(maploc_config_read(NULL, NULL, NULL, &error));
    assert_error(error, MAPLOC_ERROR_ARGUMENT, "index");

    maploc_index *index = maploc_open("m", NULL, &error);
    maploc_options options = MAPLOC_OPTIONS_INIT;
    options.max_values = 3;
    assert_null(maploc_config_read(index, NULL, &options, &error));
    assert_error(error, MAPLOC_ERROR_LIMIT, "m/config.json", "max_values");
    maploc_index_close(index);
}

int main(void) {
    const struct CMUnitTest tests[] = {scratch_test(beside_a_folder_an_index_or_a_file),
                                       scratch_test(another_file_may_lie_deeper_and_hold_a_list),
                                       scratch_test(through_the_store_and_only_when_asked),
                                       scratch_test(where_there_is_none),
                                       scratch_test(what_is_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
