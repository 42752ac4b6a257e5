/* Every fault in turn, over large objects, long lists and the tables that paths are looked up in.
 */
#include "faults/trial.h"
#include "support/testing.h"

#include <stdio.h>
#include <string.h>

enum {
    COUNT = 40 /* enough for tables and for packing */
};

/* A lookup has no error to give: without memory it scans. */
static maploc_status find_all(const scenario *self, uint32_t *print, maploc_error *error) {
    maploc_index *index = maploc_open(self->path, NULL, error);
    if (!index) return error->code;
    const maploc_value *parent = maploc_index_metadata(index);
    if (!parent) parent = maploc_index_get(index, "1");
    *print = 0;
    for (int64_t i = 0, found; i < COUNT; i++) {
        char path[24];
        snprintf(path, sizeof path, "%d", (int)i);
        assert_true(maploc_value_int(maploc_value_find(parent, path), &found));
        assert_int_equal(found, i);
    }
    maploc_index_close(index);
    return MAPLOC_OK;
}

static void a_large_json_object_is_searched(void **state) {
    FILE *file = fopen("object.safetensors", "wb");
    assert_non_null(file);
    fprintf(file, "%8s{\"__metadata__\": {", "");
    for (int i = 0; i < COUNT; i++) fprintf(file, "\"%d\": %d, ", i, i);
    fprintf(file, "\"%0300d\": [0.%0100d, 1%030d, \"\\n\"]}}", 1, 1, 1);
    long length = ftell(file) - 8;
    assert_int_equal(fseek(file, 0, SEEK_SET), 0);
    for (int i = 0; i < 8; i++) fputc((int)(length >> 8 * i & 0xff), file);
    assert_int_equal(fclose(file), 0);
    survive_all_faults(&(scenario){.run = find_all, .path = "object.safetensors"});
}

static void a_long_list_is_packed(void **state) {
    FILE *file = fopen("list.pkl", "wb");
    assert_non_null(file);
    fputs("(ctorch\nByteStorage\n(]tR](", file);
    for (int i = 0; i < COUNT; i++) fprintf(file, "K%c", i);
    fputs("et.", file);
    assert_int_equal(fclose(file), 0);
    survive_all_faults(&(scenario){.run = find_all, .path = "list.pkl"});
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_large_json_object_is_searched),
                                       cmocka_unit_test(a_long_list_is_packed)};
    return cmocka_run_group_tests(tests, trials_begin, trials_end);
}
