/* The layout steps that work on one tensor at a time. */
#include "plan/layout/pass.h"

#include "base/checked.h"
#include "base/geometry.h"

#include <inttypes.h>

#define refuse(pass, ...) ml_fail((pass)->draft->error, MAPLOC_ERROR_MISMATCH, __VA_ARGS__)

maploc_status ml_step_rename(ml_pass *pass, const ml_listed *tensor) {
    pass->used.items[pass->position] = true;
    return ml_pass_put_as(pass, pass->step->to, tensor->entry);
}

maploc_status ml_step_alias(ml_pass *pass, const ml_listed *tensor) {
    ml_span name;
    size_t holder;
    ML_TRY(ml_pass_find(pass, pass->step->to, &name, &holder));
    return holder == ML_NOT_FOUND ? ml_pass_put_as(pass, pass->step->to, tensor->entry) : MAPLOC_OK;
}

static maploc_status find_dim(ml_pass *pass, const maploc_tensor *tensor, size_t *dim) {
    return ml_tensor_dim(tensor, pass->step->dim, dim)
               ? MAPLOC_OK
               : refuse(pass, "it has no dimension %d; narrow the template or choose another",
                        pass->step->dim);
}

static maploc_status narrow(ml_pass *pass, const ml_entry *whole, size_t dim, int64_t start,
                            int64_t length, ml_entry **made) {
    ML_TRY(ml_derive_narrow(&pass->derive, whole, dim, start, length, made));
    return ml_block_scale_narrow(pass->draft, &pass->derive, whole, dim, start, *made);
}

static maploc_status require_parts(ml_pass *pass, size_t dim, int64_t length) {
    const ml_layout_step *step = pass->step;
    if (!step->lengths)
        return (uint64_t)length % step->to_count == 0
                   ? MAPLOC_OK
                   : refuse(pass,
                            "the length %" PRId64
                            " of dimension %zu does not divide into %zu equal "
                            "parts; give their sizes",
                            length, dim, step->to_count);
    uint64_t sum = 0;
    for (size_t i = 0; i < step->to_count; i++)
        sum = ml_add_saturating(sum, (uint64_t)step->lengths[i]);
    if (sum == (uint64_t)length) return MAPLOC_OK;
    return refuse(pass,
                  "the sizes %s add up to %" PRIu64 ", and dimension %zu has the length %" PRId64,
                  ml_lengths_name(step->to_count, step->lengths).text, sum, dim, length);
}

static maploc_status split(ml_pass *pass, const ml_entry *whole) {
    const ml_layout_step *step = pass->step;
    size_t dim;
    ML_TRY(find_dim(pass, &whole->tensor, &dim));
    ML_TRY(require_parts(pass, dim, whole->tensor.shape[dim]));
    int64_t start = 0;
    for (size_t i = 0; i < step->to_count; i++) {
        int64_t length =
            step->lengths ? step->lengths[i] : whole->tensor.shape[dim] / (int64_t)step->to_count;
        ml_entry *part;
        ML_TRY(narrow(pass, whole, dim, start, length, &part));
        ML_TRY(ml_pass_put_as(pass, &step->to[i], part));
        start += length;
    }
    return MAPLOC_OK;
}

maploc_status ml_step_split(ml_pass *pass, const ml_listed *tensor) {
    ML_TRY(ml_pass_use(pass, pass->position));
    return ml_pass_blame(pass, tensor, split(pass, tensor->entry));
}

static maploc_status rearrange(ml_pass *pass, const ml_listed *tensor) {
    ml_draft *draft = pass->draft;
    ml_arrangement arrangement;
    ml_entry *made;
    ML_TRY(ml_notation_apply(pass->step->notation, &tensor->entry->tensor, &draft->scratch,
                             &arrangement, draft->error));
    ML_TRY(ml_derive_arrange(&pass->derive, tensor->entry, &arrangement, &made));
    ML_TRY(ml_block_scale_arrange(draft, &pass->derive, tensor->entry, &arrangement, made));
    return ml_pass_put(pass, (ml_span){tensor->name, tensor->length}, made);
}

maploc_status ml_step_rearrange(ml_pass *pass, const ml_listed *tensor) {
    ML_TRY(ml_pass_use(pass, pass->position));
    return ml_pass_blame(pass, tensor, rearrange(pass, tensor));
}

/* Where ranks outnumber the units, as with few key and value heads, each unit goes to several. */
static void deal_units(const ml_pass *pass, uint64_t units, uint64_t *first, uint64_t *count) {
    int rank = pass->draft->policy->rank, world = pass->draft->policy->world;
    ml_rank_share(units, rank, world, first, count);
    if (!pass->step->unit || units == 0 || (uint64_t)world % units != 0) return;
    *first = (uint64_t)rank * units / (uint64_t)world;
    *count = 1;
}

static maploc_status shard(ml_pass *pass, const ml_listed *tensor) {
    if (pass->draft->policy->world == 0)
        return ml_fail(pass->draft->error, MAPLOC_ERROR_ARGUMENT,
                       "a shard step needs a rank and a world; give both");
    size_t dim;
    ML_TRY(find_dim(pass, &tensor->entry->tensor, &dim));
    int64_t unit = pass->step->unit ? pass->step->unit : 1,
            length = tensor->entry->tensor.shape[dim];
    if (length % unit)
        return refuse(pass,
                      "the length %" PRId64 " of dimension %zu is no multiple of the unit %" PRId64,
                      length, dim, unit);
    uint64_t first, count;
    deal_units(pass, (uint64_t)(length / unit), &first, &count);
    ml_entry *made;
    ML_TRY(narrow(pass, tensor->entry, dim, (int64_t)first * unit, (int64_t)count * unit, &made));
    return ml_pass_put(pass, (ml_span){tensor->name, tensor->length}, made);
}

maploc_status ml_step_shard(ml_pass *pass, const ml_listed *tensor) {
    ML_TRY(ml_pass_use(pass, pass->position));
    return ml_pass_blame(pass, tensor, shard(pass, tensor));
}
