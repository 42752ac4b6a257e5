/* Streams and events. Work stays in its queue until a thread waits for it; that thread does it. */
#include "simulated/machine.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct CUstream_st {
    cudaStream_t next;
    cudaStream_t handle; /* itself, cudaStreamLegacy or cudaStreamPerThread */
    pthread_t thread;    /* whose cudaStreamPerThread it is */
    int gpu;
    sim_work *first, *last;
    uint64_t queued, finished;
    bool running;
    int waiters;
};

struct CUevent_st {
    cudaEvent_t next;
    int gpu;
    cudaStream_t stream; /* NULL if there is nothing to wait for */
    uint64_t position;
    bool blocks; /* else a wait for it spins */
};

static cudaStream_t streams;
static cudaEvent_t events;
static unsigned copy_microseconds;
static uint64_t works_queued;

void sim_delay_copies(unsigned microseconds) {
    sim_lock();
    copy_microseconds = microseconds;
    sim_unlock();
}

/* ---- Queues ---- */

static void count_pending(cudaStream_t stream, const sim_work *work, uint64_t change) {
    if (work->to.block) work->to.block->pending += change;
    if (work->from.block) work->from.block->pending += change;
    if (!work->from.bytes) return;
    sim_state.pending_copies += change;
    sim_state.gpus[stream->gpu].pending_copies += change;
}

static void record_copy(sim_gpu *gpu) {
    gpu->last_copy = ++sim_state.copies;
    if (!gpu->first_copy) gpu->first_copy = gpu->last_copy;
    int busy = 0;
    for (int i = 0; i < SIM_MAX_GPUS; i++) busy += sim_state.gpus[i].pending_copies > 0;
    if (busy > sim_state.most_gpus_busy) sim_state.most_gpus_busy = busy;
}

void sim_queue(cudaStream_t stream, const sim_work *work) {
    sim_work *added = memcpy(sim_zeroed(sizeof *added), work, sizeof *added);
    *(stream->first ? &stream->last->next : &stream->first) = added;
    stream->last = added;
    added->number = ++works_queued;
    stream->queued++;
    count_pending(stream, work, 1);
    if (work->from.bytes) record_copy(&sim_state.gpus[stream->gpu]);
}

static void perform(const sim_work *work, unsigned microseconds) {
    if (work->function) work->function(work->argument);
    if (work->from.bytes && microseconds) usleep(microseconds);
    for (size_t row = 0; row < work->rows; row++) {
        char *to = work->to.bytes + row * work->to.pitch;
        if (work->from.bytes)
            memcpy(to, work->from.bytes + row * work->from.pitch, work->width);
        else
            memset(to, work->value, work->width);
    }
}

/* Gives up the lock meanwhile. */
static void finish_first(cudaStream_t stream, bool lost) {
    sim_work *work = stream->first;
    unsigned microseconds = copy_microseconds;
    stream->running = true;
    sim_unlock();
    if (!lost) perform(work, microseconds);
    sim_lock();
    stream->running = false;
    stream->first = work->next;
    stream->finished++;
    count_pending(stream, work, (uint64_t)-1);
    free(work->snapshot);
    free(work);
    sim_announce_change();
}

static void finish_until(cudaStream_t stream, uint64_t position, bool lost) {
    stream->waiters++;
    while (stream->first && stream->finished < position) {
        if (stream->running)
            sim_await_change();
        else
            finish_first(stream, lost);
    }
    stream->waiters--;
    sim_announce_change();
}

/* Work that is queued meanwhile is not waited for. The list may change during each wait. */
void sim_finish_work_of(int gpu) {
    uint64_t last = works_queued;
    for (cudaStream_t stream = streams; stream;) {
        if (stream->first && stream->first->number <= last &&
            (gpu == SIM_HOST || stream->gpu == gpu)) {
            finish_until(stream, stream->finished + 1, false);
            stream = streams;
        } else {
            stream = stream->next;
        }
    }
}

/* ---- Streams ---- */

static cudaStream_t add_stream(cudaStream_t handle) {
    cudaStream_t stream = sim_zeroed(sizeof *stream);
    stream->next = streams;
    stream->handle = handle ? handle : stream;
    stream->thread = pthread_self();
    stream->gpu = sim_current_gpu();
    return streams = stream;
}

static void remove_stream(cudaStream_t stream, bool work_is_lost) {
    finish_until(stream, stream->queued, work_is_lost);
    while (stream->waiters) sim_await_change();
    for (cudaEvent_t event = events; event; event = event->next)
        if (event->stream == stream) event->stream = NULL;
    cudaStream_t *link = &streams;
    while (*link != stream) link = &(*link)->next;
    *link = stream->next;
    free(stream);
}

static bool is_meant(cudaStream_t stream, cudaStream_t handle) {
    if (stream->handle != handle) return false;
    if (stream == handle) return true;
    if (stream->gpu != sim_current_gpu()) return false;
    return handle == cudaStreamLegacy || pthread_equal(stream->thread, pthread_self());
}

