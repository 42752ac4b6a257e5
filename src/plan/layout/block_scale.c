#include "plan/layout/block_scale.h"

#include "base/checked.h"
#include "base/dtype.h"
#include "base/geometry.h"
#include "piece/fingerprint.h"
#include "plan/select/companion.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    USUAL_BLOCK = 128
};

#define WAY_OUT "; keep the blocks whole, or put a dequantize step first"

static int64_t blocks_in(int64_t length, int64_t block) {
    return length == 0 ? 0 : (length - 1) / block + 1;
}

static bool explains(const int64_t *block, const maploc_tensor *weight,
                     const maploc_tensor *scale) {
    for (size_t dim = 0; dim < weight->ndim; dim++)
        if (blocks_in(weight->shape[dim], block[dim]) != scale->shape[dim]) return false;
    return true;
}

/* Sets `block` to the `given` lengths in the last dimensions, and to 1 in the others. False unless
 * the scale's shape follows from it. */
static bool try_block(const int64_t *given, size_t count, const maploc_tensor *weight,
                      const maploc_tensor *scale, int64_t *block) {
    if (count > weight->ndim) return false;
    size_t leading = weight->ndim - count;
    for (size_t dim = 0; dim < weight->ndim; dim++)
        block[dim] = dim < leading ? 1 : given[dim - leading];
    return explains(block, weight, scale);
}

/* Shapes do not tell the block for certain: 300 rows in 3 blocks may be 100 or 128 each. So this
 * tries what the policy states, then squares, then the nearest power of two for each dimension. */
static bool guess_block(const maploc_policy *policy, const maploc_tensor *weight,
                        const maploc_tensor *scale, int64_t *block) {
    for (size_t i = 0; i < policy->steps.count; i++) {
        const ml_layout_step *step = &policy->steps.items[i];
        if (step->kind == ML_STEP_DEQUANTIZE && step->lengths &&
            try_block(step->lengths, step->length_count, weight, scale, block))
            return true;
    }
    if (try_block((int64_t[]){USUAL_BLOCK, USUAL_BLOCK}, 2, weight, scale, block)) return true;
    for (int64_t side = 2; side <= 8 * (int64_t)USUAL_BLOCK; side *= 2)
        if (try_block((int64_t[]){side, side}, 2, weight, scale, block)) return true;
    for (size_t dim = 0; dim < weight->ndim; dim++) {
        int64_t least = blocks_in(weight->shape[dim], scale->shape[dim]), power = 1;
        while (power < least && power <= INT64_MAX / 2) power *= 2;
        block[dim] = blocks_in(weight->shape[dim], power) == scale->shape[dim] ? power : least;
    }
    return explains(block, weight, scale);
}

/* False for one scale per tensor, per row or per column: those have no blocks to keep whole. */
static bool has_blocks(const maploc_tensor *weight, const maploc_tensor *scale) {
    if (weight->ndim != scale->ndim || weight->numel == 0 || scale->numel == 0) return false;
    for (size_t dim = 0; dim < weight->ndim; dim++)
        if (scale->shape[dim] > 1 && scale->shape[dim] < weight->shape[dim]) return true;
    return false;
}

/* The scale that was saved beside a float8 weight, with blocks or without. NULL where there is
 * none, and for a weight that a layout has derived. */
static const ml_entry *find_saved_scale(const ml_catalog *catalog, const ml_entry *weight) {
    const maploc_tensor *saved = &weight->tensor;
    if (weight->derived || ml_dtype_kind_of(saved->dtype) != ML_KIND_FLOAT8) return NULL;
    size_t at = ml_find_scale_of(&catalog->names, saved->name, saved->name_length);
    return at == ML_NOT_FOUND ? NULL : &catalog->entries.items[at];
}

