/* Inside a server, which has GPU work, captures and threads of its own. */
#include "gpu/cases/cases.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

static sample file = {SAMPLE_ZIP, .count = 4, .rows = 700, .columns = 1001};

/* cmocka's checks must stay on the main thread. */
typedef struct request {
    int gpu;
    maploc_options options;
    maploc_checkpoint *model, *to_close;
    maploc_error error;
} request;

static void *serve(void *argument) {
    request *asked = argument;
    maploc_close(asked->to_close);
    if (asked->options.cuda_stream) (void)cudaSetDevice(asked->gpu);
    asked->model = maploc_load(file.path, maploc_map_device(maploc_cuda(asked->gpu)),
                               &asked->options, &asked->error);
    return NULL;
}

/* PyTorch captures in global mode, which forbids allocations and waits on every other thread. */
static void a_load_and_a_close_leave_another_threads_capture_alone(void **state) {
    request asked = {last_gpu(),
                     {sizeof asked.options, .cuda_stream = cudaStreamPerThread},
                     .to_close = load_to(file.path, last_gpu(), NULL)};
    cudaStream_t stream = gpu_stream(last_gpu());
    cudaGraph_t graph;
    pthread_t thread;
    assert_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    assert_int_equal(pthread_create(&thread, NULL, serve, &asked), 0);
    pthread_join(thread, NULL);
    assert_cuda(cudaStreamEndCapture(stream, &graph));
    assert_made(asked.model, asked.error);
    assert_sample(&file, asked.model, maploc_cuda(last_gpu()));
    maploc_close(asked.model);
    assert_cuda(cudaGraphDestroy(graph));
    assert_cuda(cudaStreamDestroy(stream));
}

/* The application's work: it lasts until it is let go, or gives up after some seconds. */
static struct {
    cudaStream_t stream;
    atomic_bool let_go, ended;
} long_work;

static void work_on(void *unused) {
    for (int i = 0; i < 3000 && !long_work.let_go; i++) usleep(1000);
    long_work.ended = true;
}

static void begin_long_work(void) {
    long_work.stream = gpu_stream(last_gpu());
    long_work.let_go = long_work.ended = false;
    assert_cuda(cudaLaunchHostFunc(long_work.stream, work_on, NULL));
}

static void assert_long_work_was_not_waited_for(void) {
    bool ended = long_work.ended;
    long_work.let_go = true;
    assert_cuda(cudaStreamSynchronize(long_work.stream));
    assert_cuda(cudaStreamDestroy(long_work.stream));
    assert_false(ended);
}

static void an_input_does_not_wait_for_the_applications_work(void **state) {
    static char input[6 * MIB];
    memset(input, 7, sizeof input);
    maploc_checkpoint *model = load_to("linear.pt", last_gpu(), NULL);
    begin_long_work();
    for (size_t nbytes = KIB; nbytes <= sizeof input; nbytes *= 6 * KIB) {
        maploc_error error;
        maploc_buffer *copy = maploc_copy_input(model, NULL, input, nbytes, &error);
        assert_made(copy, error);
        void *got = read_bytes(copy->data, copy->device, nbytes);
        assert_memory_equal(got, input, nbytes);
        free(got);
        maploc_buffer_free(copy);
    }
    assert_long_work_was_not_waited_for();
    maploc_close(model);
}

/* As a program does that launches a kernel and frees its input. The copy stands for the kernel. */
static void an_input_may_be_freed_under_work_that_is_queued(void **state) {
    char first[KIB], second[KIB];
    memset(first, 1, KIB);
    memset(second, 2, KIB);
    maploc_error error;
    maploc_checkpoint *model = load_to("linear.pt", last_gpu(), NULL);
    char *output = gpu_memory(last_gpu(), KIB, 0);
    maploc_buffer *copy = maploc_copy_input(model, NULL, first, KIB, &error);
    assert_made(copy, error);
    begin_long_work();
    assert_cuda(
        cudaMemcpyAsync(output, copy->data, KIB, cudaMemcpyDeviceToDevice, long_work.stream));
    maploc_buffer_free(copy);
    copy = maploc_copy_input(model, NULL, second, KIB, &error);
    assert_made(copy, error);
    assert_long_work_was_not_waited_for();
    void *got = read_bytes(output, copy->device, KIB);
    assert_memory_equal(got, first, KIB);
    free(got);
    assert_cuda(cudaFree(output));
    maploc_close(model);
    maploc_buffer_free(copy);
}