cudaError_t sim_find_stream(cudaStream_t *stream, int *gpu) {
    cudaStream_t handle = *stream, found = streams;
    if (!handle) return sim_misuse(cudaErrorNotPermitted, "uses the default stream");
    while (found && !is_meant(found, handle)) found = found->next;
    if (!found && handle != cudaStreamLegacy && handle != cudaStreamPerThread)
        return sim_misuse(cudaErrorInvalidResourceHandle, "not a stream");
    *stream = found ? found : add_stream(handle);
    *gpu = (*stream)->gpu;
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
    cudaError_t result = sim_begin_in_context("cudaStreamCreateWithFlags");
    if (result != cudaSuccess) return sim_end(result);
    if (flags != cudaStreamNonBlocking) sim_misuse(result, "blocks with the default stream");
    *stream = add_stream(NULL);
    sim_state.streams++;
    sim_state.streams_made++;
    return sim_end(cudaSuccess);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    int gpu;
    cudaError_t result = sim_begin_unsafe("cudaStreamSynchronize");
    cudaError_t found = sim_find_stream(&stream, &gpu);
    if (found != cudaSuccess) return sim_end(found);
    sim_state.spinning_waits += stream->first != NULL;
    finish_until(stream, stream->queued, result != cudaSuccess);
    return sim_end(result);
}

#if CUDART_VERSION >= 12080
cudaError_t cudaStreamGetDevice(cudaStream_t stream, int *gpu) {
    cudaError_t result = sim_begin_in_context("cudaStreamGetDevice");
    return sim_end(result == cudaSuccess ? sim_find_stream(&stream, gpu) : result);
}
#endif

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    int gpu;
    cudaError_t result = sim_begin_in_context("cudaStreamDestroy");
    cudaError_t found = sim_find_stream(&stream, &gpu);
    if (found != cudaSuccess) return sim_end(found);
    if (stream->handle != stream)
        return sim_end(sim_misuse(cudaErrorInvalidResourceHandle, "a built-in stream"));
    if (stream->first) sim_misuse(result, "the stream was not drained");
    remove_stream(stream, false);
    sim_state.streams--;
    return sim_end(result);
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void *argument) {
    int gpu;
    cudaError_t result = sim_begin_in_context("cudaLaunchHostFunc");
    if (result == cudaSuccess) result = sim_find_stream(&stream, &gpu);
    if (result == cudaSuccess)
        sim_queue(stream, &(sim_work){.function = function, .argument = argument});
    return sim_end(result);
}

/* ---- Events ---- */

/* The link that points to the event; NULL, as misuse, if it is none. */
static cudaEvent_t *find_event(cudaEvent_t event) {
    cudaEvent_t *link = &events;
    while (*link && *link != event) link = &(*link)->next;
    if (!*link) sim_misuse(cudaErrorInvalidResourceHandle, "not an event");
    return *link ? link : NULL;
}

static void remove_event(cudaEvent_t *link) {
    cudaEvent_t event = *link;
    *link = event->next;
    free(event);
    sim_state.events--;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    cudaError_t result = sim_begin_in_context("cudaEventCreateWithFlags");
    if (result != cudaSuccess) return sim_end(result);
    if (!(flags & cudaEventDisableTiming)) sim_misuse(result, "an event with timing is slow");
    *event = sim_zeroed(sizeof **event);
    **event = (struct CUevent_st){
        .next = events, .gpu = sim_current_gpu(), .blocks = flags & cudaEventBlockingSync};
    events = *event;
    sim_state.events++;
    return sim_end(cudaSuccess);
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    int gpu = SIM_HOST;
    cudaError_t result = sim_begin_in_context("cudaEventRecord");
    if (result == cudaSuccess) result = sim_find_stream(&stream, &gpu);
    if (result != cudaSuccess) return sim_end(result);
    if (!find_event(event)) return sim_end(cudaErrorInvalidResourceHandle);
    if (event->gpu != gpu)
        return sim_end(sim_misuse(cudaErrorInvalidResourceHandle, "the event of another device"));
    event->stream = stream;
    event->position = stream->queued;
    return sim_end(cudaSuccess);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    cudaError_t result = sim_begin_unsafe("cudaEventSynchronize");
    if (!find_event(event)) return sim_end(cudaErrorInvalidResourceHandle);
    sim_state.spinning_waits +=
        !event->blocks && event->stream && event->stream->finished < event->position;
    if (event->stream) finish_until(event->stream, event->position, result != cudaSuccess);
    return sim_end(result);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    cudaError_t result = sim_begin_in_context("cudaEventDestroy");
    cudaEvent_t *link = find_event(event);
    if (!link) return sim_end(cudaErrorInvalidResourceHandle);
    remove_event(link);
    return sim_end(result);
}

void sim_forget_streams(void) {
    while (events) remove_event(&events);
    while (streams) remove_stream(streams, true);
    copy_microseconds = 0;
}
