/* A step of a policy's layout, as it was given and checked. */
#ifndef ML_PLAN_LAYOUT_STEP_H
#define ML_PLAN_LAYOUT_STEP_H

#include "plan/layout/notation.h"
#include "plan/layout/template.h"

typedef enum ml_step_kind {
    ML_STEP_RENAME,
    ML_STEP_ALIAS,
    ML_STEP_SPLIT,
    ML_STEP_JOIN,
    ML_STEP_STACK,
    ML_STEP_REARRANGE,
    ML_STEP_SHARD,
    ML_STEP_DEQUANTIZE,
    ML_STEP_KINDS
} ml_step_kind;

/* Its key in a policy file. */
const char *ml_step_name(ml_step_kind kind);

typedef struct ml_layout_step {
    ml_step_kind kind;
    bool optional;
    const ml_template *from, *to; /* the first of `from` is matched. A scale is the second */
    size_t from_count, to_count;
    int dim;
    const int64_t *lengths; /* of a split's parts, or of a block; NULL where none are given */
    size_t length_count;
    int64_t unit; /* 0 where none is given */
    maploc_dtype dtype;
    const ml_notation *notation;
} ml_layout_step;

#endif
