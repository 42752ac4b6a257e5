#include "listing/views.h"

#include "arithmetic.h"

#include <stdlib.h>

uint64_t first_byte(const maploc_tensor *tensor) {
    return (uint64_t)tensor->offset * maploc_dtype_size(tensor->dtype);
}

uint64_t span_bytes(const maploc_tensor *tensor) {
    if (tensor->contiguous || tensor->numel == 0) return tensor->nbytes;
    uint64_t elements = 1;
    for (size_t dim = 0; dim < tensor->ndim; dim++)
        elements += (uint64_t)(tensor->shape[dim] - 1) * (uint64_t)tensor->stride[dim];
    return elements * maploc_dtype_size(tensor->dtype);
}

int compare_views(const maploc_tensor *a, const maploc_tensor *b) {
    int order = ORDER(a->storage, b->storage);
    if (!order) order = ORDER(first_byte(a), first_byte(b));
    if (!order) order = ORDER((uintptr_t)a->data, (uintptr_t)b->data);
    if (!order) order = ORDER(a->dtype, b->dtype);
    if (!order) order = ORDER(a->ndim, b->ndim);
    for (size_t dim = 0; !order && dim < a->ndim; dim++) {
        order = ORDER(a->shape[dim], b->shape[dim]);
        if (!order) order = ORDER(a->stride[dim], b->stride[dim]);
    }
    return order;
}

bool same_shape(const maploc_tensor *a, const maploc_tensor *b) {
    bool same = a->ndim == b->ndim;
    for (size_t dim = 0; same && dim < a->ndim; dim++) same = a->shape[dim] == b->shape[dim];
    return same;
}

/* Quantized tensors may put different scales on one view. */
bool are_tied(const maploc_tensor *a, const maploc_tensor *b) {
    return compare_views(a, b) == 0 && !a->quantization;
}

static int by_view(const void *left, const void *right) {
    return compare_views(*(const maploc_tensor *const *)left, *(const maploc_tensor *const *)right);
}

static uint64_t smaller(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

/* Views that overlap hold no more than the bytes that they span together. */
amount count_once(const maploc_tensor **tensors, size_t count) {
    qsort(tensors, count, sizeof *tensors, by_view);
    amount total = {0};
    for (size_t first = 0, next; first < count; first = next) {
        const maploc_tensor *leader = tensors[first];
        uint64_t start = first_byte(leader), end = add_capped(start, span_bytes(leader));
        amount sum = {leader->numel, leader->nbytes};
        bool overlap = false;
        for (next = first + 1; next < count && tensors[next]->storage == leader->storage &&
                               first_byte(tensors[next]) < end;
             next++) {
            const maploc_tensor *other = tensors[next];
            if (other->numel == 0 || compare_views(other, tensors[next - 1]) == 0) continue;
            uint64_t other_end = add_capped(first_byte(other), span_bytes(other));
            if (other_end > end) end = other_end;
            sum = (amount){add_capped(sum.parameters, other->numel),
                           add_capped(sum.nbytes, other->nbytes)};
            overlap = true;
        }
        if (overlap)
            sum =
                (amount){smaller(sum.parameters, (end - start) / maploc_dtype_size(leader->dtype)),
                         smaller(sum.nbytes, end - start)};
        total = (amount){add_capped(total.parameters, sum.parameters),
                         add_capped(total.nbytes, sum.nbytes)};
    }
    return total;
}
