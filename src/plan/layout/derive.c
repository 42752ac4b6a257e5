#include "plan/layout/derive.h"

#include "base/checked.h"
#include "base/geometry.h"

#include <string.h>

static maploc_status too_large(maploc_error *error) {
    return ml_fail(error, MAPLOC_ERROR_LIMIT, "the result would take more than 2^63 bytes");
}

maploc_status ml_derive_pieces(ml_deriver *derive, const ml_entry *entry, ml_pieces *pieces) {
    return ml_entry_pieces(entry, ml_storage_in(derive->catalog, entry), derive->scratch, pieces)
               ? MAPLOC_OK
               : ml_fail_memory(derive->error);
}

static maploc_status add(ml_deriver *derive, const ml_entry *from, const ml_dim *dims, size_t ndim,
                         uint64_t to) {
    ml_pieces pieces;
    ML_TRY(ml_derive_pieces(derive, from, &pieces));
    return ml_assembler_add(&derive->assembler, pieces, dims, ndim, to, derive->error);
}

/* An entry like `first`, whose shape the caller fills in. */
static maploc_status begin(ml_deriver *derive, const ml_entry *first, size_t ndim, ml_entry **entry,
                           int64_t **shape) {
    *entry = ml_arena_copy(derive->assembler.arena, first, sizeof *first);
    *shape = ML_NEW(derive->assembler.arena, int64_t, 2 * ndim);
    if (!*entry || !*shape) return ml_fail_memory(derive->error);
    (*entry)->derived = true;
    (*entry)->step = derive->step;
    (*entry)->block_scale = NULL;
    (*entry)->conjugate = (*entry)->negate = false; /* the pieces see to that */
    maploc_tensor *tensor = &(*entry)->tensor;
    tensor->ndim = ndim;
    tensor->shape = *shape;
    tensor->stride = *shape + ndim;
    tensor->offset = 0;
    return MAPLOC_OK;
}

static maploc_status measure(ml_deriver *derive, ml_entry *entry, int64_t *shape) {
    size_t ndim = entry->tensor.ndim;
    bool fits =
        ml_row_major_strides(ndim, shape, shape + ndim) && ml_tensor_measure(&entry->tensor);
    return fits ? MAPLOC_OK : too_large(derive->error);
}

/* A result that is one piece of one saved storage still counts as that storage, as the result of a
 * range rule does. Any other gets a storage of its own, which a map_location then places. */
static maploc_status choose_storage(ml_deriver *derive, ml_entry *entry, bool of_several) {
    const ml_storage *first = ml_storage_in(derive->catalog, entry);
    if (!of_several && entry->pieces.count <= 1 && !first->assembled) return MAPLOC_OK;
    ml_storage own = {.record = {.size = entry->tensor.nbytes},
                      .saved = ml_saved_on_meta(first) ? "meta" : first->saved,
                      .dtype = entry->tensor.dtype,
                      .assembled = true};
    entry->own_storage = ml_arena_copy(derive->assembler.arena, &own, sizeof own);
    entry->tensor.storage = derive->catalog->storages.count + derive->storage_count++;
    return entry->own_storage ? MAPLOC_OK : ml_fail_memory(derive->error);
}

/* Gives the entry the pieces that were added. The caller may still change them through `pieces`. */
static maploc_status finish(ml_deriver *derive, ml_entry *entry, bool of_several, ml_piece **pieces,
                            ml_entry **made) {
    ML_TRY(ml_assembler_finish(&derive->assembler, pieces, &entry->pieces.count, derive->error));
    for (size_t i = 0; i < entry->pieces.count; i++)
        (*pieces)[i].conversion.to = entry->tensor.dtype;
    entry->pieces.items = *pieces;
    *made = entry;
    return choose_storage(derive, entry, of_several);
}

/* Adds tensor.narrow(dim, start, length), at the position `to` along `dim` of a result that is
 * `span` long there. With `is_new`, `dim` is a new dimension of length 1, as in a stack. The
 * dimensions before and after `dim` are each treated as one. */
static maploc_status add_stretch(ml_deriver *derive, const ml_entry *from, size_t dim, bool is_new,
                                 uint64_t start, uint64_t length, uint64_t span, uint64_t to) {
    const maploc_tensor *tensor = &from->tensor;
    if (tensor->numel == 0) return MAPLOC_OK;
    uint64_t outer = 1, whole = is_new ? 1 : (uint64_t)tensor->shape[dim];
    for (size_t i = 0; i < dim; i++) outer *= (uint64_t)tensor->shape[i];
    uint64_t inner = tensor->numel / outer / whole;
    ml_dim dims[] = {ml_whole_dim(outer, span * inner),
                     {.length = whole, .start = start, .count = length, .stride = inner},
                     ml_whole_dim(inner, 1)};
    return add(derive, from, dims, ML_COUNT_OF(dims), to * inner);
}

