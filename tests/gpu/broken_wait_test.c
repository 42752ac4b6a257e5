/* Shows that the simulator bites. This program is linked so that the library's waits can be turned
 * into nothing, which a GPU that happens to be quick enough would forgive. */
#include "gpu/gpu.h"
#include "simulated/simulated.h"

#include <string.h>

static bool skip_event_waits, skip_stream_waits;

cudaError_t __real_cudaEventSynchronize(cudaEvent_t event);
cudaError_t __real_cudaStreamSynchronize(cudaStream_t stream);

cudaError_t __wrap_cudaEventSynchronize(cudaEvent_t event) {
    return skip_event_waits ? cudaSuccess : __real_cudaEventSynchronize(event);
}

cudaError_t __wrap_cudaStreamSynchronize(cudaStream_t stream) {
    return skip_stream_waits ? cudaSuccess : __real_cudaStreamSynchronize(stream);
}

/* Whether a tensor many times the size of the staging memory arrives as it does on the CPU. */
static bool arrives_right(bool without_event_waits, bool without_stream_waits) {
    sample file = {SAMPLE_SAFETENSORS, .count = 1, .rows = 1024, .columns = 1024};
    sample_make(&file);
    maploc_options options = {sizeof options, .staging_bytes = 256 * KIB};
    skip_event_waits = without_event_waits;
    skip_stream_waits = without_stream_waits;
    maploc_checkpoint *model = load_to(file.path, 1, &options);
    skip_event_waits = skip_stream_waits = false;

    maploc_checkpoint *on_cpu = load(file.path, maploc_map_string("cpu"), NULL);
    void *values = read_values(layer_of(model, 0));
    bool right = memcmp(values, layer_of(on_cpu, 0)->data, 4 * MIB) == 0;
    free(values);
    maploc_close(on_cpu);
    maploc_close(model);
    sample_close(&file);
    return right;
}

static void with_its_waits_the_ring_is_right(void **state) {
    assert_true(arrives_right(false, false));
}

static void without_the_rings_wait_bytes_are_wrong(void **state) {
    assert_false(arrives_right(true, false));
}

static void without_the_last_wait_there_is_misuse(void **state) {
    arrives_right(true, true);
    assert_true(sim_look().misuses > 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        gpu_case(with_its_waits_the_ring_is_right),
        cmocka_unit_test_setup(without_the_rings_wait_bytes_are_wrong, rig_begin),
        cmocka_unit_test_setup(without_the_last_wait_there_is_misuse, rig_begin),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
