/* The CUDA back end, on the CUDA Runtime (11.0 and later). The only file that includes its headers.
 *
 * Most runtime calls create a context on the calling thread's device, which costs hundreds of
 * megabytes there. count, current and describe do not; the rest run on threads that have entered
 * their GPU. */
#include "base/checked.h"
#include "base/error.h"
#include "device/cuda_granularity.h"
#include "device/device.h"

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <stdio.h>
#include <string.h>

/* cudaDevAttrMaxPitch is an int, and this is its value on the GPUs that CUDA 11 supports. */
#define MAX_PITCH ((size_t)INT32_MAX)

/* The runtime also keeps each failure for the thread's next cudaGetLastError, where the caller
 * would take it for one of its own. */
static bool failed(cudaError_t result) {
    if (result != cudaSuccess) (void)cudaGetLastError();
    return result != cudaSuccess;
}

static int current(void) {
    int index = -1;
    return failed(cudaGetDevice(&index)) ? -1 : index;
}

/* Ends the error that was just set with the runtime's own words. */
static maploc_status blame(int index, cudaError_t result, maploc_error *error) {
    ml_error_append(error, " (%s: %s)", cudaGetErrorName(result), cudaGetErrorString(result));
    error->system_error = (int)result;
    error->device = (maploc_device){MAPLOC_DEVICE_CUDA, index};
    return error->code;
}

/* Any call may be the one that makes the context, since under CUDA 11 cudaSetDevice does not. */
static maploc_status check_on(int index, cudaError_t result, const char *what,
                              maploc_error *error) {
    if (!failed(result)) return MAPLOC_OK;
    if (result == cudaErrorDevicesUnavailable)
        ml_error_set(error, MAPLOC_ERROR_NO_DEVICE,
                     "cuda:%d is unavailable: another process holds it exclusively, or its compute "
                     "mode forbids its use",
                     index);
    else if (result == cudaErrorMemoryAllocation)
        ml_error_set(error, MAPLOC_ERROR_OUT_OF_MEMORY, "cuda:%d is too full to %s", index, what);
    else
        ml_error_set(error, MAPLOC_ERROR_DEVICE, "cuda:%d failed to %s", index, what);
    return blame(index, result, error);
}

/* The same for the GPU that this thread has entered. */
static maploc_status check(cudaError_t result, const char *what, maploc_error *error) {
    return result == cudaSuccess ? MAPLOC_OK : check_on(current(), result, what, error);
}

/* A GPU that is broken refuses memory too; only one that is full is worth a fallback. */
static bool is_full(cudaError_t result) {
    return failed(result) && result == cudaErrorMemoryAllocation;
}

/* ---- Devices ---- */

/* The runtime gives one code for a driver that is missing and for one that is too old. */
static void explain_driver(maploc_error *reason) {
    int driver = 0;
    if (failed(cudaDriverGetVersion(&driver)) || driver == 0)
        ml_error_set(reason, MAPLOC_ERROR_NO_DEVICE, "there is no NVIDIA driver");
    else
        ml_error_set(reason, MAPLOC_ERROR_NO_DEVICE,
                     "the NVIDIA driver is too old: it supports CUDA %d.%d, and this libmaploc was "
                     "built with CUDA %d.%d; update the driver, or build with an older toolkit",
                     driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000,
                     CUDART_VERSION % 1000 / 10);
}

static int count(maploc_error *reason) {
    int gpus = 0;
    cudaError_t result = cudaGetDeviceCount(&gpus);
    if (!failed(result) && gpus > 0) return gpus;
    if (result == cudaErrorInsufficientDriver)
        explain_driver(reason);
    else if (result == cudaSuccess || result == cudaErrorNoDevice)
        ml_error_set(reason, MAPLOC_ERROR_NO_DEVICE,
                     "the NVIDIA driver shows no GPU; CUDA_VISIBLE_DEVICES may hide them");
    else
        ml_error_set(reason, MAPLOC_ERROR_NO_DEVICE, "CUDA cannot start (%s: %s)",
                     cudaGetErrorName(result), cudaGetErrorString(result));
    return 0;
}

static maploc_status describe(int index, char *text, size_t capacity, maploc_error *error) {
    struct cudaDeviceProp properties;
    ML_TRY(check_on(index, cudaGetDeviceProperties(&properties, index), "give its name", error));
    (void)snprintf(text, capacity, "%s", properties.name);
    return MAPLOC_OK;
}

/* While any thread captures a graph in global mode, as PyTorch does, a thread that allocates, frees
 * or waits fails and spoils the capture, unless its own mode is relaxed. */
static maploc_status exchange_capture_mode(enum cudaStreamCaptureMode *mode, maploc_error *error) {
    return check(cudaThreadExchangeStreamCaptureMode(mode), "make a context", error);
}

static maploc_status enter(int index, maploc_error *error) {
    ML_TRY(check_on(index, cudaSetDevice(index), "make a context", error));
    return exchange_capture_mode(&(enum cudaStreamCaptureMode){cudaStreamCaptureModeRelaxed},
                                 error);
}

