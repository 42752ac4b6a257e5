/* One layout step going over the listing. It meets each tensor in turn, and says what stands in its
 * place afterwards; layout.c runs the passes. */
#ifndef ML_PLAN_LAYOUT_PASS_H
#define ML_PLAN_LAYOUT_PASS_H

#include "plan/layout/block_scale.h"

typedef struct ml_pass {
    ml_draft *draft;
    ml_deriver derive;
    const ml_layout_step *step;
    size_t position; /* in the listing, of the tensor that it is at */
    ml_captures captures;
    size_t matches;
    ml_listed *listed;    /* the listing's items, once a pass has changed it */
    ML_VECTOR(bool) used; /* for each tensor: it went into a result, and is gone */
    ML_VECTOR(ml_listed) results;
    ML_VECTOR(size_t) positions; /* for each result, where the pass was */
} ml_pass;

/* Lists an entry under this name, which lasts, or under a template filled with the captures. */
maploc_status ml_pass_put(ml_pass *pass, ml_span name, const ml_entry *entry);
maploc_status ml_pass_put_as(ml_pass *pass, const ml_template *name, const ml_entry *entry);

/* The tensor that a template names with the captures. `position` is ML_NOT_FOUND for none. */
maploc_status ml_pass_find(ml_pass *pass, const ml_template *template, ml_span *name,
                           size_t *position);

/* Refuses what cannot be taken apart, and marks the tensor as used. */
maploc_status ml_pass_use(ml_pass *pass, size_t position);

/* Starts a failure's message with the tensor's name and shape. */
maploc_status ml_pass_blame(ml_pass *pass, const ml_listed *tensor, maploc_status status);

/* Each is called for a tensor that matches the step's first template, and puts the results that
 * stand in its place. The tensor itself stays unless it is marked as used. */
typedef maploc_status (*ml_step_fn)(ml_pass *pass, const ml_listed *tensor);

/* one_tensor.c */
maploc_status ml_step_rename(ml_pass *pass, const ml_listed *tensor);
maploc_status ml_step_alias(ml_pass *pass, const ml_listed *tensor);
maploc_status ml_step_split(ml_pass *pass, const ml_listed *tensor);
maploc_status ml_step_rearrange(ml_pass *pass, const ml_listed *tensor);
maploc_status ml_step_shard(ml_pass *pass, const ml_listed *tensor);

/* join.c. ml_step_require_joined runs after the pass, for each tensor that was not used. It fails
 * for one that should have been a part, which means that its first part or an earlier number is
 * missing. */
maploc_status ml_step_join(ml_pass *pass, const ml_listed *tensor);
maploc_status ml_step_stack(ml_pass *pass, const ml_listed *tensor);
maploc_status ml_step_require_joined(ml_pass *pass, const ml_listed *tensor);

/* dequantize.c */
maploc_status ml_step_dequantize(ml_pass *pass, const ml_listed *tensor);

#endif
