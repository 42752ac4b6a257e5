/* The cursor, through the public API. Fixtures are held against the CRCs that PyTorch gave. */
#include "support/sample.h"

#include "base/crc32.h"

#include <glob.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static maploc_error error;

/* Frees the policy. */
static maploc_plan *plan_of(const char *path, maploc_policy *policy, maploc_options options) {
    options.size = sizeof options;
    options.policy = policy;
    maploc_index *index = maploc_open(path, NULL, &error);
    maploc_plan *plan =
        index ? maploc_plan_new(index, maploc_map_device(maploc_meta()), &options, &error) : NULL;
    maploc_policy_free(policy);
    maploc_index_close(index);
    return plan;
}

/* The values of all the tensors, one after the other, or NULL after a failure. */
static char *read_all(const maploc_plan *plan, const maploc_tensor *const *tensors, size_t count,
                      size_t window_bytes, size_t *windows) {
    maploc_cursor *cursor = maploc_cursor_new(plan, tensors, count, window_bytes, &error);
    assert_made(cursor, error);
    char *values = malloc(1);
    size_t length = 0, parts, filled = 0;
    for (; maploc_cursor_next(cursor, &parts, &error) == MAPLOC_OK && parts > 0; filled++) {
        for (size_t i = 0; i < parts; i++) {
            const maploc_part *part = maploc_cursor_part_at(cursor, i);
            assert_true((uintptr_t)part->data % 64 == 0 && !part->data == !part->nbytes);
            assert_ptr_equal(part->tensor, tensors ? tensors[part->position]
                                                   : maploc_plan_tensor_at(plan, part->position));
            if (!part->data) continue;
            char *grown = realloc(values, length + part->nbytes);
            assert_non_null(grown);
            values = grown;
            memcpy(values + length, part->data, part->nbytes);
            length += part->nbytes;
        }
        assert_null(maploc_cursor_part_at(cursor, parts));
    }
    maploc_error again;
    assert_int_equal(maploc_cursor_next(cursor, &parts, &again), error.code);
    assert_true(parts == 0 && strcmp(again.message, error.message) == 0);
    maploc_cursor_free(cursor);
    if (windows) *windows = filled;
    if (error.code == MAPLOC_OK) return values;
    free(values);
    return NULL;
}

static size_t compare_with_pytorch(const maploc_plan *plan, const json_t *expected) {
    size_t compared = 0;
    for (size_t i = 0; i < json_array_size(expected); i++) {
        const json_t *facts = json_array_get(expected, i);
        const maploc_tensor *tensor =
            maploc_plan_find(plan, json_string_value(json_object_get(facts, "name")));
        const char *wanted = json_string_value(json_object_get(facts, "crc32"));
        if (!wanted || !tensor) continue;
        char *values = read_all(plan, &tensor, 1, 64 * (1 + tensor->nbytes / 300), NULL);
        assert_made(values, error);
        assert_int_equal(ml_crc32(0, values, tensor->nbytes), strtoul(wanted, NULL, 16));
        free(values);
        compared++;
    }
    return compared;
}

static void fixtures_come_as_pytorch_reads_them(void **state) {
    glob_t found;
    assert_int_equal(glob(FIXTURES "/[mor]*/*.expected.json", 0, NULL, &found), 0);
    size_t compared = 0;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char *path = found.gl_pathv[i];
        json_t *expected = json_load_file(path, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL);
        *strstr(path, ".expected.json") = '\0';
        maploc_plan *plan = plan_of(path, NULL, (maploc_options){0});
        compared += compare_with_pytorch(plan, json_object_get(expected, "tensors"));
        maploc_plan_free(plan);
        json_decref(expected);
    }
    globfree(&found);
    assert_true(compared > 400);
}

static void rules_apply_in_windows_of_any_size(void **state) {
    for (int kind = 0; kind < 4; kind++) {
        sample file = {.format = kind & 1 ? SAMPLE_DEFLATED : SAMPLE_ZIP,
                       .count = 3,
                       .rows = 70,
                       .columns = 90,
                       .transposed = kind & 2};
        sample_make(&file);
        maploc_policy *policy = maploc_policy_new();
        maploc_policy_cast(policy, "layers.0", MAPLOC_BFLOAT16, 0);
        maploc_policy_range(policy, "layers.1", 1, 7, 50, 0);
        maploc_plan *plan = plan_of(file.path, policy, (maploc_options){0});
        assert_made(plan, error);
        const maploc_tensor *order[] = {maploc_plan_tensor_at(plan, 2),
                                        maploc_plan_tensor_at(plan, 1),
                                        maploc_plan_tensor_at(plan, 0)};
        for (size_t window_bytes = 1; window_bytes < 200000; window_bytes *= 11) {
            size_t windows;
            char *values = read_all(plan, order, 3, window_bytes, &windows), *next = values;
            assert_made(values, error);
            for (size_t i = 0; i < 3; next += order[i++]->nbytes)
                assert_sample_window(&file, 2 - i, 0, i == 1 ? 7 : 0, order[i], next);
            assert_true((windows == 1) == (window_bytes > 100000));
            free(values);
        }
        maploc_plan_free(plan);
        sample_close(&file);
    }
}

