/* Every fault in turn, while distributed checkpoints are opened and loaded. */
#include "faults/trial.h"

#include <stdio.h>

static maploc_status load(const scenario *self, uint32_t *print, maploc_error *error) {
    maploc_options options = options_of(self);
    maploc_checkpoint *model = maploc_load(self->path, maploc_map_string("cpu"), &options, error);
    fault_pause(true);
    if (model) print_model(model, true, print, error);
    fault_pause(false);
    maploc_close(model);
    return error->code;
}

static void every_kind(void **state) {
    const char *const fixtures[] = {
        "dcp-rows-columns", "dcp-safetensors", "dcp-metadata-per-rank",
        "dcp-hugging-face", "ranks-dtensor",   "ranks-sharded-tensor",
    };
    for (size_t i = 0; i < sizeof fixtures / sizeof *fixtures; i++) {
        char path[64];
        snprintf(path, sizeof path, "../distributed/%s", fixtures[i]);
        survive_all_faults(&(scenario){.run = load, .path = path});
    }
}

static void zstd(void **state) {
    maploc_error error;
    maploc_index_close(maploc_open("../distributed/dcp-zstd", NULL, &error));
    if (error.code == MAPLOC_ERROR_UNSUPPORTED) skip();
    survive_all_faults(&(scenario){.run = load, .path = "../distributed/dcp-zstd"});
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_kind), cmocka_unit_test(zstd)};
    return cmocka_run_group_tests(tests, trials_begin, trials_end);
}
