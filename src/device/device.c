#include "device/device.h"

#include "base/device_name.h"
#include "base/error.h"
#include "base/os/address.h"

const ml_backend *ml_backend_of(maploc_device device) {
    return ml_is_gpu(device) ? &ml_gpu_backend : &ml_cpu_backend;
}

ml_granularities ml_device_granularities(void) {
    return (ml_granularities){ml_cpu_backend.granularity, ml_gpu_backend.granularity};
}

maploc_status ml_device_resolve(maploc_device *device, maploc_error *error) {
    ML_TRY(ml_device_normalize(device, error));
    const ml_backend *backend = ml_backend_of(*device);
    maploc_error reason;
    ml_error_clear(&reason);
    int count = backend->count(&reason);
    if (count > 0 && device->index == MAPLOC_CURRENT_GPU) device->index = backend->current();
    if (device->index >= 0 && device->index < count) return MAPLOC_OK;

    ml_error_set(error, MAPLOC_ERROR_NO_DEVICE,
                 "%s is not present: ", maploc_device_name(*device).text);
    if (count == 0)
        ml_error_append(error, "%s; use cpu", reason.message);
    else if (count == 1)
        ml_error_append(error, "use cuda:0 or cpu");
    else
        ml_error_append(error, "use cuda:0 to cuda:%d, or cpu", count - 1);
    error->device = *device;
    error->system_error = reason.system_error;
    return MAPLOC_ERROR_NO_DEVICE;
}

struct visit {
    maploc_device device;
    ml_device_job job;
    void *context;
    maploc_error *error;
    maploc_status status;
};

static void enter_and_run(void *argument) {
    struct visit *visit = argument;
    visit->status = ml_backend_of(visit->device)->enter(visit->device.index, visit->error);
    if (visit->status == MAPLOC_OK) visit->status = visit->job(visit->context, visit->error);
}

maploc_status ml_on_device(ml_pool *pool, maploc_device device, ml_device_job job, void *context,
                           maploc_error *error) {
    if (!ml_backend_of(device)->enter) return job(context, error);
    struct visit visit = {device, job, context, error, MAPLOC_OK};
    ml_pool_call call = {.run = enter_and_run, .argument = &visit};
    ML_TRY(ml_pool_start(pool, &call, error));
    ml_pool_wait(pool, &call);
    return visit.status;
}

/* If no thread can be started, the job runs on this one. That may create a context on the caller's
 * current GPU, which is a smaller harm than a leak. */
void ml_on_device_always(ml_pool *pool, maploc_device device, ml_device_job job, void *context) {
    maploc_error ignored;
    for (int attempt = 0; attempt < 2; attempt++)
        if (ml_on_device(pool, device, job, context, &ignored) == MAPLOC_OK) return;
    job(context, &ignored);
}

bool ml_device_refused(const maploc_error *error) {
    return ml_is_gpu(error->device) &&
           (error->code == MAPLOC_ERROR_OUT_OF_MEMORY || error->code == MAPLOC_ERROR_NO_DEVICE);
}

struct memory_query {
    const ml_backend *backend;
    uint64_t *free_bytes, *total_bytes;
};

static maploc_status ask_memory(void *context, maploc_error *error) {
    const struct memory_query *query = context;
    return query->backend->memory(query->free_bytes, query->total_bytes, error);
}

maploc_status ml_device_memory(ml_pool *pool, maploc_device device, uint64_t *free_bytes,
                               uint64_t *total_bytes, maploc_error *error) {
    struct memory_query query = {ml_backend_of(device), free_bytes, total_bytes};
    return ml_on_device(pool, device, ask_memory, &query, error);
}

struct pointer_query {
    const void *pointer;
    maploc_device *device;
};

static maploc_status ask_pointer(void *context, maploc_error *error) {
    const struct pointer_query *query = context;
    return ml_gpu_backend.copier->locate(query->pointer, query->device, error);
}

maploc_status ml_device_of_pointer(ml_pool *pool, const void *pointer, maploc_device in_use,
                                   maploc_device *device, maploc_error *error) {
    struct pointer_query query = {pointer, device};
    *device = maploc_cpu();
    if (ml_is_gpu(in_use)) return ml_on_device(pool, in_use, ask_pointer, &query, error);
    maploc_error reason;
    int count = ml_gpu_backend.count(&reason);
    if (count == 0) return MAPLOC_OK;
    in_use = ml_gpu(MAPLOC_CURRENT_GPU);
    ML_TRY(ml_device_resolve(&in_use, error));
    maploc_status status = ml_on_device(pool, in_use, ask_pointer, &query, error);
    if (status == MAPLOC_OK || !ml_device_refused(error)) return status;
    if (ml_os_can_read(pointer)) status = MAPLOC_OK;
    for (int gpu = 0; gpu < count && status != MAPLOC_OK && ml_device_refused(error); gpu++)
        if (gpu != in_use.index)
            status = ml_on_device(pool, ml_gpu(gpu), ask_pointer, &query, error);
    if (status == MAPLOC_OK) ml_error_clear(error);
    return status;
}
