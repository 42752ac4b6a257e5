/* The simulated machine: its GPUs and contexts, the record of calls, and failures on demand. */
#include "simulated/machine.h"

#include <cuda.h>

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

sim_record sim_state;
sim_quirks sim_machine;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static int gpu_count;
static bool was_reset;

static cudaError_t (*failure_of)(const char *name);
static const char *failing_name;
static cudaError_t failing_code;

static _Thread_local int current_gpu;
static _Thread_local cudaError_t last_error;
static _Thread_local const char *running_call;

void sim_lock(void) {
    pthread_mutex_lock(&lock);
}

void sim_unlock(void) {
    pthread_mutex_unlock(&lock);
}

void sim_await_change(void) {
    pthread_cond_wait(&changed, &lock);
}

void sim_announce_change(void) {
    pthread_cond_broadcast(&changed);
}

int sim_current_gpu(void) {
    return current_gpu;
}

void *sim_zeroed(size_t nbytes) {
    void *made = calloc(1, nbytes);
    if (!made) abort();
    return made;
}

/* ---- The frame of every call ---- */

cudaError_t sim_begin(const char *name) {
    running_call = name;
    sim_lock();
    sim_state.calls++;
    if (gpu_count == 0 || sim_machine.old_driver) return cudaErrorInsufficientDriver;
    return failure_of ? failure_of(name) : cudaSuccess;
}

static cudaError_t make_context(int gpu) {
    if (gpu == 0 && sim_machine.refusal_of_gpu_0) return sim_machine.refusal_of_gpu_0;
    sim_state.gpus[gpu].has_context = true;
    return cudaSuccess;
}

cudaError_t sim_begin_in_context(const char *name) {
    cudaError_t result = sim_begin(name);
    cudaError_t made = gpu_count > 0 ? make_context(current_gpu) : cudaSuccess;
    return result != cudaSuccess ? result : made;
}

cudaError_t sim_end(cudaError_t result) {
    sim_unlock();
    running_call = NULL;
    if (result != cudaSuccess) last_error = result;
    return result;
}

cudaError_t sim_misuse(cudaError_t result, const char *what) {
    if (sim_state.misuses++ == 0)
        snprintf(sim_state.first_misuse, sizeof sim_state.first_misuse, "%s: %s", running_call,
                 what);
    return result;
}

/* ---- The tests' side ---- */

void sim_reset(int gpus, uint64_t bytes_each) {
    sim_lock();
    sim_forget_streams();
    sim_forget_blocks();
    sim_forget_capture();
    sim_machine = (sim_quirks){0};
    memset(&sim_state, 0, sizeof sim_state);
    failure_of = NULL;
    for (gpu_count = 0; gpu_count < gpus; gpu_count++)
        sim_state.gpus[gpu_count].total_bytes = bytes_each;
    current_gpu = 0;
    last_error = cudaSuccess;
    was_reset = true;
    sim_unlock();
}

void sim_set_quirks(sim_quirks quirks) {
    sim_lock();
    sim_machine = quirks;
    sim_unlock();
}

sim_record sim_look(void) {
    sim_lock();
    sim_record record = sim_state;
    sim_unlock();
    return record;
}

bool sim_is_clean(void) {
    sim_record record = sim_look();
    bool leaks = record.blocks || record.streams || record.events || record.pending_copies;
    if (record.misuses) fprintf(stderr, "simulated CUDA: misuse in %s\n", record.first_misuse);
    if (leaks)
        fprintf(stderr, "simulated CUDA: %d blocks, %d streams, %d events and %d copies are left\n",
                record.blocks, record.streams, record.events, (int)record.pending_copies);
    return !leaks && !record.misuses;
}

void sim_fail_by(cudaError_t (*verdict)(const char *name)) {
    sim_lock();
    failure_of = verdict;
    sim_unlock();
}

static cudaError_t fail_by_name(const char *name) {
    return !failing_name || strcmp(name, failing_name) == 0 ? failing_code : cudaSuccess;
}

void sim_fail(const char *name, cudaError_t code) {
    failing_name = name;
    failing_code = code;
    sim_fail_by(fail_by_name);
}

bool sim_is_inside(void) {
    return running_call != NULL;
}

__attribute__((constructor)) static void read_environment(void) {
    char *sizes = getenv("MAPLOC_SIMULATED_GPUS");
    while (sizes && *sizes && gpu_count < SIM_MAX_GPUS) {
        sim_state.gpus[gpu_count++].total_bytes = (uint64_t)strtoull(sizes, &sizes, 10) << 20;
        sizes = *sizes == ',' ? sizes + 1 : NULL;
    }
}

