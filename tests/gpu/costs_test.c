/* The fixed costs of a call, and how deep its reads go. This program is linked so that it sees the
 * threads that start and the reads that they make. */
#include "gpu/gpu.h"
#include "simulated/simulated.h"
#include "support/sanitizers.h"

#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

static sample file = {SAMPLE_ZIP, .count = 6, .rows = 4097, .columns = 1024};
static atomic_int threads_started;
static atomic_ullong direct_bytes, direct_bytes_to_pinned;

int __real_pthread_create(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
ssize_t __real_pread64(int descriptor, void *buffer, size_t nbytes, off_t offset);

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                          void *argument) {
    threads_started++;
    return __real_pthread_create(thread, attributes, run, argument);
}

/* Direct reads wait until this many are in flight, or give up after some seconds. */
static atomic_int wanted_depth, depth;

ssize_t __wrap_pread64(int descriptor, void *buffer, size_t nbytes, off_t offset) {
    if (!(fcntl(descriptor, F_GETFL) & O_DIRECT))
        return __real_pread64(descriptor, buffer, nbytes, offset);
    if (++depth == wanted_depth) wanted_depth = 0;
    for (int i = 0; i < 5000 && wanted_depth > 0; i++) usleep(1000);
    if (wanted_depth > 0) wanted_depth = -1;
    ssize_t got = __real_pread64(descriptor, buffer, nbytes, offset);
    depth--;
    if (got > 0) direct_bytes += (size_t)got;
    if (got > 0 && sim_is_pinned(buffer)) direct_bytes_to_pinned += (size_t)got;
    return got;
}

static maploc_checkpoint *load_layer(size_t layer, maploc_device device, maploc_options options) {
    maploc_policy *policy = maploc_policy_new();
    maploc_policy_only(policy, sample_name_of(layer).text, 0);
    options.policy = policy;
    maploc_checkpoint *model = load(file.path, maploc_map_device(device), &options);
    maploc_policy_free(policy);
    return model;
}

static void a_load_pins_once_and_by_its_size(void **state) {
    maploc_options options = {sizeof options, .threads = 16};
    maploc_close(load_layer(0, maploc_cuda(1), options));
    assert_int_equal(sim_look().pinnings, 1);
    assert_in_range(sim_look().peak_pinned_bytes, 1, 17 * MIB);
}

static maploc_status post_at_the_end(uint64_t done, uint64_t total, void *user) {
    if (done == total) sem_post(user);
    return MAPLOC_OK;
}

static void a_started_load_unpins_only_when_it_is_finished(void **state) {
    sem_t ended;
    sem_init(&ended, 0, 0);
    maploc_error error;
    maploc_options options = {sizeof options, .progress = post_at_the_end, .progress_user = &ended};
    maploc_index *index = maploc_open(file.path, NULL, &error);
    maploc_plan *plan = maploc_plan_new(index, maploc_map_string("cuda"), &options, &error);
    maploc_checkpoint *model = maploc_start(plan, &error);
    assert_made(model, error);
    assert_ok(maploc_wait(model, "", &error), error);
    sem_wait(&ended);
    assert_true(sim_look().pinned_bytes > 0);
    assert_ok(maploc_finish(model, &error), error);
    assert_int_equal(sim_look().pinned_bytes, 0);
    assert_int_equal(sim_look().streams, 0);
    maploc_close(model);
    maploc_plan_free(plan);
    maploc_index_close(index);
    sem_destroy(&ended);
}

static void a_small_load_pins_nothing(void **state) {
    maploc_checkpoint *model = load_to("linear.pt", 1, NULL);
    assert_int_equal(sim_look().pinnings, 0);
    assert_as_pytorch_has_it(model, "linear.pt");
    maploc_close(model);
}

static void a_close_starts_one_thread_for_each_gpu(void **state) {
    maploc_checkpoint *model = load(file.path, maploc_map_string("round-robin"), NULL);
    assert_int_equal(sim_look().blocks, file.count);
    threads_started = 0;
    maploc_close(model);
    assert_int_equal(threads_started, 3);
}

static void no_wait_spins(void **state) {
    cudaStream_t stream = gpu_stream(1);
    char *memory = gpu_memory(1, KIB, 0);
    assert_cuda(cudaMemsetAsync(memory, 1, KIB, stream));
    uint64_t before = sim_look().spinning_waits;
    maploc_options options = {sizeof options, .cuda_stream = stream};
    maploc_checkpoint *model = load_layer(0, maploc_cuda(1), options);
    maploc_error error;
    assert_ok(maploc_move(model, NULL, maploc_cuda(2), NULL, &error), error);
    assert_int_equal(sim_look().spinning_waits, before);
    maploc_close(model);
    assert_cuda(cudaFree(memory));
    assert_cuda(cudaStreamDestroy(stream));
}

