/* Machines that a test cannot make of real hardware: a GPU that is taken or full, an old driver,
 * and a GPU that shares the host's memory. */
#include "gpu/gpu.h"
#include "simulated/simulated.h"

#include <stdio.h>

/* Each way in which GPU 0 may refuse a context, at cudaSetDevice or, as in CUDA 11, after it. */
static void with_each_refusal(void (*check)(cudaError_t refusal)) {
    const cudaError_t refusals[] = {cudaErrorDevicesUnavailable, cudaErrorMemoryAllocation};
    for (int i = 0; i < 4; i++) {
        rig_begin(NULL);
        sim_set_quirks((sim_quirks){.refusal_of_gpu_0 = refusals[i % 2], .lazy_contexts = i >= 2});
        check(refusals[i % 2]);
        assert_true(sim_is_clean());
        assert_cuda(cudaGetLastError());
    }
}

static void check_auto(cudaError_t refusal) {
    maploc_checkpoint *model = load("linear.pt", maploc_map_string("auto"), NULL);
    assert_device(find(model, "fc.weight")->device, maploc_cuda(1));
    maploc_close(model);
}

static void auto_passes_over_a_gpu_that_gives_no_context(void **state) {
    with_each_refusal(check_auto);
}

static maploc_checkpoint *fall_back(void) {
    maploc_policy *policy = maploc_policy_new();
    maploc_policy_fallback(policy, maploc_cpu());
    return load_by_policy("linear.pt", maploc_map_string("cuda:0"), policy);
}

static void check_fallback(cudaError_t refusal) {
    maploc_checkpoint *model = fall_back();
    assert_device(find(model, "fc.weight")->device, maploc_cpu());
    assert_non_null(find(model, "fc.weight")->fallback_reason);
    assert_as_pytorch_has_it(model, "linear.pt");
    maploc_close(model);

    maploc_error error;
    assert_null(maploc_load("linear.pt", maploc_map_string("cuda:0"), NULL, &error));
    if (refusal == cudaErrorDevicesUnavailable)
        assert_error(error, MAPLOC_ERROR_NO_DEVICE, "cuda:0", "another process", "fallback");
    else
        assert_error(error, MAPLOC_ERROR_OUT_OF_MEMORY, "cuda:0", "fallback");
    assert_int_equal(error.system_error, refusal);
}

static void the_fallback_applies_to_a_gpu_that_gives_no_context(void **state) {
    with_each_refusal(check_fallback);
}

static void check_inputs(cudaError_t refusal) {
    maploc_error error;
    const float input[] = {1, 2, 3};
    maploc_checkpoint *model = fall_back(), *other = load_to("linear.pt", 2, NULL);
    assert_ok(maploc_check_pointer(model, NULL, input, &error), error);
    maploc_buffer *copy = maploc_copy_input(model, NULL, input, sizeof input, &error);
    assert_made(copy, error);
    assert_memory_equal(copy->data, input, sizeof input);
    maploc_buffer_free(copy);
    assert_false(rig_has_context(1));

    maploc_check_pointer(model, NULL, find(other, "fc.weight")->data, &error);
    assert_error(error, MAPLOC_ERROR_MISMATCH, "cuda:2", "cpu");
    maploc_close(other);
    maploc_close(model);
}

static void inputs_are_told_apart_after_such_a_fallback(void **state) {
    with_each_refusal(check_inputs);
}

static void an_old_driver_is_told_from_none(void **state) {
    maploc_error error;
    char needed[32];
    snprintf(needed, sizeof needed, "CUDA %d.%d", CUDART_VERSION / 1000,
             CUDART_VERSION % 1000 / 10);
    sim_set_quirks((sim_quirks){.old_driver = 10020});
    assert_null(maploc_load("linear.pt", maploc_map_string("cuda"), NULL, &error));
    assert_error(error, MAPLOC_ERROR_NO_DEVICE, "too old", "CUDA 10.2", needed);
    sim_reset(0, 0);
    assert_null(maploc_load("linear.pt", maploc_map_string("cuda"), NULL, &error));
    assert_error(error, MAPLOC_ERROR_NO_DEVICE, "(there is no NVIDIA driver)");
}

static void an_integrated_gpu_counts_the_page_cache_as_free(void **state) {
    maploc_error error;
    uint64_t free_bytes, total_bytes;
    sim_reset(1, 16 * MIB);
    sim_set_quirks((sim_quirks){.integrated = true});
    assert_ok(maploc_device_memory(maploc_cuda(0), &free_bytes, &total_bytes, &error), error);
    assert_in_range(free_bytes, 8 * MIB, total_bytes);
    maploc_checkpoint *model = load("linear.pt", maploc_map_string("auto"), NULL);
    assert_device(find(model, "fc.weight")->device, maploc_cuda(0));
    maploc_close(model);
}

static void freed_inputs_give_way_on_a_gpu_that_is_full(void **state) {
    static char input[3 * MIB];
    sim_reset(1, 9 * MIB);
    maploc_checkpoint *model = load_to("linear.pt", 0, NULL);
    for (int i = 0; i < 6; i++) {
        maploc_error error;
        maploc_buffer *copy = maploc_copy_input(model, NULL, input, sizeof input, &error);
        assert_made(copy, error);
        maploc_buffer_free(copy);
    }
    maploc_close(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        gpu_case(auto_passes_over_a_gpu_that_gives_no_context),
        gpu_case(the_fallback_applies_to_a_gpu_that_gives_no_context),
        gpu_case(inputs_are_told_apart_after_such_a_fallback),
        gpu_case(an_old_driver_is_told_from_none),
        gpu_case(an_integrated_gpu_counts_the_page_cache_as_free),
        gpu_case(freed_inputs_give_way_on_a_gpu_that_is_full),
    };
    enter_fixtures();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
