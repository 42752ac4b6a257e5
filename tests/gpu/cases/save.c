/* Writing tensors that are on GPUs to a file. */
#include "gpu/cases/cases.h"
#include "support/files.h"

static const char *const both_formats[] = {"out.pt", "out.safetensors"};

static void a_model_is_saved_from_a_gpu(void **state) {
    maploc_error error;
    sample file = {SAMPLE_ZIP, .count = 3, .rows = 1201, .columns = 1003, .transposed = true};
    sample_make(&file);
    maploc_checkpoint *model = load_to(file.path, last_gpu(), NULL);
    assert_ok(maploc_move(model, "layers.1", maploc_cpu(), NULL, &error), error);
    for (size_t i = 0; i < 2; i++) {
        maploc_report *report =
            maploc_save(model, both_formats[i], maploc_map_none(), NULL, NULL, &error);
        assert_made(report, error);
        assert_false(rig_sees_pending_copies());
        maploc_report_free(report);
        maploc_checkpoint *again = load(both_formats[i], maploc_map_none(), NULL);
        assert_sample(&file, again, maploc_cpu());
        maploc_close(again);
    }
    maploc_close(model);
    sample_close(&file);
}

static void an_engines_memory_is_saved_after_its_stream(void **state) {
    const int64_t nbytes = 3 * MIB;
    maploc_error error;
    char *memory = gpu_memory(last_gpu(), 3 * MIB, 1);
    cudaStream_t stream = gpu_stream(last_gpu());
    assert_cuda(cudaMemsetAsync(memory, 7, 3 * MIB, stream));
    const maploc_own_tensor own = {
        sizeof own, "cache", memory, MAPLOC_UINT8, maploc_cuda(last_gpu()), 1, &nbytes, NULL};
    const maploc_options options = {sizeof options, .cuda_stream = stream};
    maploc_report *report = maploc_save_tensors(
        &own, 1, "out.pt", maploc_map_string("cuda:*=cuda:5"), NULL, &options, &error);
    assert_made(report, error);
    maploc_report_free(report);

    maploc_checkpoint *again = load("out.pt", maploc_map_string("cpu"), NULL);
    const maploc_tensor *cache = find(again, "cache");
    assert_string_equal(cache->saved, "cuda:5");
    size_t sevens = 0;
    for (size_t i = 0; i < cache->nbytes; i++) sevens += ((const char *)cache->data)[i] == 7;
    assert_int_equal(sevens, nbytes);
    maploc_close(again);
    assert_cuda(cudaStreamDestroy(stream));
    assert_cuda(cudaFree(memory));
}

int run_save_cases(void) {
    const struct CMUnitTest save_cases[] = {
        gpu_case(a_model_is_saved_from_a_gpu),
        gpu_case(an_engines_memory_is_saved_after_its_stream),
    };
    int failed = cmocka_run_group_tests(save_cases, enter_scratch, leave_scratch);
    enter_fixtures();
    return failed;
}
