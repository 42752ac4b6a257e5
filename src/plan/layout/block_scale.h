/* Keeps float8 weights right with their block scales, where a layout does not multiply them out.
 *
 * A 256x384 weight with a 2x3 scale beside it has one scale for each block of 128x128. A step that
 * cuts, joins or rearranges the weight must keep those blocks whole, and the policy must do the
 * same to the scale. So each such step is also done here, on the side, to the saved scale, counted
 * in blocks. In the end some tensor must equal that expected scale. */
#ifndef ML_PLAN_LAYOUT_BLOCK_SCALE_H
#define ML_PLAN_LAYOUT_BLOCK_SCALE_H

#include "plan/draft.h"
#include "plan/layout/derive.h"

typedef struct ml_block_scale {
    const ml_entry *expected;
    const int64_t *block; /* a length for each dimension of the weight */
} ml_block_scale;

/* Gives NULL unless the entry is a float8 weight with a block scale. A derived entry carries its
 * own; that of a saved one is found by name. */
maploc_status ml_block_scale_of(ml_draft *draft, const ml_entry *weight,
                                const ml_block_scale **found);

/* Gives the blocks that `length` positions from `start` on lie in. False if a cut there would break
 * one: the positions neither start with a block nor stay inside one. */
bool ml_blocks_under(int64_t block, int64_t start, int64_t length, int64_t *first, int64_t *count);

/* These follow the functions of derive.h. Each fails where blocks would be broken, and else gives
 * `made`, the result of that function, its block scale. */
maploc_status ml_block_scale_narrow(ml_draft *draft, ml_deriver *derive, const ml_entry *whole,
                                    size_t dim, int64_t start, ml_entry *made);
maploc_status ml_block_scale_join(ml_draft *draft, ml_deriver *derive, const ml_entry *const *parts,
                                  size_t count, size_t dim, bool stacks, ml_entry *made);
maploc_status ml_block_scale_arrange(ml_draft *draft, ml_deriver *derive, const ml_entry *whole,
                                     const ml_arrangement *arrangement, ml_entry *made);

/* Fails where `scale` comes from the weight's saved scale, and is not what the weight needs. */
maploc_status ml_block_scale_require(ml_deriver *derive, const ml_listed *weight,
                                     const ml_listed *scale);

/* After the last step: fails if the scale that some weight needs is not among the listing's
 * tensors. */
maploc_status ml_block_scales_require_all(ml_draft *draft, ml_deriver *derive);

#endif
