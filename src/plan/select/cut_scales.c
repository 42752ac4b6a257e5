/* Warns where a range or a slice parts a float8 weight from its block scale: the cut falls inside a
 * block, or the scale is not cut at the same blocks. A layout step that does so is an error. For
 * these rules it is only a warning, since release 1.0 allowed it. */
#include "plan/select/cut.h"

#include "plan/layout/block_scale.h"
#include "plan/select/companion.h"

#define BREAKS_BLOCKS UINT64_MAX

/* The signature of the choices, counted in blocks where `block` is not NULL. */
static uint64_t sign(const maploc_tensor *tensor, const ml_choice *choices, const int64_t *block) {
    uint64_t signature = 0;
    for (size_t dim = 0; dim < tensor->ndim; dim++) {
        int64_t size = block ? block[dim] : 1, first, count, all;
        ml_blocks_under(size, 0, tensor->shape[dim], &first, &all);
        for (const ml_stretch *each = choices[dim].stretches;
             each < choices[dim].stretches + choices[dim].count; each++) {
            if (!ml_blocks_under(size, each->start, each->length, &first, &count) ||
                each->to % size)
                return BREAKS_BLOCKS;
            if (count < all || choices[dim].count > 1)
                signature = ((signature * 31 + dim + 1) * 1000003 + (uint64_t)first) * 1000003 +
                            (uint64_t)count;
        }
    }
    return signature;
}

maploc_status ml_sign_cut(ml_draft *draft, const ml_entry *entry, const ml_choice *choices,
                          ml_cut_signatures *signatures) {
    const ml_block_scale *scale;
    ML_TRY(ml_block_scale_of(draft, entry, &scale));
    signatures->own = sign(&entry->tensor, choices, NULL);
    if (scale) signatures->of_scale = sign(&entry->tensor, choices, scale->block);
    return MAPLOC_OK;
}

maploc_status ml_warn_of_parted_scales(ml_draft *draft, const ml_cut_signatures *signatures) {
    ml_tally parted = {0};
    for (size_t i = 0; i < draft->named_count; i++) {
        const maploc_tensor *weight = &draft->tensors[i];
        uint64_t needed = signatures[i].of_scale;
        if (!needed) continue;
        size_t scale = ml_find_scale_of(draft->taken_names, weight->name, weight->name_length);
        if (needed == BREAKS_BLOCKS || (scale != ML_NOT_FOUND && signatures[scale].own != needed))
            ml_tally_add(&parted, weight);
    }
    if (parted.count == 0) return MAPLOC_OK;
    return ml_warn(draft, MAPLOC_FINDING_UNSCALED, parted.first->name,
                   "a range or slice parts the float8 weight %s from its block scale; cut both at "
                   "whole blocks, as a layout's shard step does with a unit, or dequantize first",
                   ml_tally_name(&parted).text);
}