__attribute__((destructor)) static void judge_program(void) {
    if (!was_reset && !sim_is_clean()) _exit(SIM_EXIT_UNCLEAN);
}

/* ---- Devices ---- */

static cudaError_t begin_on(const char *name, int device) {
    cudaError_t result = sim_begin(name);
    if (result != cudaSuccess || (device >= 0 && device < gpu_count)) return result;
    return sim_misuse(cudaErrorInvalidDevice, "no such device");
}

/* Like the real one, it leaves the count unwritten when it fails. */
cudaError_t cudaGetDeviceCount(int *count) {
    cudaError_t result = sim_begin("cudaGetDeviceCount");
    if (result == cudaSuccess) *count = gpu_count;
    return sim_end(result);
}

cudaError_t cudaGetDevice(int *device) {
    cudaError_t result = sim_begin("cudaGetDevice");
    if (result == cudaSuccess) *device = current_gpu;
    return sim_end(result);
}

cudaError_t cudaSetDevice(int device) {
    cudaError_t result = begin_on("cudaSetDevice", device);
    if (result == cudaSuccess && !sim_machine.lazy_contexts) result = make_context(device);
    if (result == cudaSuccess) current_gpu = device;
    return sim_end(result);
}

/* It works without a driver, and then gives 0. */
cudaError_t cudaDriverGetVersion(int *version) {
    cudaError_t result = sim_begin("cudaDriverGetVersion");
    *version = sim_machine.old_driver ? sim_machine.old_driver : gpu_count ? CUDART_VERSION : 0;
    return sim_end(gpu_count == 0 || sim_machine.old_driver ? cudaSuccess : result);
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device) {
    cudaError_t result = begin_on("cudaDeviceGetAttribute", device);
    if (attribute != cudaDevAttrIntegrated)
        result = sim_misuse(cudaErrorInvalidValue, "not simulated");
    if (result == cudaSuccess) *value = sim_machine.integrated;
    return sim_end(result);
}

#if CUDART_VERSION >= 12050
/* The driver's handle of a GPU need not be its index. */
static CUresult get_device(CUdevice *device, int index) {
    *device = ~index;
    return CUDA_SUCCESS;
}

static CUresult get_context_state(CUdevice device, unsigned *flags, int *active) {
    *flags = 0;
    *active = sim_look().gpus[~device].has_context;
    return CUDA_SUCCESS;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **function, unsigned version,
                                             unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *found) {
    cudaError_t result = sim_begin_in_context("cudaGetDriverEntryPointByVersion");
    if (result != cudaSuccess) return sim_end(result);
    void (*entry)(void) = NULL;
    if (strcmp(symbol, "cuDeviceGet") == 0) entry = (void (*)(void))get_device;
    if (strcmp(symbol, "cuDevicePrimaryCtxGetState") == 0)
        entry = (void (*)(void))get_context_state;
    memcpy(function, &entry, sizeof entry);
    if (found) *found = entry ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
    return sim_end(cudaSuccess);
}
#endif

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
    cudaError_t result = begin_on("cudaGetDeviceProperties", device);
    if (result != cudaSuccess) return sim_end(result);
    *properties = (struct cudaDeviceProp){.name = "Simulated GPU",
                                          .totalGlobalMem = sim_state.gpus[device].total_bytes};
    return sim_end(cudaSuccess);
}

static cudaError_t refuse(const char *name, const char *why) {
    sim_begin_in_context(name);
    return sim_end(sim_misuse(cudaErrorNotPermitted, why));
}

cudaError_t cudaDeviceSynchronize(void) {
    return refuse("cudaDeviceSynchronize", "waits for all of the program's work");
}

cudaError_t cudaDeviceReset(void) {
    return refuse("cudaDeviceReset", "destroys the program's memory");
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t count, enum cudaMemcpyKind kind) {
    return refuse("cudaMemcpy", "uses the default stream");
}

/* ---- Errors ---- */

cudaError_t cudaGetLastError(void) {
    cudaError_t result = last_error;
    last_error = cudaSuccess;
    return result;
}

const char *cudaGetErrorName(cudaError_t error) {
    switch (error) {
    case cudaSuccess: return "cudaSuccess";
    case cudaErrorMemoryAllocation: return "cudaErrorMemoryAllocation";
    case cudaErrorIllegalAddress: return "cudaErrorIllegalAddress";
    case cudaErrorInvalidValue: return "cudaErrorInvalidValue";
    default: return "cudaErrorUnknown";
    }
}

const char *cudaGetErrorString(cudaError_t error) {
    return error == cudaSuccess ? "no error" : "a simulated fault";
}