static void a_binding_is_left_alone_and_its_pitch_is_closed(void **state) {
    sample file = {.format = SAMPLE_ZIP, .count = 1, .rows = 10, .columns = 12};
    sample_make(&file);
    float bound[10][16] = {0};
    maploc_policy *policy = maploc_policy_new();
    maploc_policy_bind(policy, "layers.0.weight",
                       &(maploc_binding){.size = sizeof(maploc_binding),
                                         .data = bound,
                                         .capacity = sizeof bound,
                                         .row_pitch = sizeof *bound},
                       0);
    maploc_plan *plan = plan_of(file.path, policy, (maploc_options){0});
    char *values = read_all(plan, NULL, 0, 128, NULL);
    assert_made(values, error);
    assert_sample_window(&file, 0, 0, 0, maploc_plan_tensor_at(plan, 0), values);
    assert_true(bound[1][1] == 0);
    free(values);
    maploc_plan_free(plan);
    sample_close(&file);
}

static void damage_and_change_are_noticed(void **state) {
    for (int kind = 0; kind < 4; kind++) {
        bool while_open = kind & 1;
        sample file = {
            .format = SAMPLE_ZIP, .count = 1, .rows = 100, .columns = 100, .transposed = kind & 2};
        sample_make(&file);
        if (!while_open) assert_int_equal(pwrite(file.descriptor, "damage", 6, 20000), 6);
        maploc_plan *plan = plan_of(file.path, NULL, (maploc_options){0});
        maploc_cursor *cursor = maploc_cursor_new(plan, NULL, 0, 4096, &error);
        assert_made(cursor, error);
        if (while_open) assert_int_equal(ftruncate(file.descriptor, (off_t)file.nbytes + 1), 0);
        size_t parts;
        while (maploc_cursor_next(cursor, &parts, &error) == MAPLOC_OK) assert_true(parts > 0);
        assert_error(error, while_open ? MAPLOC_ERROR_CORRUPT : MAPLOC_ERROR_CHECKSUM,
                     while_open ? "changed" : "layers.0.weight");
        assert_int_equal(maploc_cursor_next(cursor, &parts, NULL), error.code);
        maploc_cursor_free(cursor);
        maploc_plan_free(plan);
        sample_close(&file);
    }
}

static maploc_status on_progress(uint64_t done, uint64_t total, void *user) {
    uint64_t *before = user;
    assert_true(total == 80000 && done >= *before && *before < total);
    *before = done;
    return MAPLOC_OK;
}

static void progress_covers_all_windows_and_repeats_are_limited(void **state) {
    sample file = {.format = SAMPLE_SAFETENSORS, .count = 2, .rows = 100, .columns = 100};
    sample_make(&file);
    uint64_t done = 0;
    maploc_plan *plan = plan_of(
        file.path, NULL,
        (maploc_options){.progress = on_progress, .progress_user = &done, .max_expanded_bytes = 9});
    free(read_all(plan, NULL, 0, 4096, NULL));
    assert_int_equal(done, 80000);

    const maploc_tensor *list[] = {maploc_plan_tensor_at(plan, 0), maploc_plan_tensor_at(plan, 0)};
    assert_null(maploc_cursor_new(plan, list, 2, 0, &error));
    assert_error(error, MAPLOC_ERROR_LIMIT, "layers.0.weight", "max_expanded_bytes");
    list[1] = &(maploc_tensor){0};
    assert_null(maploc_cursor_new(plan, list, 2, 0, &error));
    assert_error(error, MAPLOC_ERROR_ARGUMENT, "tensor 1", "not the plan's");
    assert_null(maploc_cursor_new(NULL, NULL, 0, 0, NULL));
    maploc_plan_free(plan);
    sample_close(&file);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fixtures_come_as_pytorch_reads_them),
        cmocka_unit_test(rules_apply_in_windows_of_any_size),
        cmocka_unit_test(a_binding_is_left_alone_and_its_pitch_is_closed),
        cmocka_unit_test(damage_and_change_are_noticed),
        cmocka_unit_test(progress_covers_all_windows_and_repeats_are_limited)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
