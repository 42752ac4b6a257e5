/* The notation of einops' rearrange, such as "(h two d) i -> (h d two) i". Each side lists the
 * dimensions, and brackets make one dimension of several factors. "..." stands for any further
 * dimensions, and "1" or "()" for one of length 1. */
#ifndef ML_PLAN_LAYOUT_NOTATION_H
#define ML_PLAN_LAYOUT_NOTATION_H

#include "base/arena.h"

typedef struct ml_notation ml_notation;

/* Borrows the text and the names of the sizes only during the call. */
maploc_status ml_notation_read(const char *text, const maploc_axis_size *sizes, size_t size_count,
                               ml_arena *arena, const ml_notation **made, maploc_error *error);

typedef struct ml_factor {
    uint64_t length;
    size_t from_dim, to_dim;
} ml_factor;

/* What a notation does to one shape. */
typedef struct ml_arrangement {
    ml_factor *factors;  /* in the order of the left side */
    const size_t *order; /* their positions, in the order of the right side */
    size_t count;
    size_t ndim; /* of the result */
} ml_arrangement;

/* Where the shape does not fit, the error says why, and names neither tensor nor step. */
maploc_status ml_notation_apply(const ml_notation *notation, const maploc_tensor *tensor,
                                ml_arena *arena, ml_arrangement *made, maploc_error *error);

#endif
