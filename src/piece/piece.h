/* A piece: some elements of one record, how they are converted, and where they stand in a result.
 * Every tensor is a shape and a list of pieces, and moving pieces is all that the executor does.
 *
 * The transpose of a saved 2x3 matrix is one piece with the axes {3, from 1, to 2} and
 * {2, from 3, to 1}. Two saved vectors of 5 elements that are joined are two runs, with `to` 0 and
 * 5. */
#ifndef ML_PIECE_PIECE_H
#define ML_PIECE_PIECE_H

#include "source/record.h"

/* A record, or else memory that is loaded already. */
typedef struct ml_origin {
    const ml_record *record;
    const void *memory;
    maploc_device device; /* of `memory` */
} ml_origin;

/* Applied in the order swap, conjugate and negate, cast. */
typedef struct ml_conversion {
    maploc_dtype from, to;
    bool swap, conjugate, negate;
} ml_conversion;

#define ML_PLAIN_BYTES ((ml_conversion){.from = MAPLOC_UINT8, .to = MAPLOC_UINT8})

static inline bool ml_converts(const ml_conversion *conversion) {
    return conversion->from != conversion->to || conversion->swap || conversion->conjugate ||
           conversion->negate;
}

typedef struct ml_axis {
    uint64_t length;
    uint64_t from, to; /* strides in the origin and in the result */
} ml_axis;

/* All numbers count elements. No two elements have one place in the result. */
typedef struct ml_piece {
    ml_origin origin;
    ml_conversion conversion;
    uint32_t rank;       /* 0 for a run, whose elements are neighbours on both sides */
    const ml_axis *axes; /* none has the length 0 */
    uint64_t count;      /* of its elements */
    uint64_t from, to;   /* where the first one stands in the origin and in the result */
} ml_piece;

#endif
