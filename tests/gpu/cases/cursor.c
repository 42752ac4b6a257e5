/* A cursor gives host memory, also where its plan names a GPU. */
#include "gpu/cases/cases.h"

static void a_plan_for_a_gpu_is_read_on_the_host(void **state) {
    sample file = {SAMPLE_ZIP, .count = 3, .rows = 70, .columns = 101, .transposed = true};
    sample_make(&file);
    maploc_error error;
    maploc_index *index = maploc_open(file.path, NULL, &error);
    maploc_plan *plan =
        maploc_plan_new(index, maploc_map_device(maploc_cuda(last_gpu())), NULL, &error);
    assert_made(plan, error);
    maploc_cursor *cursor = maploc_cursor_new(plan, NULL, 0, 0, &error);
    size_t count;
    assert_ok(maploc_cursor_next(cursor, &count, &error), error);
    assert_int_equal(count, file.count);
    for (size_t i = 0; i < count; i++) {
        const maploc_part *part = maploc_cursor_part_at(cursor, i);
        assert_sample_window(&file, i, 0, 0, part->tensor, part->data);
    }
    maploc_cursor_free(cursor);
    maploc_plan_free(plan);
    maploc_index_close(index);
    sample_close(&file);
}

int run_cursor_cases(void) {
    const struct CMUnitTest cursor_cases[] = {gpu_case(a_plan_for_a_gpu_is_read_on_the_host)};
    return cmocka_run_group_tests(cursor_cases, NULL, NULL);
}
