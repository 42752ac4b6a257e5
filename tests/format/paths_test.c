/* Paths through dicts of many keys, which are looked up in a table, lead where a scan would. */
#include "format/forge.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

/* Each value is its own number, and -1 stands for none. */
static const char items[] = "Va.b\nI1\ns"
                            "Va\n}Vb\nI2\nsVc\nI3\nsVd\n}Ve\nI4\nsss"
                            "Va.c\nI5\nsVa.d.f\nI6\ns"
                            "I7\nI7\nsV7\n}Vx\nI8\nss"
                            "F0.5\nI9\ns\x88I10\nsNI11\nsC\1zI12\ns"
                            "V\n}V\nI13\nsVy\nI14\nss"
                            "(I15\ntI16\ns";
static const struct {
    const char *path;
    int64_t number;
} cases[] = {{"a.b", 1},  {"a.c", 3},       {"a.d.e", 4},      {"a.d.f", 6},   {"7", 7},
             {"7.x", 8},  {"0.5", 9},       {"True", 10},      {"None", 11},   {"z", 12},
             {".", 13},   {".y", 14},       {"#11:key.0", 15}, {"#11", 16},    {"hidden", 17},
             {"07", -1},  {"a.", -1},       {"a.b.c", -1},     {"#11:ke", -1}, {"#011:key.0", -1},
             {"nil", -1}, {"#9999:key", -1}};

static bytes dict_with(size_t further_keys, const char *prefix) {
    bytes pickle = {0};
    ADD(&pickle, "\x80\x02" CALL("collections", "OrderedDict", ""));
    ADD(&pickle, items);
    for (size_t i = 0; i < further_keys; i++) {
        char pair[512];
        snprintf(pair, sizeof pair, "V%s.%zu\nI%zu\ns", prefix, i, i);
        bytes_repeat(&pickle, pair, 1);
    }
    ADD(&pickle, "}Vhidden\nI17\nsb.");
    bytes file = forge_checkpoint(pickle.data, pickle.size);
    free(pickle.data);
    return file;
}

static int64_t number_at(const maploc_index *index, const char *path) {
    const maploc_value *value = maploc_index_get(index, path);
    int64_t number = value ? -2 : -1;
    maploc_value_int(value, &number);
    return number;
}

static void the_first_match_wins_among_few_keys_and_many(void **state) {
    for (size_t further = 0; further <= 100; further += 100) {
        bytes file = dict_with(further, "k");
        maploc_index *index = maploc_open_memory(file.data, file.size, NULL, NULL);
        assert_non_null(index);
        for (size_t i = 0; i < ML_COUNT_OF(cases); i++)
            if (number_at(index, cases[i].path) != cases[i].number) fail_msg("%s", cases[i].path);
        maploc_index_close(index);
        free(file.data);
    }
}

enum {
    KEYS = 2000,
    THREADS = 4
};

static char long_prefix[300];

static void *get_all(void *index) {
    for (int64_t i = 0; i < KEYS; i++) {
        char path[512];
        snprintf(path, sizeof path, "%s.%d", long_prefix, (int)i);
        if (number_at(index, path) != i) return NULL;
    }
    return index;
}

static void threads_may_race_for_the_table(void **state) {
    memset(long_prefix, '.', sizeof long_prefix - 1);
    long_prefix[0] = 'k';
    bytes file = dict_with(KEYS, long_prefix);
    maploc_index *index = maploc_open_memory(file.data, file.size, NULL, NULL);
    assert_non_null(index);
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, get_all, index), 0);
    for (size_t i = 0; i < THREADS; i++) {
        void *result;
        pthread_join(threads[i], &result);
        assert_non_null(result);
    }
    maploc_index_close(index);
    free(file.data);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_first_match_wins_among_few_keys_and_many),
        cmocka_unit_test(threads_may_race_for_the_table),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