static void layer_by_layer_a_workspace_pins_and_starts_nothing(void **state) {
    maploc_error error;
    maploc_options options = with_workspace(4, 8 * MIB);
    assert_int_equal(sim_look().calls, 0);
    threads_started = 0;
    maploc_close(load_layer(0, maploc_cuda(1), options));
    sim_record first = sim_look();
    for (size_t layer = 1; layer < 3; layer++) {
        maploc_close(load(file.path, maploc_map_string("meta"), &options));
        maploc_checkpoint *model =
            load_layer(layer, layer == 1 ? maploc_cuda(1) : maploc_cpu(), options);
        assert_ok(maploc_move(model, NULL, maploc_cuda(1), &options, &error), error);
        maploc_close(model);
    }
    assert_int_equal(threads_started, 0);
    assert_int_equal(sim_look().pinnings, 1);
    assert_int_equal(sim_look().streams_made, first.streams_made);
    assert_in_range(sim_look().peak_pinned_bytes, 7 * MIB, 8 * MIB);
    maploc_workspace_free(options.workspace);
}

static maploc_status load_meanwhile(uint64_t done, uint64_t total, void *workspace) {
    maploc_options options = {sizeof options, .workspace = workspace};
    maploc_error error;
    if (done > 0)
        maploc_close(maploc_load("linear.pt", maploc_map_string("cuda:1"), &options, &error));
    return done > 0 ? error.code : MAPLOC_OK;
}

static void a_callback_may_load_with_the_workspace_that_is_in_use(void **state) {
    maploc_options options = with_workspace(4, 8 * MIB);
    options.progress = load_meanwhile;
    options.progress_user = options.workspace;
    maploc_close(load_layer(0, maploc_cuda(1), options));
    maploc_workspace_free(options.workspace);
}

static void a_forked_child_loads_to_the_cpu_and_frees_the_workspace(void **state) {
#if THREAD_SANITIZER
    skip(); /* ThreadSanitizer allows no new thread in the child of a process with threads */
#endif
    maploc_options options = with_workspace(4, 8 * MIB);
    maploc_close(load_layer(0, maploc_cuda(1), options));
    uint64_t calls = sim_look().calls;
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        maploc_close(load_layer(1, maploc_cpu(), options));
        maploc_workspace_free(options.workspace);
        _exit(sim_look().calls != calls);
    }
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    maploc_workspace_free(options.workspace);
}

static void direct_reads_are_deep_and_go_straight_to_pinned_memory(void **state) {
    maploc_options options = {sizeof options, .read_mode = MAPLOC_READ_DIRECT,
                              .staging_bytes = 48 * MIB};
    wanted_depth = 20;
    maploc_checkpoint *model = load_to(file.path, 1, &options);
    assert_layer(&file, model, 5, maploc_cuda(1));
    maploc_close(model);
    if (direct_bytes == 0) skip(); /* this file system has no direct reads */
    assert_int_equal(wanted_depth, 0);
    assert_true(direct_bytes_to_pinned > file.nbytes / 100 * 99);
    assert_in_range(direct_bytes, 1, file.nbytes / 100 * 102);
    assert_in_range(sim_look().peak_pinned_bytes, 1, 48 * MIB);
}

static void count_call(void *count) {
    ++*(int *)count;
}

/* Queued work runs only when something waits for it, so `done` shows which calls wait. */
static void freed_inputs_are_bounded_and_go_only_after_the_gpus_work(void **state) {
    static char input[65 * MIB];
    sim_reset(1, 1024 * MIB);
    maploc_error error;
    maploc_checkpoint *model = load_to("linear.pt", 0, NULL);
    cudaStream_t stream = gpu_stream(0);
    uint64_t weights = sim_look().gpus[0].used_bytes;
    int done = 0, waits = 0;
    for (int i = 0; i < 12; i++) {
        int before = done;
        maploc_buffer *copy =
            maploc_copy_input(model, NULL, input, i == 5 ? sizeof input : 15 * MIB, &error);
        assert_made(copy, error);
        assert_int_equal(done, before);
        assert_cuda(cudaLaunchHostFunc(stream, count_call, &done));
        uint64_t used = sim_look().gpus[0].used_bytes;
        maploc_buffer_free(copy);
        bool freed = sim_look().gpus[0].used_bytes < used;
        assert_int_equal(done, freed ? i + 1 : before);
        assert_in_range(sim_look().gpus[0].used_bytes - weights, 0, 64 * MIB);
        waits += freed;
    }
    assert_int_equal(waits, 3); /* the vast one, and the fifth and the ninth of the others */
    assert_ok(maploc_move(model, NULL, maploc_cpu(), NULL, &error), error);
    assert_int_equal(sim_look().gpus[0].used_bytes, 0);
    assert_cuda(cudaStreamDestroy(stream));
    maploc_close(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        gpu_case(freed_inputs_are_bounded_and_go_only_after_the_gpus_work),
        gpu_case(a_load_pins_once_and_by_its_size),
        gpu_case(a_started_load_unpins_only_when_it_is_finished),
        gpu_case(a_small_load_pins_nothing),
        gpu_case(a_close_starts_one_thread_for_each_gpu),
        gpu_case(no_wait_spins),
        gpu_case(layer_by_layer_a_workspace_pins_and_starts_nothing),
        gpu_case(a_callback_may_load_with_the_workspace_that_is_in_use),
        gpu_case(a_forked_child_loads_to_the_cpu_and_frees_the_workspace),
        gpu_case(direct_reads_are_deep_and_go_straight_to_pinned_memory),
    };
    enter_fixtures();
    sample_make(&file);
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    sample_close(&file);
    return failed;
}
