/* Every fault in turn, while a cursor reads a plan and while a file is proved. */
#include "faults/trial.h"

#include "base/crc32.h"

#include <stdio.h>

static maploc_plan *plan_for_meta(const scenario *self, maploc_error *error) {
    maploc_options options = options_of(self);
    maploc_index *index = maploc_open(self->path, &options, error);
    maploc_plan *plan =
        index ? maploc_plan_new(index, maploc_map_device(maploc_meta()), &options, error) : NULL;
    maploc_index_close(index);
    return plan;
}

static maploc_status read_windows(const scenario *self, uint32_t *print, maploc_error *error) {
    maploc_plan *plan = plan_for_meta(self, error);
    maploc_cursor *cursor = plan ? maploc_cursor_new(plan, NULL, 0, 128, error) : NULL;
    for (size_t count; cursor && !maploc_cursor_next(cursor, &count, error) && count > 0;)
        for (size_t i = 0; i < count; i++)
            *print = ml_crc32(*print, maploc_cursor_part_at(cursor, i)->data,
                              maploc_cursor_part_at(cursor, i)->nbytes);
    maploc_cursor_free(cursor);
    maploc_plan_free(plan);
    return error->code;
}

/* A file that ends early is a finding here, where a load fails. */
static maploc_status prove(const scenario *self, uint32_t *print, maploc_error *error) {
    maploc_plan *plan = plan_for_meta(self, error);
    maploc_proof proof = {.size = sizeof proof};
    maploc_report *damage = plan ? maploc_prove(plan, MAPLOC_WHOLE_FILE, &proof, error) : NULL;
    *print = ml_crc32(*print, &proof, sizeof proof);
    if (maploc_report_count(damage) > 0) {
        error->code = MAPLOC_ERROR_CORRUPT;
        snprintf(error->message, sizeof error->message, "%s", maploc_report_at(damage, 0)->message);
    }
    maploc_report_free(damage);
    maploc_plan_free(plan);
    return error->code;
}

static void cursors(void **state) {
    survive_all_faults(&(scenario){.run = read_windows, .path = "views.pt"});
    survive_all_faults(&(scenario){.run = read_windows, .path = "zipped-again.pt"});
}

static void proofs(void **state) {
    survive_all_faults(&(scenario){.run = prove, .path = "linear.pt"});
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(cursors), cmocka_unit_test(proofs)};
    return cmocka_run_group_tests(tests, trials_begin, trials_end);
}