maploc_status ml_derive_narrow(ml_deriver *derive, const ml_entry *whole, size_t dim, int64_t start,
                               int64_t length, ml_entry **made) {
    ml_entry *entry;
    int64_t *shape;
    ml_piece *pieces;
    ML_TRY(begin(derive, whole, whole->tensor.ndim, &entry, &shape));
    memcpy(shape, whole->tensor.shape, whole->tensor.ndim * sizeof *shape);
    shape[dim] = length;
    ML_TRY(measure(derive, entry, shape));
    ML_TRY(add_stretch(derive, whole, dim, false, (uint64_t)start, (uint64_t)length,
                       (uint64_t)length, 0));
    return finish(derive, entry, false, &pieces, made);
}

maploc_status ml_derive_join(ml_deriver *derive, const ml_entry *const *parts, size_t count,
                             size_t dim, bool stacks, maploc_dtype dtype, ml_entry **made) {
    const maploc_tensor *first = &parts[0]->tensor;
    ml_entry *entry;
    int64_t *shape;
    ml_piece *pieces;
    ML_TRY(begin(derive, parts[0], first->ndim + stacks, &entry, &shape));
    for (size_t i = 0; i < first->ndim; i++) shape[i + stacks] = first->shape[i];
    shape[dim] = 0;
    for (size_t i = 0; i < count; i++) {
        entry->of_one_rank |= parts[i]->of_one_rank;
        if (__builtin_add_overflow(shape[dim], stacks ? 1 : parts[i]->tensor.shape[dim],
                                   &shape[dim]))
            return too_large(derive->error);
    }
    entry->tensor.dtype = dtype;
    ML_TRY(measure(derive, entry, shape));
    for (size_t i = 0, to = 0; i < count; i++) {
        uint64_t length = stacks ? 1 : (uint64_t)parts[i]->tensor.shape[dim];
        ML_TRY(add_stretch(derive, parts[i], dim, stacks, 0, length, (uint64_t)shape[dim], to));
        to += length;
    }
    return finish(derive, entry, count > 1, &pieces, made);
}

maploc_status ml_derive_arrange(ml_deriver *derive, const ml_entry *whole,
                                const ml_arrangement *arrangement, ml_entry **made) {
    ml_entry *entry;
    int64_t *shape;
    ml_piece *pieces;
    ML_TRY(begin(derive, whole, arrangement->ndim, &entry, &shape));
    ml_dim *dims = ML_NEW(derive->scratch, ml_dim, arrangement->count);
    if (!dims) return ml_fail_memory(derive->error);
    for (size_t i = 0; i < arrangement->ndim; i++) shape[i] = 1;
    uint64_t stride = 1; /* it may wrap only where some length is 0, and is then not used */
    for (size_t i = arrangement->count; i-- > 0;) {
        const ml_factor *factor = &arrangement->factors[arrangement->order[i]];
        dims[arrangement->order[i]] = ml_whole_dim(factor->length, stride);
        stride *= factor->length;
        if (__builtin_mul_overflow(shape[factor->to_dim], factor->length, &shape[factor->to_dim]))
            return too_large(derive->error);
    }
    ML_TRY(measure(derive, entry, shape));
    ML_TRY(add(derive, whole, dims, arrangement->count, 0));
    return finish(derive, entry, false, &pieces, made);
}

/* Gives the pieces of a weight as if each dimension were padded to whole blocks. That lets `dims`
 * split each dimension in two, the block and the position in it, so that only the first moves
 * through the scale. Their strides are those of the result, which has no padding. */
