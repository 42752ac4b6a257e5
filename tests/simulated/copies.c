/* Checks copies and fills, and queues them. */
#include "simulated/machine.h"

#include <string.h>

typedef struct request {
    void *to;
    const void *from;
    size_t to_pitch, from_pitch, width, rows;
    enum cudaMemcpyKind kind;
    bool peer;
    int to_gpu, from_gpu; /* of a peer copy */
} request;

#define REQUIRE(condition, what)                                                                   \
    do {                                                                                           \
        if (!(condition)) return sim_misuse(cudaErrorInvalidValue, what);                          \
    } while (0)

static int gpu_of(const sim_side *side) {
    return side->block ? side->block->gpu : SIM_HOST;
}

static cudaError_t find_side(const void *address, size_t pitch, const sim_work *work,
                             sim_side *side) {
    *side = (sim_side){sim_block_at(address), (char *)address, pitch};
    REQUIRE(address, "a null pointer");
    REQUIRE(work->width > 0 && work->rows > 0, "no bytes");
    REQUIRE(work->width <= pitch, "the width is past the pitch");
    if (!side->block) return cudaSuccess;
    size_t offset = (size_t)(side->bytes - side->block->address);
    REQUIRE((work->rows - 1) * pitch + work->width <= side->block->nbytes - offset,
            "runs past the end of an allocation");
    side->bytes = side->block->bytes + offset;
    return cudaSuccess;
}

static bool is_pinned_elsewhere(const sim_block *block, int gpu) {
    return block && block->gpu == SIM_HOST && !block->portable && block->pinned_by != gpu;
}

static cudaError_t check_devices(const request *asked, const sim_work *work, int stream_gpu) {
    int to = gpu_of(&work->to), from = gpu_of(&work->from);
    enum cudaMemcpyKind kind = from == SIM_HOST ? cudaMemcpyHostToDevice
                               : to == SIM_HOST ? cudaMemcpyDeviceToHost
                                                : cudaMemcpyDeviceToDevice;
    REQUIRE(to == stream_gpu || from == stream_gpu, "neither side is on the stream's device");
    REQUIRE(asked->kind == kind || asked->kind == cudaMemcpyDefault, "the wrong direction");
    if (asked->peer)
        REQUIRE(to == asked->to_gpu && from == asked->from_gpu, "not on the devices named");
    else
        REQUIRE(kind != cudaMemcpyDeviceToDevice || to == from, "needs a peer copy");
    REQUIRE(!is_pinned_elsewhere(work->to.block, stream_gpu) &&
                !is_pinned_elsewhere(work->from.block, stream_gpu),
            "page-locked for another device only");
    return cudaSuccess;
}

/* The driver has staged a pageable source by the time that the call returns. */
static void take_snapshot(sim_work *work) {
    work->snapshot = sim_zeroed(work->rows * work->width);
    for (size_t row = 0; row < work->rows; row++)
        memcpy(work->snapshot + row * work->width, work->from.bytes + row * work->from.pitch,
               work->width);
    work->from = (sim_side){NULL, work->snapshot, work->width};
}

static cudaError_t queue_copy(const request *asked, cudaStream_t stream) {
    int gpu = SIM_HOST;
    sim_work work = {.width = asked->width, .rows = asked->rows};
    cudaError_t result = sim_find_stream(&stream, &gpu);
    if (result == cudaSuccess) result = find_side(asked->to, asked->to_pitch, &work, &work.to);
    if (result == cudaSuccess)
        result = find_side(asked->from, asked->from_pitch, &work, &work.from);
    if (result == cudaSuccess) result = check_devices(asked, &work, gpu);
    if (result != cudaSuccess) return result;
    sim_state.copied_rows += work.rows;
    sim_state.pageable_copies += !work.from.block || !work.to.block;
    if (!work.from.block) take_snapshot(&work);
    sim_queue(stream, &work);
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
    request asked = {to, from, count, count, count, 1, .kind = kind};
    cudaError_t result = sim_begin_in_context("cudaMemcpyAsync");
    return sim_end(result == cudaSuccess ? queue_copy(&asked, stream) : result);
}

cudaError_t cudaMemcpy2DAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch,
                              size_t width, size_t height, enum cudaMemcpyKind kind,
                              cudaStream_t stream) {
    request asked = {to, from, to_pitch, from_pitch, width, height, .kind = kind};
    cudaError_t result = sim_begin_in_context("cudaMemcpy2DAsync");
    if (to_pitch > INT32_MAX || from_pitch > INT32_MAX)
        result = sim_misuse(cudaErrorInvalidPitchValue, "a pitch past the device's limit");
    return sim_end(result == cudaSuccess ? queue_copy(&asked, stream) : result);
}

cudaError_t cudaMemcpyPeerAsync(void *to, int to_gpu, const void *from, int from_gpu, size_t count,
                                cudaStream_t stream) {
    request asked = {to, from, count, count, count, 1, cudaMemcpyDefault, true, to_gpu, from_gpu};
    cudaError_t result = sim_begin_in_context("cudaMemcpyPeerAsync");
    return sim_end(result == cudaSuccess ? queue_copy(&asked, stream) : result);
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t count, cudaStream_t stream) {
    int gpu = SIM_HOST;
    sim_work work = {.width = count, .rows = 1, .value = value};
    cudaError_t result = sim_begin_in_context("cudaMemsetAsync");
    if (result == cudaSuccess) result = sim_find_stream(&stream, &gpu);
    if (result == cudaSuccess) result = find_side(to, count, &work, &work.to);
    if (result == cudaSuccess && gpu_of(&work.to) != gpu)
        result = sim_misuse(cudaErrorInvalidValue, "not on the stream's device");
    if (result == cudaSuccess) sim_queue(stream, &work);
    return sim_end(result);
}
