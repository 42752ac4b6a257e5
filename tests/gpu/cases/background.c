/* A tensor that a wait hands out is on its GPU, while the others are still being copied. */
#include "gpu/cases/cases.h"

static void wait_from_the_back(sample file, maploc_map map, const maploc_options *options) {
    sample_make(&file);
    maploc_error error;
    maploc_index *index = maploc_open(file.path, NULL, &error);
    maploc_plan *plan = maploc_plan_new(index, map, options, &error);
    maploc_checkpoint *model = maploc_start(plan, &error);
    assert_made(model, error);
    for (size_t i = file.count; i-- > 0;) {
        assert_made(maploc_wait_tensor(model, sample_name_of(i).text, &error), error);
        assert_layer(&file, model, i, maploc_plan_tensor_at(plan, i)->device);
        assert_int_equal(layer_of(model, i)->device.type, MAPLOC_DEVICE_CUDA);
    }
    assert_ok(maploc_finish(model, &error), error);
    maploc_close(model);
    maploc_close(maploc_start(plan, &error)); /* in mid-load */
    maploc_plan_free(plan);
    maploc_index_close(index);
    sample_close(&file);
}

static void each_layer_is_there_after_its_wait(void **state) {
    wait_from_the_back((sample){SAMPLE_ZIP, .count = 6, .rows = 1000, .columns = 1100},
                       maploc_map_device(maploc_cuda(last_gpu())), NULL);
}

static void so_it_is_on_all_gpus_with_a_workspace(void **state) {
    maploc_options options = with_workspace(2, 4 * MIB);
    wait_from_the_back((sample){SAMPLE_SAFETENSORS, .count = 6, .rows = 500, .columns = 700},
                       maploc_map_string("round-robin"), &options);
    maploc_workspace_free(options.workspace);
}

int run_background_cases(void) {
    const struct CMUnitTest background_cases[] = {gpu_case(each_layer_is_there_after_its_wait),
                                                  gpu_case(so_it_is_on_all_gpus_with_a_workspace)};
    return cmocka_run_group_tests(background_cases, NULL, NULL);
}