/* Only the driver can tell. The runtime hands out its functions, so that it need not be linked. */
static bool has_context(int index) {
#if CUDART_VERSION >= 12050
    const char *const names[] = {"cuDeviceGet", "cuDevicePrimaryCtxGetState"};
    void *found[2] = {NULL, NULL};
    for (size_t i = 0; i < 2; i++) {
        cudaError_t result =
            cudaGetDriverEntryPointByVersion(names[i], &found[i], 12000, cudaEnableDefault, NULL);
        if (failed(result) || !found[i]) return false;
    }
    CUresult (*get_device)(CUdevice *, int);
    CUresult (*get_state)(CUdevice, unsigned *, int *);
    memcpy(&get_device, &found[0], sizeof get_device);
    memcpy(&get_state, &found[1], sizeof get_state);
    CUdevice device;
    unsigned flags;
    int active;
    return get_device(&device, index) == CUDA_SUCCESS &&
           get_state(device, &flags, &active) == CUDA_SUCCESS && active;
#else
    (void)index;
    return false;
#endif
}

/* ---- Memory ---- */

static maploc_status memory(uint64_t *free_bytes, uint64_t *total_bytes, maploc_error *error) {
    size_t available = 0, total = 0;
    ML_TRY(check(cudaMemGetInfo(&available, &total), "tell its free memory", error));
    *free_bytes = available;
    *total_bytes = total;
    int integrated = 0, index = -1;
    ML_TRY(check(cudaGetDevice(&index), "tell its free memory", error));
    ML_TRY(check(cudaDeviceGetAttribute(&integrated, cudaDevAttrIntegrated, index), "tell its kind",
                 error));
    if (!integrated) return MAPLOC_OK;
    /* Its memory is the host's, and the runtime counts the page cache as used. */
    uint64_t host_free, host_total;
    ML_TRY(ml_cpu_backend.memory(&host_free, &host_total, error));
    *free_bytes = ml_max(available, ml_min(host_free, total));
    return MAPLOC_OK;
}

static maploc_status check_allocation(cudaError_t result, size_t nbytes, maploc_error *error) {
    if (!is_full(result)) return check(result, "allocate memory", error);
    int index = current();
    ml_error_set(error, MAPLOC_ERROR_OUT_OF_MEMORY, "cuda:%d cannot give %zu more bytes", index,
                 nbytes);
    return blame(index, result, error);
}

static maploc_status allocate(size_t nbytes, void **data, maploc_error *error) {
    return check_allocation(cudaMalloc(data, nbytes), nbytes, error);
}

static void release(void *data, size_t nbytes) {
    (void)nbytes;
    (void)failed(cudaFree(data));
}

/* Portable, so that every GPU takes it as page-locked. */
static maploc_status pin(size_t nbytes, void **data, maploc_error *error) {
    cudaError_t result = cudaHostAlloc(data, nbytes, cudaHostAllocPortable);
    if (!is_full(result)) return check(result, "page-lock host memory", error);
    ml_error_set(error, MAPLOC_ERROR_OUT_OF_MEMORY, "cannot page-lock %zu bytes of host memory",
                 nbytes);
    return blame(current(), result, error);
}

static void unpin(void *data) {
    (void)failed(cudaFreeHost(data));
}

static maploc_status locate(const void *pointer, maploc_device *device, maploc_error *error) {
    struct cudaPointerAttributes attributes;
    ML_TRY(check(cudaPointerGetAttributes(&attributes, pointer), "locate a pointer", error));
    bool on_gpu =
        attributes.type == cudaMemoryTypeDevice || attributes.type == cudaMemoryTypeManaged;
    *device = on_gpu ? (maploc_device){MAPLOC_DEVICE_CUDA, attributes.device}
                     : (maploc_device){MAPLOC_DEVICE_CPU, 0};
    return MAPLOC_OK;
}

/* ---- Streams and events ---- */

/* Non-blocking, so that it neither waits for the caller's default stream nor holds it up. */
static maploc_status stream_new(ml_stream **stream, maploc_error *error) {
    cudaStream_t made = NULL;
    ML_TRY(check(cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking), "make a stream", error));
    *stream = (ml_stream *)made;
    return MAPLOC_OK;
}

static maploc_status stream_drain(ml_stream *stream, maploc_error *error) {
    return check(cudaStreamSynchronize((cudaStream_t)stream), "finish a stream's work", error);
}

static void stream_free(ml_stream *stream) {
    (void)failed(cudaStreamDestroy((cudaStream_t)stream));
}

static bool stream_is_per_thread(const ml_stream *stream) {
    return (const void *)stream == (const void *)cudaStreamPerThread;
}

/* Blocking, so that a thread which waits for the event sleeps instead of spinning. */
static maploc_status event_new(ml_event **event, maploc_error *error) {
    cudaEvent_t made = NULL;
    ML_TRY(check(cudaEventCreateWithFlags(&made, cudaEventDisableTiming | cudaEventBlockingSync),
                 "make an event", error));
    *event = (ml_event *)made;
    return MAPLOC_OK;
}

