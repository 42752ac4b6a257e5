/* Every fault in turn, while a JSON file beside a checkpoint is read. */
#include "faults/trial.h"

static maploc_status read_config(const scenario *self, uint32_t *print, maploc_error *error) {
    maploc_index *index = maploc_open(self->path, NULL, error);
    maploc_config *config =
        index ? maploc_config_read(index, "linear.pt.expected.json", NULL, error) : NULL;
    if (config)
        *print =
            print_text(0, maploc_value_text(maploc_config_get(config, "tensors.0.name"), NULL));
    maploc_config_free(config);
    maploc_index_close(index);
    return error->code;
}

static void a_config(void **state) {
    survive_all_faults(&(scenario){.run = read_config, .path = "linear.pt"});
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_config)};
    return cmocka_run_group_tests(tests, trials_begin, trials_end);
}