static void a_load_with_a_workspace_does_not_wait_for_the_applications_work(void **state) {
    maploc_options options = with_workspace(3, 3 * MIB);
    maploc_checkpoint *first = load_to(file.path, last_gpu(), &options);
    begin_long_work();
    maploc_checkpoint *second = load_to(file.path, last_gpu(), &options);
    assert_long_work_was_not_waited_for();
    assert_sample(&file, second, maploc_cuda(last_gpu()));
    maploc_close(first);
    maploc_workspace_free(options.workspace);
    maploc_close(second);
    assert_int_equal(rig_has_context(0), last_gpu() == 0);
}

static void threads_share_a_workspace(void **state) {
    maploc_options options = with_workspace(3, 3 * MIB);
    request asked[4];
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) {
        asked[i] = (request){.gpu = i % (last_gpu() + 1), .options = options};
        asked[i].to_close = load_to("linear.pt", last_gpu(), &options);
    }
    for (int i = 0; i < 4; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, serve, &asked[i]), 0);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
    maploc_workspace_free(options.workspace);
    for (int i = 0; i < 4; i++) {
        assert_made(asked[i].model, asked[i].error);
        assert_sample(&file, asked[i].model, maploc_cuda(asked[i].gpu));
        maploc_close(asked[i].model);
    }
}

static void the_per_thread_stream_makes_no_context_on_the_current_gpu(void **state) {
    skip_unless_gpus(2);
    maploc_options options = {sizeof options, .cuda_stream = cudaStreamPerThread};
    maploc_close(load_to(file.path, last_gpu(), &options));
    assert_false(rig_has_context(0));
    assert_int_equal(maploc_cuda_current_device(), 0);
}

static void note_end(void *ended) {
    usleep(20000);
    *(atomic_bool *)ended = true;
}

static maploc_status require_ends(uint64_t done, uint64_t total, void *user) {
    const atomic_bool *ended = user;
    return ended[0] && ended[1] ? MAPLOC_OK : MAPLOC_ERROR_MISMATCH;
}

static void the_per_thread_stream_is_waited_for_on_both_gpus(void **state) {
    skip_unless_gpus(2);
    static atomic_bool ended[2];
    for (int i = 1; i >= 0; i--) {
        assert_cuda(cudaSetDevice(i * last_gpu()));
        assert_cuda(cudaLaunchHostFunc(cudaStreamPerThread, note_end, &ended[i]));
    }
    maploc_options options = {sizeof options, .cuda_stream = cudaStreamPerThread,
                              .progress = require_ends, .progress_user = ended};
    maploc_close(load_to(file.path, last_gpu(), &options));
    assert_int_equal(maploc_cuda_current_device(), 0);
}

/* The records lie on no multiple of 4096 bytes, as direct reads need. */
static void direct_reads_give_the_same_bytes(void **state) {
    for (size_t staging = 100 * KIB; staging < 64 * MIB; staging *= 7) {
        maploc_options options = {sizeof options, .read_mode = MAPLOC_READ_DIRECT,
                                  .staging_bytes = staging};
        maploc_checkpoint *model = load_to(file.path, last_gpu(), &options);
        assert_sample(&file, model, maploc_cuda(last_gpu()));
        assert_true(layer_of(model, 3)->verified);
        maploc_close(model);
    }
}

int run_server_cases(void) {
    const struct CMUnitTest server_cases[] = {
        gpu_case(a_load_and_a_close_leave_another_threads_capture_alone),
        gpu_case(an_input_does_not_wait_for_the_applications_work),
        gpu_case(an_input_may_be_freed_under_work_that_is_queued),
        gpu_case(a_load_with_a_workspace_does_not_wait_for_the_applications_work),
        gpu_case(threads_share_a_workspace),
        gpu_case(the_per_thread_stream_makes_no_context_on_the_current_gpu),
        gpu_case(the_per_thread_stream_is_waited_for_on_both_gpus),
        gpu_case(direct_reads_give_the_same_bytes),
    };
    sample_make(&file);
    int failed = cmocka_run_group_tests(server_cases, NULL, NULL);
    sample_close(&file);
    return failed;
}
