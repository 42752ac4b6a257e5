/* The layout step that multiplies a weight by its scale. Whatever the scale's shape, it comes down
 * to a block: how many neighbours along each dimension share one of its elements. A scale for each
 * row of a 6x8 weight has the block 1x8, and one for the whole tensor 6x8. */
#include "plan/layout/pass.h"

#include "base/dtype.h"
#include "base/geometry.h"

/* Dimensions are paired from the last, and those that the step's block leaves out are broadcast. */
static bool find_block(const ml_layout_step *step, const maploc_tensor *weight,
                       const maploc_tensor *scale, int64_t *block) {
    if (scale->ndim > weight->ndim || step->length_count > scale->ndim) return false;
    for (size_t back = 1; back <= weight->ndim; back++) {
        int64_t length = weight->shape[weight->ndim - back], *within = &block[weight->ndim - back];
        int64_t count = back <= scale->ndim ? scale->shape[scale->ndim - back] : 1;
        if (back <= step->length_count) {
            *within = step->lengths[step->length_count - back];
            if (count != length / *within + (length % *within != 0)) return false;
        } else {
            *within = count == length ? 1 : length;
            if (count != length && count != 1) return false;
        }
    }
    return true;
}

static const char *why_not(const ml_pass *pass, const ml_entry *weight, const ml_entry *scale) {
    if (weight->tensor.dtype != MAPLOC_INT8 &&
        ml_dtype_kind_of(weight->tensor.dtype) != ML_KIND_FLOAT8)
        return "only float8 and int8 weights are dequantized; narrow the template";
    if (!ml_can_cast(scale->tensor.dtype)) return "a scale must be a floating tensor";
    for (size_t i = 0; i < scale->pieces.count; i++)
        if (scale->pieces.items[i].scale)
            return "that scale is itself dequantized, which one pass over the file cannot do";
    if (ml_saved_on_meta(ml_storage_in(pass->derive.catalog, scale)) &&
        !ml_saved_on_meta(ml_storage_in(pass->derive.catalog, weight)))
        return "the scale was saved on meta, without data";
    return NULL;
}

static maploc_status fail_shapes(const ml_layout_step *step, const ml_listed *scale,
                                 maploc_error *error) {
    ml_error_set(error, MAPLOC_ERROR_MISMATCH, "its scale \"%.200s\" %s ", scale->name,
                 ml_shape_name(&scale->entry->tensor).text);
    if (step->lengths)
        ml_error_append(error, "does not have one element for each block of %s",
                        ml_lengths_name(step->length_count, step->lengths).text);
    else
        ml_error_append(error, "does not broadcast to it; give the block, or rearrange a scale for "
                               "each row first, as \"o -> o 1\"");
    return MAPLOC_ERROR_MISMATCH;
}

static maploc_status multiply(ml_pass *pass, const ml_listed *weight, const ml_listed *scale) {
    ml_draft *draft = pass->draft;
    const char *why = why_not(pass, weight->entry, scale->entry);
    if (why)
        return ml_fail(draft->error, MAPLOC_ERROR_UNSUPPORTED,
                       "it is %s, and its scale \"%.200s\" is %s: %s",
                       maploc_dtype_name(weight->entry->tensor.dtype), scale->name,
                       maploc_dtype_name(scale->entry->tensor.dtype), why);
    int64_t *block = ML_NEW(&draft->scratch, int64_t, weight->entry->tensor.ndim);
    if (!block) return ml_fail_memory(draft->error);
    if (!find_block(pass->step, &weight->entry->tensor, &scale->entry->tensor, block))
        return fail_shapes(pass->step, scale, draft->error);
    ML_TRY(ml_block_scale_require(&pass->derive, weight, scale));
    ml_entry *made;
    ML_TRY(ml_derive_product(&pass->derive, weight->entry, scale->entry, block, pass->step->dtype,
                             &made));
    return ml_pass_put(pass, (ml_span){weight->name, weight->length}, made);
}

maploc_status ml_step_dequantize(ml_pass *pass, const ml_listed *tensor) {
    ml_span name;
    size_t position;
    ML_TRY(ml_pass_find(pass, &pass->step->from[1], &name, &position));
    if (position == ML_NOT_FOUND || position == pass->position) return MAPLOC_OK;
    ml_listed scale = ml_listing_at(&pass->draft->listing, position);
    ML_TRY(ml_pass_use(pass, pass->position));
    ML_TRY(ml_pass_use(pass, position));
    return ml_pass_blame(pass, tensor, multiply(pass, tensor, &scale));
}
