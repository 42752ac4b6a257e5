/* Questions about the library and the devices that are here. */
#include "base/cgroup.h"
#include "base/checked.h"
#include "base/error.h"
#include "device/device.h"

#define DIGITS(number) #number
#define VERSION(major, minor, patch) DIGITS(major) "." DIGITS(minor) "." DIGITS(patch)

const char *maploc_version(void) {
    return VERSION(MAPLOC_VERSION_MAJOR, MAPLOC_VERSION_MINOR, MAPLOC_VERSION_PATCH);
}

int maploc_cuda_device_count(void) {
    maploc_error reason;
    return ml_gpu_backend.count(&reason);
}

int maploc_cuda_current_device(void) {
    return maploc_cuda_device_count() > 0 ? ml_gpu_backend.current() : -1;
}

static maploc_status resolve_real(maploc_device *device, maploc_error *error) {
    if (device->type == MAPLOC_DEVICE_META)
        return ml_fail(error, MAPLOC_ERROR_ARGUMENT,
                       "meta has no hardware; ask about cpu or a GPU");
    return ml_device_resolve(device, error);
}

maploc_status maploc_device_describe(maploc_device device, char *text, size_t capacity,
                                     maploc_error *error) {
    maploc_error spare;
    error = ml_error_begin(error, &spare);
    if (!text || capacity == 0)
        return ml_fail(error, MAPLOC_ERROR_ARGUMENT, "the text is NULL, or its capacity is 0");
    ML_TRY(resolve_real(&device, error));
    return ml_backend_of(device)->describe(device.index, text, capacity, error);
}

maploc_status maploc_device_memory(maploc_device device, uint64_t *free_bytes,
                                   uint64_t *total_bytes, maploc_error *error) {
    maploc_error spare;
    error = ml_error_begin(error, &spare);
    uint64_t available, total;
    ML_TRY(resolve_real(&device, error));
    ML_TRY(ml_device_memory(NULL, device, &available, &total, error));
    if (device.type == MAPLOC_DEVICE_CPU) { /* a container may have less than its machine */
        available = ml_min(available, ml_own_cgroup_free_bytes());
        total = ml_min(total, ml_own_cgroup_total_bytes());
    }
    if (free_bytes) *free_bytes = available;
    if (total_bytes) *total_bytes = total;
    return MAPLOC_OK;
}
