/* Every fault in turn, over what is done with a loaded model. */
#include "faults/trial.h"

#include <zlib.h>

static maploc_checkpoint *load_without_faults(const scenario *self) {
    maploc_error error;
    fault_pause(true);
    maploc_checkpoint *model = maploc_load(self->path, maploc_map_string(self->map), NULL, &error);
    assert_made(model, error);
    return model;
}

static uint32_t print_with_addresses(const maploc_checkpoint *model) {
    maploc_error error;
    uint32_t print = 0;
    assert_ok(print_model(model, true, &print, &error), error);
    for (size_t i = 0; i < maploc_tensor_count(model); i++)
        print = (uint32_t)crc32_z(print, (const Bytef *)&maploc_tensor_at(model, i)->data,
                                  sizeof(void *));
    return print;
}

static maploc_status move(const scenario *self, uint32_t *print, maploc_error *error) {
    maploc_device target;
    maploc_options options = options_of(self);
    maploc_checkpoint *model = load_without_faults(self);
    assert_ok(maploc_device_parse(self->target, &target, error), *error);
    uint32_t before = print_with_addresses(model);

    fault_pause(false);
    maploc_status status = maploc_move(model, NULL, target, &options, error);
    fault_pause(true);

    if (status == MAPLOC_OK)
        status = print_model(model, true, print, error);
    else
        assert_int_equal(print_with_addresses(model), before);
    maploc_close(model);
    return status;
}

static void moves(void **state) {
    need_gpus();
    sample file = {SAMPLE_SAFETENSORS, .count = 2, .rows = 200, .columns = 300};
    sample_make(&file);
    const scenario scenarios[] = {
        {move, "views.pt", "cpu", .target = "cuda:1"},
        {move, "views.pt", "cuda:1", .target = "cpu"},
        {move, "quantized.pt", "cuda:1", .target = "cuda:2"},
        {move, "devices.pt", "cuda:0=cuda:2", .target = "cuda:0"},
        {move, "devices.pt", "cuda:1", .target = "meta"},
        {move, file.path, "cpu", "cuda:1", .options = {.staging_bytes = 128 << 10}},
        {move, file.path, "cuda:1", "cpu", .options = {.staging_bytes = 128 << 10}},
    };
    for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; i++)
        survive_all_faults(&scenarios[i]);
    sample_close(&file);
}

static maploc_status read_back(const scenario *self, uint32_t *print, maploc_error *error) {
    float values[48];
    maploc_checkpoint *model = load_without_faults(self);
    fault_pause(false);
    maploc_status status =
        maploc_copy_to_host(maploc_find(model, "transposed"), values, sizeof values, error);
    if (status == MAPLOC_OK) {
        *print = (uint32_t)crc32_z(0, (const Bytef *)values, sizeof values);
        status = print_model(model, true, print, error);
    }
    maploc_close(model);
    return status;
}

static void reading_back(void **state) {
    survive_all_faults(&(scenario){read_back, "views.pt", .map = "cpu"});
    need_gpus();
    survive_all_faults(&(scenario){read_back, "views.pt", .map = "cuda:1"});
}

static maploc_status take_input(const scenario *self, uint32_t *print, maploc_error *error) {
    const float input[4] = {1, 2, 3, 4};
    maploc_checkpoint *model = load_without_faults(self);
    fault_pause(false);
    maploc_buffer *copy = maploc_copy_input(model, NULL, input, sizeof input, error);
    maploc_status status =
        copy ? maploc_check_pointer(model, NULL, copy->data, error) : error->code;
    if (copy) *print = print_text(0, maploc_device_name(copy->device).text);
    maploc_buffer_free(copy);
    maploc_close(model);
    return status;
}

static void inputs(void **state) {
    need_gpus();
    survive_all_faults(&(scenario){take_input, "linear.pt", .map = "cpu"});
    survive_all_faults(&(scenario){take_input, "linear.pt", .map = "cuda:1"});
}

static maploc_status keep(const scenario *self, uint32_t *print, maploc_error *error) {
    maploc_checkpoint *model = load_without_faults(self);
    fault_pause(false);
    maploc_buffer *kept = maploc_keep_storage(model, maploc_find(model, "row"), error);
    maploc_close(model);
    if (kept) *print = (uint32_t)crc32_z(0, kept->data, kept->nbytes);
    maploc_buffer_free(kept);
    return error->code;
}

static void keeping_a_storage(void **state) {
    survive_all_faults(&(scenario){keep, "views.pt", .map = "cpu"});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(moves),
        cmocka_unit_test(reading_back),
        cmocka_unit_test(inputs),
        cmocka_unit_test(keeping_a_storage),
    };
    return cmocka_run_group_tests(tests, trials_begin, trials_end);
}
