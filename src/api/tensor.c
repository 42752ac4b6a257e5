/* What can be done with one loaded tensor. */
#include "model/checkpoint.h"
#include "model/dlpack.h"
#include "model/read_back.h"

maploc_status maploc_copy_to_host(const maploc_tensor *tensor, void *buffer, size_t capacity,
                                  maploc_error *error) {
    maploc_error spare;
    error = ml_error_begin(error, &spare);
    ML_TRY(ml_tensor_require_data(tensor, error));
    if (!buffer) capacity = 0;
    if (capacity < tensor->nbytes)
        return ml_fail(error, MAPLOC_ERROR_ARGUMENT,
                       "tensor \"%.300s\" needs %zu bytes, and the buffer has %zu", tensor->name,
                       tensor->nbytes, capacity);
    return ml_tensor_copy_to_host(tensor, buffer, error);
}

maploc_status maploc_digest(const maploc_tensor *tensor, uint32_t *crc32, maploc_error *error) {
    maploc_error spare;
    error = ml_error_begin(error, &spare);
    ML_TRY(ml_tensor_require_data(tensor, error));
    if (!crc32) return ml_fail(error, MAPLOC_ERROR_ARGUMENT, "the place for the CRC is NULL");
    return ml_tensor_digest(tensor, crc32, error);
}

struct DLManagedTensor *maploc_to_dlpack(const maploc_tensor *tensor, maploc_error *error) {
    maploc_error spare;
    return ml_tensor_lend(tensor, false, ml_error_begin(error, &spare));
}

struct DLManagedTensorVersioned *maploc_to_dlpack_versioned(const maploc_tensor *tensor,
                                                            maploc_error *error) {
    maploc_error spare;
    return ml_tensor_lend(tensor, true, ml_error_begin(error, &spare));
}
