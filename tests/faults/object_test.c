/* Every fault in turn, while a binding reads the saved object and loads its storages. */
#include "faults/trial.h"

#include <maploc/object.h>

static maploc_status read_and_load(const scenario *self, uint32_t *print, maploc_error *error) {
    maploc_options options = options_of(self);
    maploc_index *index = maploc_open(self->path, &options, error);
    maploc_object *object = index ? maploc_read_object(index, &options, error) : NULL;
    maploc_index_close(index);
    if (!object) return error->code;
    maploc_checkpoint *model =
        maploc_load_index(object->storages, maploc_map_string(self->map), &options, error);
    uint32_t step_count = (uint32_t)object->step_count;
    maploc_object_free(object);
    if (!model) return error->code;
    maploc_status status = print_model(model, true, print, error);
    *print += step_count;
    maploc_close(model);
    return status;
}

static void objects(void **state) {
    survive_all_faults(&(scenario){read_and_load, "linear.pt", .map = "cpu"});
    survive_all_faults(&(scenario){read_and_load, "plain-pickle.pkl", .map = "cpu"});
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(objects)};
    return cmocka_run_group_tests(tests, trials_begin, trials_end);
}
