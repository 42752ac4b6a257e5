/* Placement by name and by memory, the fallback, and loading step by step. */
#include "gpu/cases/cases.h"

#define LAYER_BYTES (16 * MIB)

static sample file = {SAMPLE_SAFETENSORS, .count = 6, .rows = 2048, .columns = 2048};

static int make_file(void **state) {
    sample_make(&file);
    return 0;
}

static int close_file(void **state) {
    sample_close(&file);
    return 0;
}

/* Counts the layers there, and checks their values. */
static size_t layers_on(const maploc_checkpoint *model, maploc_device device) {
    size_t count = 0;
    for (size_t layer = 0; layer < file.count; layer++) {
        if (!maploc_device_equal(layer_of(model, layer)->device, device)) continue;
        assert_layer(&file, model, layer, device);
        count++;
    }
    return count;
}

/* Takes the GPU's memory but for about `left` bytes, until cudaFree. A driver does not give all
 * that it reports as free, so this first finds how much it does give. */
static void *fill_gpu(int gpu, size_t left) {
    const size_t page = 2 * MIB;
    void *taken = NULL;
    size_t most = gpu_free_bytes(gpu) / page * page;
    for (; most > left && cudaMalloc(&taken, most) != cudaSuccess; most -= page)
        assert_int_equal(cudaGetLastError(), cudaErrorMemoryAllocation);
    assert_true(most > left);
    assert_cuda(cudaFree(taken));
    assert_cuda(cudaMalloc(&taken, (most - left) / page * page));
    return taken;
}

static void tied_weights_sent_apart_get_a_copy_each(void **state) {
    maploc_policy *policy = maploc_policy_new();
    maploc_policy_place(policy, "class:Embedding", maploc_cuda(last_gpu()), 0);
    maploc_policy_place(policy, "backbone", maploc_cuda(0), 0);
    maploc_checkpoint *model = load_by_policy("whole-module.pt", maploc_map_string("cpu"), policy);
    assert_device(find(model, "embed.weight")->device, maploc_cuda(last_gpu()));
    assert_device(find(model, "backbone.0.bias")->device, maploc_cuda(0));
    assert_device(find(model, "head.weight")->device, maploc_cpu());
    assert_as_pytorch_has_it(model, "whole-module.pt");
    maploc_close(model);
}

static void auto_fills_the_budget_and_spills(void **state) {
    maploc_policy *policy = maploc_policy_new();
    for (int gpu = 0; gpu <= last_gpu(); gpu++)
        maploc_policy_max_memory(policy, maploc_cuda(gpu), gpu == 0 ? 5 * LAYER_BYTES / 2 : 0);
    maploc_checkpoint *model = load_by_policy(file.path, maploc_map_string("auto"), policy);
    assert_int_equal(layers_on(model, maploc_cuda(0)), 2);
    assert_int_equal(layers_on(model, maploc_cpu()), 4);
    maploc_close(model);
}

static void auto_passes_over_a_full_gpu(void **state) {
    void *taken = fill_gpu(0, LAYER_BYTES / 2);
    maploc_checkpoint *model = load(file.path, maploc_map_string("auto"), NULL);
    assert_cuda(cudaFree(taken));
    assert_int_equal(layers_on(model, last_gpu() > 0 ? maploc_cuda(1) : maploc_cpu()), file.count);
    maploc_close(model);
}

static void balanced_and_round_robin_even_out(void **state) {
    skip_unless_gpus(2);
    const char *const maps[] = {"balanced", "round-robin"};
    size_t gpus = (size_t)last_gpu() + 1;
    for (size_t i = 0; i < 2; i++) {
        maploc_checkpoint *model = load(file.path, maploc_map_string(maps[i]), NULL);
        size_t placed = 0;
        for (int gpu = 0; gpu <= last_gpu(); gpu++) {
            size_t count = layers_on(model, maploc_cuda(gpu));
            assert_in_range(count, 0, (file.count + gpus - 1) / gpus);
            placed += count;
        }
        assert_int_equal(placed, file.count);
        maploc_close(model);
    }
}

static void a_full_gpu_is_an_error_without_a_fallback(void **state) {
    maploc_error error;
    maploc_device gpu = maploc_cuda(last_gpu());
    void *taken = fill_gpu(gpu.index, 3 * LAYER_BYTES);
    assert_null(maploc_load(file.path, maploc_map_device(gpu), NULL, &error));
    assert_error(error, MAPLOC_ERROR_OUT_OF_MEMORY, maploc_device_name(gpu).text);
    assert_device(error.device, gpu);
    assert_true(gpu_free_bytes(gpu.index) > 2 * LAYER_BYTES);
    assert_cuda(cudaFree(taken));
}