maploc_status ml_block_scale_of(ml_draft *draft, const ml_entry *weight,
                                const ml_block_scale **found) {
    const maploc_tensor *saved = &weight->tensor;
    const ml_entry *scale = find_saved_scale(draft->plan->catalog, weight);
    *found = weight->block_scale;
    if (!scale || !has_blocks(saved, &scale->tensor)) return MAPLOC_OK;
    int64_t *block = ML_NEW(&draft->scratch, int64_t, saved->ndim);
    if (block && !guess_block(draft->policy, saved, &scale->tensor, block)) return MAPLOC_OK;
    *found = ml_arena_copy(&draft->scratch, &(ml_block_scale){scale, block}, sizeof **found);
    return block && *found ? MAPLOC_OK : ml_fail_memory(draft->error);
}

bool ml_blocks_under(int64_t block, int64_t start, int64_t length, int64_t *first, int64_t *count) {
    *first = start / block;
    *count = length == 0 ? 0 : (start + length - 1) / block - *first + 1;
    return start % block == 0 || *count <= 1;
}

static maploc_status give(ml_draft *draft, ml_entry *made, const ml_entry *expected,
                          const int64_t *block) {
    made->block_scale =
        ml_arena_copy(&draft->scratch, &(ml_block_scale){expected, block}, sizeof(ml_block_scale));
    return made->block_scale ? MAPLOC_OK : ml_fail_memory(draft->error);
}

maploc_status ml_block_scale_narrow(ml_draft *draft, ml_deriver *derive, const ml_entry *whole,
                                    size_t dim, int64_t start, ml_entry *made) {
    const ml_block_scale *scale;
    ML_TRY(ml_block_scale_of(draft, whole, &scale));
    if (!scale) return MAPLOC_OK;
    int64_t first, count;
    if (!ml_blocks_under(scale->block[dim], start, made->tensor.shape[dim], &first, &count))
        return ml_fail(draft->error, MAPLOC_ERROR_MISMATCH,
                       "the cut at %" PRId64 " along dimension %zu falls inside a block of %" PRId64
                       " of its scale \"%.200s\" %s" WAY_OUT,
                       start, dim, scale->block[dim], scale->expected->tensor.saved_name,
                       ml_shape_name(&scale->expected->tensor).text);
    ml_entry *expected;
    ML_TRY(ml_derive_narrow(derive, scale->expected, dim, first, count, &expected));
    return give(draft, made, expected, scale->block);
}

/* A part's scale, if it has blocks of this shape; else NULL. A weight that is a single block seems
 * to have one scale for the whole tensor. Only the weights that it is joined with show that this is
 * a block scale. */
static maploc_status find_scale_with(ml_draft *draft, const ml_entry *part, const int64_t *block,
                                     const ml_entry **found) {
    const ml_block_scale *own;
    ML_TRY(ml_block_scale_of(draft, part, &own));
    const maploc_tensor *weight = &part->tensor;
    *found = own ? own->expected : find_saved_scale(draft->plan->catalog, part);
    bool fits = own ? memcmp(own->block, block, weight->ndim * sizeof *block) == 0
                    : *found && (*found)->tensor.ndim == weight->ndim &&
                          explains(block, weight, &(*found)->tensor);
    if (!fits) *found = NULL;
    return MAPLOC_OK;
}

/* Gives the scales of the parts, or NULL where they are not all block scales of one kind. */
static maploc_status gather(ml_draft *draft, const ml_entry *const *parts, size_t count,
                            const ml_block_scale **any, const ml_entry ***scales) {
    *any = NULL;
    *scales = NULL;
    for (size_t i = 0; i < count && !*any; i++) ML_TRY(ml_block_scale_of(draft, parts[i], any));
    if (!*any) return MAPLOC_OK;
    const ml_entry **found = ML_NEW(&draft->scratch, const ml_entry *, count);
    if (!found) return ml_fail_memory(draft->error);
    for (size_t i = 0; i < count; i++) {
        ML_TRY(find_scale_with(draft, parts[i], (*any)->block, &found[i]));
        if (!found[i] || found[i]->tensor.dtype != (*any)->expected->tensor.dtype) return MAPLOC_OK;
    }
    *scales = found;
    return MAPLOC_OK;
}

