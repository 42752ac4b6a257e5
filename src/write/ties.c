#include "write/ties.h"

#include "base/checked.h"
#include "base/dtype.h"
#include "base/geometry.h"
#include "cursor/row_major.h"
#include "model/checkpoint.h"

#include <stdlib.h>

static uintptr_t start_of(const maploc_tensor *tensor) {
    return (uintptr_t)tensor->data;
}

static uintptr_t end_of(const maploc_tensor *tensor) {
    return start_of(tensor) + ml_tensor_span_bytes(tensor);
}

static int by_address(const void *left, const void *right) {
    const maploc_tensor *a = *(maploc_tensor *const *)left, *b = *(maploc_tensor *const *)right;
    int order = ml_order(a->device.type, b->device.type);
    if (!order) order = ml_order((uint64_t)a->device.index, (uint64_t)b->device.index);
    if (!order) order = ml_order(start_of(a), start_of(b));
    return order ? order : ml_order((uintptr_t)a, (uintptr_t)b);
}

static bool joins(const maploc_tensor *first, uintptr_t end, const maploc_tensor *next) {
    return first->data && maploc_device_equal(first->device, next->device) &&
           (start_of(next) < end || next->storage == first->storage) &&
           (start_of(next) - start_of(first)) % maploc_dtype_size(next->dtype) == 0;
}

static maploc_status close_gaps(maploc_tensor *tensor, ml_buffer *buffer, ml_arena *arena,
                                maploc_error *error) {
    ml_assembler assembler = {.arena = arena};
    ml_pieces pieces;
    maploc_status status = ml_row_major_pieces(NULL, tensor, &assembler, &pieces, error);
    ml_assembler_free(&assembler);
    ML_TRY(status);
    int64_t *stride = ML_NEW(arena, int64_t, tensor->ndim);
    if (!stride) return ml_fail_memory(error);
    ml_row_major_strides(tensor->ndim, tensor->shape, stride);
    tensor->stride = stride;
    buffer->pieces = pieces.items;
    buffer->nbytes = tensor->nbytes;
    return MAPLOC_OK;
}

static maploc_status add_buffer(maploc_tensor *const *members, size_t count, uintptr_t end,
                                ml_arena *arena, ml_work *work, maploc_error *error) {
    maploc_tensor *first = members[0];
    size_t nbytes = first->data ? end - start_of(first) : 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t skipped = start_of(members[i]) - start_of(first);
        members[i]->storage = work->buffer_count;
        members[i]->offset = (int64_t)(skipped / maploc_dtype_size(members[i]->dtype) *
                                       ml_dtype_packing(members[i]->dtype));
    }
    ml_buffer *buffer = &work->buffers[work->buffer_count++];
    *buffer = (ml_buffer){.piece_count = 1, .nbytes = nbytes, .name = first->name};
    if (count == 1 && nbytes > first->nbytes) return close_gaps(first, buffer, arena, error);
    ml_piece run = ml_run_of_memory(first->data, nbytes, first->device);
    buffer->pieces = ml_arena_copy(arena, &run, sizeof run);
    return buffer->pieces ? MAPLOC_OK : ml_fail_memory(error);
}

maploc_status ml_find_ties(maploc_tensor *tensors, size_t count, ml_arena *arena, ml_work *work,
                           maploc_error *error) {
    maploc_tensor **sorted = ML_NEW(arena, maploc_tensor *, count);
    *work = (ml_work){.buffers = ML_NEW(arena, ml_buffer, count)};
    if (!sorted || !work->buffers) return ml_fail_memory(error);
    for (size_t i = 0; i < count; i++) sorted[i] = &tensors[i];
    qsort(sorted, count, sizeof(maploc_tensor *), by_address);
    for (size_t first = 0, next; first < count; first = next) {
        uintptr_t end = end_of(sorted[first]);
        for (next = first + 1; next < count && joins(sorted[first], end, sorted[next]); next++)
            end = ml_max(end, end_of(sorted[next]));
        ML_TRY(add_buffer(&sorted[first], next - first, end, arena, work, error));
    }
    return MAPLOC_OK;
}