static maploc_status event_record(ml_event *event, ml_stream *stream, maploc_error *error) {
    return check(cudaEventRecord((cudaEvent_t)event, (cudaStream_t)stream), "record an event",
                 error);
}

static maploc_status event_wait(ml_event *event, maploc_error *error) {
    return check(cudaEventSynchronize((cudaEvent_t)event), "finish a copy", error);
}

static void event_free(ml_event *event) {
    (void)failed(cudaEventDestroy((cudaEvent_t)event));
}

/* ---- The application's streams ---- */

/* An event can only be recorded on a stream of its own GPU. */
static bool is_on_current_gpu(cudaStream_t stream) {
    if (stream == cudaStreamLegacy || stream == cudaStreamPerThread) return true;
#if CUDART_VERSION >= 12080
    int index;
    return !failed(cudaStreamGetDevice(stream, &index)) && index == current();
#else
    return false;
#endif
}

static maploc_status stream_await(ml_stream *stream, maploc_error *error) {
    if (!is_on_current_gpu((cudaStream_t)stream)) return stream_drain(stream, error);
    ml_event *event;
    ML_TRY(event_new(&event, error));
    maploc_status status = event_record(event, stream, error);
    if (status == MAPLOC_OK) status = event_wait(event, error);
    event_free(event);
    return status;
}

static maploc_status stream_await_as_caller(ml_stream *stream, int index, maploc_error *error) {
    int before;
    ML_TRY(check(cudaGetDevice(&before), "tell which GPU is current", error));
    bool switches = index != MAPLOC_CURRENT_GPU && index != before;
    enum cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    ML_TRY(exchange_capture_mode(&mode, error));
    maploc_status status =
        switches ? check_on(index, cudaSetDevice(index), "make a context", error) : MAPLOC_OK;
    if (status == MAPLOC_OK) status = stream_await(stream, error);
    maploc_status back =
        switches ? check_on(before, cudaSetDevice(before), "become current again", error)
                 : MAPLOC_OK;
    ML_TRY(exchange_capture_mode(&mode, error));
    return back != MAPLOC_OK ? back : status;
}

/* ---- Copies ---- */

static enum cudaMemcpyKind direction(const ml_copy *copy) {
    if (copy->from_device.type != MAPLOC_DEVICE_CUDA) return cudaMemcpyHostToDevice;
    return copy->to_device.type == MAPLOC_DEVICE_CUDA ? cudaMemcpyDeviceToDevice
                                                      : cudaMemcpyDeviceToHost;
}

/* A peer copy needs no peer access: without it the driver goes through the host. */
static cudaError_t copy_row(const ml_copy *copy, size_t row, cudaStream_t stream) {
    void *to = (char *)copy->to + row * copy->to_pitch;
    const void *from = (const char *)copy->from + row * copy->from_pitch;
    int to_gpu = copy->to_device.index, from_gpu = copy->from_device.index;
    if (direction(copy) == cudaMemcpyDeviceToDevice && to_gpu != from_gpu)
        return cudaMemcpyPeerAsync(to, to_gpu, from, from_gpu, copy->width, stream);
    return cudaMemcpyAsync(to, from, copy->width, direction(copy), stream);
}

static bool fits_2d(size_t pitch, size_t width) {
    return width <= pitch && pitch <= MAX_PITCH;
}

static maploc_status start_copy(const ml_copy *copy, ml_stream *stream, maploc_error *error) {
    cudaError_t result = cudaSuccess;
    if (copy->rows > 1 && fits_2d(copy->to_pitch, copy->width) &&
        fits_2d(copy->from_pitch, copy->width))
        result = cudaMemcpy2DAsync(copy->to, copy->to_pitch, copy->from, copy->from_pitch,
                                   copy->width, copy->rows, direction(copy), (cudaStream_t)stream);
    else
        for (size_t row = 0; row < copy->rows && result == cudaSuccess; row++)
            result = copy_row(copy, row, (cudaStream_t)stream);
    return check(result, "start a copy", error);
}

static const ml_copier copier = {
    .pin = pin,
    .unpin = unpin,
    .stream_new = stream_new,
    .stream_drain = stream_drain,
    .stream_free = stream_free,
    .event_new = event_new,
    .event_record = event_record,
    .event_wait = event_wait,
    .event_free = event_free,
    .copy = start_copy,
    .locate = locate,
    .has_context = has_context,
    .stream_await = stream_await,
    .stream_is_per_thread = stream_is_per_thread,
    .stream_await_as_caller = stream_await_as_caller,
};

const ml_backend ml_gpu_backend = {
    .granularity = ML_CUDA_GRANULARITY,
    .count = count,
    .current = current,
    .describe = describe,
    .enter = enter,
    .memory = memory,
    .allocate = allocate,
    .release = release,
    .copier = &copier,
};