static maploc_status pad_to_blocks(ml_deriver *derive, const ml_entry *weight, const int64_t *block,
                                   const int64_t *stride, ml_dim *dims, ml_pieces *padded) {
    size_t ndim = weight->tensor.ndim;
    ml_dim *padding = ML_NEW(derive->scratch, ml_dim, ndim);
    if (!padding) return ml_fail_memory(derive->error);
    for (uint64_t dim = ndim, padded_stride = 1, scale_stride = 1; dim-- > 0;) {
        uint64_t length = (uint64_t)weight->tensor.shape[dim];
        uint64_t within = ml_min((uint64_t)block[dim], length), blocks = (length - 1) / within + 1;
        padding[dim] = ml_whole_dim(length, padded_stride);
        dims[2 * dim] = ml_whole_dim(blocks, within * (uint64_t)stride[dim]);
        dims[2 * dim].scale_stride = scale_stride;
        dims[2 * dim + 1] = ml_whole_dim(within, (uint64_t)stride[dim]);
        scale_stride *= blocks;
        if (!ml_multiply(padded_stride, blocks * within, &padded_stride) ||
            padded_stride > INT64_MAX)
            return too_large(derive->error);
    }
    ml_piece *pieces;
    ML_TRY(add(derive, weight, padding, ndim, 0));
    ML_TRY(ml_assembler_finish(&derive->assembler, &pieces, &padded->count, derive->error));
    padded->items = pieces;
    return MAPLOC_OK;
}

/* The scale's elements in the order of the weight's blocks, as the pieces count them. */
static maploc_status make_scale(ml_deriver *derive, const ml_entry *of, ml_scale **scale) {
    *scale = ML_NEW(derive->assembler.arena, ml_scale, 1);
    if (!*scale || !ml_entry_pieces(of, ml_storage_in(derive->catalog, of), derive->assembler.arena,
                                    &(*scale)->pieces))
        return ml_fail_memory(derive->error);
    (*scale)->count = of->tensor.numel;
    (*scale)->id = ++derive->scale_count;
    return MAPLOC_OK;
}

maploc_status ml_derive_product(ml_deriver *derive, const ml_entry *weight, const ml_entry *scale,
                                const int64_t *block, maploc_dtype dtype, ml_entry **made) {
    size_t ndim = weight->tensor.ndim;
    ml_entry *entry;
    int64_t *shape;
    ml_scale *factors;
    ML_TRY(make_scale(derive, scale, &factors));
    ML_TRY(begin(derive, weight, ndim, &entry, &shape));
    for (size_t i = 0; i < ndim; i++) shape[i] = weight->tensor.shape[i];
    entry->tensor.dtype = dtype;
    ML_TRY(measure(derive, entry, shape));
    if (entry->tensor.numel > 0) {
        ml_dim *dims = ML_NEW(derive->scratch, ml_dim, 2 * ndim);
        if (!dims) return ml_fail_memory(derive->error);
        ml_pieces padded;
        ML_TRY(pad_to_blocks(derive, weight, block, entry->tensor.stride, dims, &padded));
        ML_TRY(ml_assembler_add(&derive->assembler, padded, dims, 2 * ndim, 0, derive->error));
    }
    ml_piece *pieces;
    ML_TRY(finish(derive, entry, false, &pieces, made));
    for (size_t i = 0; i < entry->pieces.count; i++) {
        pieces[i].scale = factors;
        pieces[i].conversion.product = dtype;
    }
    return MAPLOC_OK;
}

static ml_piece *copy_pieces(ml_pieces *pieces, ml_arena *arena) {
    ml_piece *copies = ml_arena_copy(arena, pieces->items, pieces->count * sizeof *copies);
    for (ml_piece *copy = copies; copies && copy < copies + pieces->count; copy++)
        if (copy->axis_count &&
            !(copy->axes = ml_arena_copy(arena, copy->axes, copy->axis_count * sizeof *copy->axes)))
            return NULL;
    pieces->items = copies;
    return copies;
}

const ml_entry *ml_derived_copy(const ml_entry *entry, ml_arena *arena) {
    ml_entry *copy = ml_arena_copy(arena, entry, sizeof *entry);
    size_t ndim = entry->tensor.ndim;
    int64_t *shape = ml_arena_copy(arena, entry->tensor.shape, 2 * ndim * sizeof *shape);
    ml_piece *pieces = copy && shape ? copy_pieces(&copy->pieces, arena) : NULL;
    if (!pieces || (entry->own_storage && !(copy->own_storage = ml_arena_copy(
                                                arena, entry->own_storage, sizeof(ml_storage)))))
        return NULL;
    copy->tensor.shape = shape;
    copy->tensor.stride = shape + ndim;
    ml_scale *scale = NULL;
    for (ml_piece *piece = pieces; piece < pieces + copy->pieces.count; piece++) {
        if (!piece->scale) continue;
        if (!scale || scale->id != piece->scale->id) {
            scale = ml_arena_copy(arena, piece->scale, sizeof *scale);
            if (!scale || !copy_pieces(&scale->pieces, arena)) return NULL;
        }
        piece->scale = scale;
    }
    return copy;
}