maploc_status ml_block_scale_join(ml_draft *draft, ml_deriver *derive, const ml_entry *const *parts,
                                  size_t count, size_t dim, bool stacks, ml_entry *made) {
    if (ml_dtype_kind_of(made->tensor.dtype) != ML_KIND_FLOAT8) return MAPLOC_OK;
    const ml_block_scale *any;
    const ml_entry **scales;
    ml_entry *expected;
    ML_TRY(gather(draft, parts, count, &any, &scales));
    for (size_t i = 0; any && !stacks && i + 1 < count; i++)
        if (parts[i]->tensor.shape[dim] % any->block[dim])
            return ml_fail(draft->error, MAPLOC_ERROR_MISMATCH,
                           "\"%.200s\" %s ends inside a block of %" PRId64 " along dimension %zu, "
                           "so the scales, such as \"%.200s\" %s, cannot be joined alike" WAY_OUT,
                           parts[i]->tensor.saved_name, ml_shape_name(&parts[i]->tensor).text,
                           any->block[dim], dim, any->expected->tensor.saved_name,
                           ml_shape_name(&any->expected->tensor).text);
    if (!any || !scales) return MAPLOC_OK;
    int64_t *block = ML_NEW(&draft->scratch, int64_t, made->tensor.ndim);
    if (!block) return ml_fail_memory(draft->error);
    block[0] = 1;
    memcpy(block + stacks, any->block, parts[0]->tensor.ndim * sizeof *block);
    ML_TRY(ml_derive_join(derive, scales, count, dim, stacks, scales[0]->tensor.dtype, &expected));
    return give(draft, made, expected, block);
}

/* Turns the factors of a weight's dimensions into those of its scale's. Each length becomes a count
 * of blocks, and `within` gets how many of the factor's positions lie in one block. False where a
 * factor and the blocks do not divide each other; only a factor that is a whole dimension may end
 * in a partial block. */
static bool count_in_blocks(const int64_t *block, const maploc_tensor *whole, ml_factor *factors,
                            size_t count, uint64_t *within) {
    uint64_t left = 1; /* of the block, for the factors further out */
    for (size_t i = count; i-- > 0;) {
        size_t dim = factors[i].from_dim;
        if (i + 1 == count || factors[i + 1].from_dim != dim) left = (uint64_t)block[dim];
        uint64_t length = factors[i].length;
        bool is_all = length == (uint64_t)whole->shape[dim];
        within[i] = ml_min(left, length);
        if (!is_all && (length % within[i] || left % within[i])) return false;
        factors[i].length = (length - 1) / within[i] + 1;
        left = is_all ? 1 : left / within[i];
    }
    return true;
}

/* Gives the block of the rearranged weight. False where a block's elements would no longer be
 * neighbours, which is when a factor that counts blocks comes after one that moves within a
 * block. */
static bool find_new_block(const ml_arrangement *elements, const ml_factor *blocks,
                           const uint64_t *within, int64_t *block) {
    for (size_t dim = 0; dim < elements->ndim; dim++) block[dim] = 1;
    uint64_t outer = 1; /* the blocks that the factors before count */
    for (size_t at = 0; at < elements->count; at++) {
        size_t i = elements->order[at], dim = blocks[i].to_dim;
        if (at > 0 && blocks[elements->order[at - 1]].to_dim != dim) outer = 1;
        bool partial = elements->factors[i].length % within[i] != 0;
        if ((blocks[i].length > 1 && block[dim] > 1) || (partial && outer > 1)) return false;
        block[dim] *= (int64_t)within[i];
        outer *= blocks[i].length;
    }
    return true;
}

