/* Every fault in turn, over a workspace's life. One that has seen a failure serves the next load.
 */
#include "faults/trial.h"

static maploc_status load_twice(const scenario *self, uint32_t *print, maploc_error *error) {
    maploc_options options = options_of(self);
    options.workspace = maploc_workspace_new(&options, error);
    if (!options.workspace) return error->code;
    maploc_checkpoint *first =
        maploc_load(self->path, maploc_map_string(self->map), &options, error);

    maploc_error second_error;
    fault_pause(true);
    options.progress = NULL;
    maploc_checkpoint *second =
        maploc_load(self->path, maploc_map_string(self->map), &options, &second_error);
    assert_made(second, second_error);
    assert_ok(print_model(second, true, print, &second_error), second_error);
    fault_pause(false);

    maploc_status status = first ? MAPLOC_OK : error->code;
    maploc_close(second);
    maploc_workspace_free(options.workspace);
    maploc_close(first);
    return status;
}

static void workspaces(void **state) {
    survive_all_faults(&(scenario){load_twice, "linear.pt", "cpu", .options = {.threads = 2}});
    need_gpus();
    survive_all_faults(&(scenario){load_twice, "linear.pt", "cuda:1",
                                   .options = {.threads = 2, .staging_bytes = 256 << 10}});
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(workspaces)};
    return cmocka_run_group_tests(tests, trials_begin, trials_end);
}