static maploc_status count_and_send_to_gpu(const maploc_storage *storage, maploc_placement *to,
                                           void *calls) {
    ++*(size_t *)calls;
    to->device = maploc_cuda(last_gpu());
    return MAPLOC_OK;
}

static void a_gpu_that_fills_after_planning_falls_back(void **state) {
    maploc_error error;
    size_t calls = 0;
    maploc_device gpu = maploc_cuda(last_gpu());
    maploc_policy *policy = maploc_policy_new();
    maploc_policy_fallback(policy, maploc_cpu());
    maploc_options options = {sizeof options, .policy = policy};
    maploc_index *index = maploc_open(file.path, NULL, &error);
    maploc_map map = maploc_map_callback(count_and_send_to_gpu, &calls);
    maploc_plan *plan = maploc_plan_new(index, map, &options, &error);
    assert_made(plan, error);
    assert_int_equal(maploc_plan_bytes(plan, maploc_cpu()), 0);

    void *taken = fill_gpu(gpu.index, 5 * LAYER_BYTES);
    maploc_checkpoint *model = maploc_carry_out(plan, &error);
    assert_made(model, error);
    assert_cuda(cudaFree(taken));
    assert_int_equal(calls, file.count);
    size_t fallen = layers_on(model, maploc_cpu());
    assert_true(fallen > 0);
    assert_int_equal(layers_on(model, gpu), file.count - fallen);
    for (size_t layer = 0; layer < file.count; layer++) {
        const maploc_tensor *tensor = layer_of(model, layer);
        assert_int_equal(tensor->fallback_reason != NULL, tensor->device.type == MAPLOC_DEVICE_CPU);
    }
    maploc_close(model);
    maploc_plan_free(plan);
    maploc_index_close(index);
    maploc_policy_free(policy);
}

static void step_by_step_needs_room_for_one_layer(void **state) {
    maploc_error error;
    maploc_device gpu = maploc_cuda(last_gpu());
    maploc_index *index = maploc_open(file.path, NULL, &error);
    void *taken = fill_gpu(gpu.index, 2 * LAYER_BYTES - 2 * MIB);
    for (size_t layer = 0; layer < file.count; layer++) {
        maploc_policy *policy = maploc_policy_new();
        maploc_policy_only(policy, sample_name_of(layer).text, 0);
        maploc_options options = {sizeof options, .policy = policy};
        maploc_checkpoint *part =
            maploc_load_index(index, maploc_map_device(gpu), &options, &error);
        assert_made(part, error);
        assert_layer(&file, part, layer, gpu);
        maploc_close(part);
        maploc_policy_free(policy);
    }
    assert_cuda(cudaFree(taken));
    maploc_index_close(index);
}

static void a_move_that_does_not_fit_changes_nothing(void **state) {
    maploc_error error;
    maploc_checkpoint *model = load(file.path, maploc_map_string("cpu"), NULL);
    const void *before = layer_of(model, 0)->data;
    void *taken = fill_gpu(last_gpu(), 3 * LAYER_BYTES);
    maploc_move(model, NULL, maploc_cuda(last_gpu()), NULL, &error);
    assert_error(error, MAPLOC_ERROR_OUT_OF_MEMORY, "cuda:");
    assert_ptr_equal(layer_of(model, 0)->data, before);
    assert_sample(&file, model, maploc_cpu());
    assert_cuda(cudaFree(taken));
    maploc_close(model);
}

static void moving_a_layer_off_returns_its_memory(void **state) {
    maploc_error error;
    maploc_checkpoint *model = load_to(file.path, last_gpu(), NULL);
    size_t before = gpu_free_bytes(last_gpu());
    assert_ok(maploc_move(model, "layers.2", maploc_cpu(), NULL, &error), error);
    assert_true(gpu_free_bytes(last_gpu()) >= before + LAYER_BYTES - 2 * MIB);
    assert_int_equal(layers_on(model, maploc_cpu()), 1);
    assert_int_equal(layers_on(model, maploc_cuda(last_gpu())), file.count - 1);
    maploc_close(model);
}

int run_placement_cases(void) {
    const struct CMUnitTest placement_cases[] = {
        gpu_case(tied_weights_sent_apart_get_a_copy_each),
        gpu_case(auto_fills_the_budget_and_spills),
        gpu_case(auto_passes_over_a_full_gpu),
        gpu_case(balanced_and_round_robin_even_out),
        gpu_case(a_full_gpu_is_an_error_without_a_fallback),
        gpu_case(a_gpu_that_fills_after_planning_falls_back),
        gpu_case(step_by_step_needs_room_for_one_layer),
        gpu_case(a_move_that_does_not_fit_changes_nothing),
        gpu_case(moving_a_layer_off_returns_its_memory),
    };
    return cmocka_run_group_tests(placement_cases, make_file, close_file);
}