maploc_status ml_block_scale_arrange(ml_draft *draft, ml_deriver *derive, const ml_entry *whole,
                                     const ml_arrangement *arrangement, ml_entry *made) {
    const ml_block_scale *scale;
    ML_TRY(ml_block_scale_of(draft, whole, &scale));
    if (!scale || whole->tensor.numel == 0) return MAPLOC_OK;
    ml_arrangement blocks = *arrangement;
    blocks.factors =
        ml_arena_copy(&draft->scratch, blocks.factors, blocks.count * sizeof(ml_factor));
    uint64_t *within = ML_NEW(&draft->scratch, uint64_t, blocks.count);
    int64_t *block = ML_NEW(&draft->scratch, int64_t, blocks.ndim);
    if (!blocks.factors || !within || !block) return ml_fail_memory(draft->error);
    if (!count_in_blocks(scale->block, &whole->tensor, blocks.factors, blocks.count, within) ||
        !find_new_block(arrangement, blocks.factors, within, block))
        return ml_fail(draft->error, MAPLOC_ERROR_MISMATCH,
                       "the new order tears apart the blocks of its scale \"%.200s\" %s" WAY_OUT,
                       scale->expected->tensor.saved_name,
                       ml_shape_name(&scale->expected->tensor).text);
    ml_entry *expected;
    ML_TRY(ml_derive_arrange(derive, scale->expected, &blocks, &expected));
    return give(draft, made, expected, block);
}

static maploc_status fail_parted(const ml_listed *weight, maploc_error *error) {
    const maploc_tensor *expected = &weight->entry->block_scale->expected->tensor;
    return ml_fail(error, MAPLOC_ERROR_MISMATCH,
                   "the float8 weight \"%.200s\" %s is parted from its block scale \"%.200s\", "
                   "which would have to become %s; give the scale the same steps, counted in "
                   "blocks, or put a dequantize step first",
                   weight->name, ml_shape_name(&weight->entry->tensor).text, expected->saved_name,
                   ml_shape_name(expected).text);
}

maploc_status ml_block_scale_require(ml_deriver *derive, const ml_listed *weight,
                                     const ml_listed *scale) {
    const ml_block_scale *known = weight->entry->block_scale;
    if (!known || known->expected->tensor.saved_name != scale->entry->tensor.saved_name)
        return MAPLOC_OK;
    ml_pieces expected, given;
    ML_TRY(ml_derive_pieces(derive, known->expected, &expected));
    ML_TRY(ml_derive_pieces(derive, scale->entry, &given));
    return ml_fingerprint(expected) == ml_fingerprint(given) ? MAPLOC_OK
                                                             : fail_parted(weight, derive->error);
}

static maploc_status fingerprint_of(ml_deriver *derive, const ml_entry *entry, uint64_t *found) {
    ml_pieces pieces;
    ML_TRY(ml_derive_pieces(derive, entry, &pieces));
    *found = ml_fingerprint(pieces);
    return MAPLOC_OK;
}

static int compare_fingerprints(const void *left, const void *right) {
    return ml_order(*(const uint64_t *)left, *(const uint64_t *)right);
}

maploc_status ml_block_scales_require_all(ml_draft *draft, ml_deriver *derive) {
    const ml_listing *listing = &draft->listing;
    size_t first = 0, count = 0;
    while (first < listing->count && !ml_listing_at(listing, first).entry->block_scale) first++;
    if (first == listing->count) return MAPLOC_OK;
    uint64_t *present = ML_NEW(&draft->scratch, uint64_t, listing->count + 1), wanted;
    if (!present) return ml_fail_memory(draft->error);
    present[count++] = ml_fingerprint((ml_pieces){NULL, 0}); /* an empty weight needs no scale */
    for (size_t i = 0; i < listing->count; i++) {
        const ml_entry *entry = ml_listing_at(listing, i).entry;
        if (!entry->block_scale) ML_TRY(fingerprint_of(derive, entry, &present[count++]));
    }
    qsort(present, count, sizeof *present, compare_fingerprints);
    for (size_t i = first; i < listing->count; i++) {
        ml_listed weight = ml_listing_at(listing, i);
        if (!weight.entry->block_scale) continue;
        ML_TRY(fingerprint_of(derive, weight.entry->block_scale->expected, &wanted));
        if (bsearch(&wanted, present, count, sizeof *present, compare_fingerprints)) continue;
        fail_parted(&weight, draft->error);
        return ml_blame_step(draft, weight.entry->step, MAPLOC_ERROR_MISMATCH);
    }
    return MAPLOC_OK;
}
