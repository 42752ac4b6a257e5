#include "base/geometry.h"

#include "base/checked.h"
#include "base/dtype.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static bool span_of(const maploc_tensor *tensor, uint64_t *span) {
    *span = 1;
    for (size_t i = 0; i < tensor->ndim; i++) {
        uint64_t reach;
        if (!ml_multiply((uint64_t)tensor->shape[i] - 1, (uint64_t)tensor->stride[i], &reach) ||
            !ml_add(*span, reach, span))
            return false;
    }
    return true;
}

static bool bytes_fit(maploc_dtype dtype, uint64_t count, uint64_t *nbytes) {
    return count <= INT64_MAX && ml_dtype_bytes(dtype, count, nbytes) && *nbytes <= INT64_MAX;
}

bool ml_tensor_measure(maploc_tensor *tensor) {
    bool empty = false;
    for (size_t i = 0; i < tensor->ndim; i++) {
        if (tensor->shape[i] < 0 || tensor->stride[i] < 0) return false;
        empty |= tensor->shape[i] == 0;
    }
    if (tensor->offset < 0) return false;
    tensor->numel = tensor->nbytes = 0;
    tensor->contiguous = true;
    if (empty) return true;

    uint64_t numel = 1, nbytes, span, end;
    for (size_t i = tensor->ndim; i-- > 0;) {
        if (tensor->shape[i] > 1 && (uint64_t)tensor->stride[i] != numel)
            tensor->contiguous = false;
        if (!ml_multiply(numel, (uint64_t)tensor->shape[i], &numel)) return false;
    }
    if (!bytes_fit(tensor->dtype, numel, &nbytes) || !span_of(tensor, &span) ||
        !bytes_fit(tensor->dtype, ml_add_saturating(span, (uint64_t)tensor->offset), &end))
        return false;
    tensor->numel = numel;
    tensor->nbytes = nbytes;
    return true;
}

uint64_t ml_tensor_span_bytes(const maploc_tensor *tensor) {
    uint64_t span, nbytes;
    bool known = tensor->numel && span_of(tensor, &span) && bytes_fit(tensor->dtype, span, &nbytes);
    return known ? nbytes : 0;
}

uint64_t ml_tensor_offset_bytes(const maploc_tensor *tensor) {
    return (uint64_t)tensor->offset / ml_dtype_packing(tensor->dtype) *
           maploc_dtype_size(tensor->dtype);
}

bool ml_row_major_strides(size_t ndim, const int64_t *shape, int64_t *stride) {
    int64_t step = 1;
    for (size_t i = ndim; i-- > 0;) {
        if (shape[i] < 0) return false;
        stride[i] = step;
        if (i > 0 && shape[i] > 1 && __builtin_mul_overflow(step, shape[i], &step)) return false;
    }
    return true;
}

bool ml_tensor_dim(const maploc_tensor *tensor, int given, size_t *dim) {
    *dim = (size_t)(given < 0 ? given + (int64_t)tensor->ndim : given);
    return *dim < tensor->ndim;
}

void ml_rank_share(uint64_t length, int rank, int world, uint64_t *start, uint64_t *count) {
    uint64_t share = (length + (uint64_t)world - 1) / (uint64_t)world;
    *start = ml_min(share * (uint64_t)rank, length);
    *count = ml_min(share, length - *start);
}

bool ml_shape_fits(size_t ndim, const int64_t *shape, const maploc_tensor *tensor) {
    for (size_t i = 0; ndim == tensor->ndim && i < ndim; i++)
        if (shape[i] != -1 && shape[i] != tensor->shape[i]) return false;
    return ndim == tensor->ndim;
}

ml_shape_text ml_lengths_name(size_t count, const int64_t *lengths) {
    ml_shape_text name = {"["};
    char *end = name.text + 1;
    for (size_t i = 0; i < count && i < ML_LENGTHS_SHOWN; i++) {
        if (i) end = stpcpy(end, ", ");
        end =
            lengths[i] == -1 ? stpcpy(end, "any") : end + snprintf(end, 21, "%" PRId64, lengths[i]);
    }
    stpcpy(end, count > ML_LENGTHS_SHOWN ? ", ...]" : "]");
    return name;
}

ml_shape_text ml_shape_name(const maploc_tensor *tensor) {
    return ml_lengths_name(tensor->ndim, tensor->shape);
}
