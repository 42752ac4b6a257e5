/* What the caller is told when the runtime fails. tests/faults makes every call fail in turn. */
#include "gpu/gpu.h"
#include "simulated/simulated.h"

/* Large enough for its staging to be page-locked. */
static sample file = {SAMPLE_ZIP, .count = 1, .rows = 1024, .columns = 1024};

static maploc_error failed_load(const char *call, cudaError_t code, maploc_policy *owned) {
    maploc_error error;
    maploc_options options = {sizeof options, .policy = owned};
    sim_fail(call, code);
    assert_null(maploc_load(file.path, maploc_map_string("cuda:1"), &options, &error));
    assert_cuda(cudaGetLastError());
    maploc_policy_free(owned);
    return error;
}

static maploc_policy *fallback_to_cpu(void) {
    maploc_policy *policy = maploc_policy_new();
    maploc_policy_fallback(policy, maploc_cpu());
    return policy;
}

static void the_reason_for_having_no_gpu_is_given(void **state) {
    const struct {
        cudaError_t code;
        const char *words;
    } reasons[] = {
        {cudaErrorInsufficientDriver, "no NVIDIA driver"},
        {cudaErrorNoDevice, "CUDA_VISIBLE_DEVICES"},
        {cudaErrorUnknown, "cudaErrorUnknown"},
    };
    for (size_t i = 0; i < 3; i++) {
        maploc_error error = failed_load(NULL, reasons[i].code, NULL);
        assert_error(error, MAPLOC_ERROR_NO_DEVICE, "cuda:1", reasons[i].words, "cpu");
        assert_int_equal(maploc_cuda_device_count(), 0);
        assert_int_equal(maploc_cuda_current_device(), -1);
        assert_cuda(cudaGetLastError());
    }
}

static void a_fault_names_the_gpu_and_keeps_the_runtimes_code(void **state) {
    const char *const calls[] = {"cudaSetDevice", "cudaMalloc", "cudaHostAlloc", "cudaMemcpyAsync",
                                 "cudaStreamSynchronize"};
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) {
        maploc_error error = failed_load(calls[i], cudaErrorIllegalAddress, fallback_to_cpu());
        assert_error(error, MAPLOC_ERROR_DEVICE, file.path, "cuda:1", "cudaErrorIllegalAddress");
        assert_int_equal(error.system_error, cudaErrorIllegalAddress);
        assert_device(error.device, maploc_cuda(1));
    }
}

static void a_lack_of_memory_says_which(void **state) {
    maploc_error error = failed_load("cudaMalloc", cudaErrorMemoryAllocation, NULL);
    assert_error(error, MAPLOC_ERROR_OUT_OF_MEMORY, "cuda:1");
    assert_int_equal(error.system_error, cudaErrorMemoryAllocation);
    error = failed_load("cudaSetDevice", cudaErrorMemoryAllocation, NULL);
    assert_error(error, MAPLOC_ERROR_OUT_OF_MEMORY, "cuda:1", "context");
    error = failed_load("cudaHostAlloc", cudaErrorMemoryAllocation, NULL);
    assert_error(error, MAPLOC_ERROR_OUT_OF_MEMORY, "page-lock");
}

static void a_gpu_too_full_for_anything_falls_back(void **state) {
    const char *const calls[] = {"cudaMalloc", "cudaSetDevice"};
    for (size_t i = 0; i < 2; i++) {
        sim_fail(calls[i], cudaErrorMemoryAllocation);
        maploc_checkpoint *model =
            load_by_policy("linear.pt", maploc_map_string("cuda:1"), fallback_to_cpu());
        assert_device(find(model, "fc.weight")->device, maploc_cpu());
        assert_non_null(find(model, "fc.weight")->fallback_reason);
        assert_as_pytorch_has_it(model, "linear.pt");
        maploc_close(model);
    }
}

static void a_question_about_a_gpu_may_fail(void **state) {
    maploc_error error;
    char name[32];
    sim_fail("cudaGetDeviceProperties", cudaErrorUnknown);
    maploc_device_describe(maploc_cuda(2), name, sizeof name, &error);
    assert_error(error, MAPLOC_ERROR_DEVICE, "cuda:2");
    sim_fail("cudaMemGetInfo", cudaErrorUnknown);
    maploc_device_memory(maploc_cuda(2), NULL, NULL, &error);
    assert_error(error, MAPLOC_ERROR_DEVICE, "cuda:2");
    assert_cuda(cudaGetLastError());
}

int main(void) {
    const struct CMUnitTest tests[] = {
        gpu_case(the_reason_for_having_no_gpu_is_given),
        gpu_case(a_fault_names_the_gpu_and_keeps_the_runtimes_code),
        gpu_case(a_lack_of_memory_says_which),
        gpu_case(a_gpu_too_full_for_anything_falls_back),
        gpu_case(a_question_about_a_gpu_may_fail),
    };
    enter_fixtures();
    sample_make(&file);
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    sample_close(&file);
    return failed;
}
