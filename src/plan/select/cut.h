/* What ranges and slices want of a tensor. cut.c works that out, and cut_scales.c judges it. */
#ifndef ML_PLAN_SELECT_CUT_H
#define ML_PLAN_SELECT_CUT_H

#include "plan/draft.h"

typedef struct ml_stretch {
    int64_t start, length;
    int64_t to; /* its start in the result */
} ml_stretch;

/* What is wanted of one dimension. */
typedef struct ml_choice {
    ml_stretch *stretches; /* none is empty */
    size_t count;
    int64_t length; /* of all together */
    bool ranged;
} ml_choice;

/* Hashes of cuts, to tell whether a weight and its block scale were cut alike. */
typedef struct ml_cut_signatures {
    uint64_t own;      /* 0 for a tensor that is whole */
    uint64_t of_scale; /* what its block scale's must be; 0 without one */
} ml_cut_signatures;

/* `choices` has one for each dimension. */
maploc_status ml_sign_cut(ml_draft *draft, const ml_entry *entry, const ml_choice *choices,
                          ml_cut_signatures *signatures);

/* `signatures` has one for each named tensor. */
maploc_status ml_warn_of_parted_scales(ml_draft *draft, const ml_cut_signatures *signatures);

#endif
