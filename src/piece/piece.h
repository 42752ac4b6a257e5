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

/* Applied in the order swap, conjugate and negate, cast. A piece with a scale is multiplied by that
 * in float32, and rounded to `product`, before the cast. */
typedef struct ml_conversion {
    maploc_dtype from, to;
    bool swap, conjugate, negate;
    maploc_dtype product; /* unset without a scale */
} ml_conversion;

#define ML_PLAIN_BYTES ((ml_conversion){.from = MAPLOC_UINT8, .to = MAPLOC_UINT8})

static inline bool ml_converts(const ml_conversion *conversion) {
    return conversion->from != conversion->to || conversion->swap || conversion->conjugate ||
           conversion->negate;
}

typedef struct ml_axis {
    uint64_t length;
    uint64_t from, to; /* strides in the origin and in the result */
    uint64_t scale;    /* and in the scale, if there is one */
} ml_axis;

/* All numbers count elements. No two elements have one place in the result. */
typedef struct ml_piece {
    ml_origin origin;
    ml_conversion conversion;
    uint32_t axis_count;          /* 0 for a run: neighbours on both sides, which have one factor */
    const ml_axis *axes;          /* none has the length 0 */
    uint64_t count;               /* of its elements */
    uint64_t from, to;            /* where the first one stands in the origin and in the result */
    const struct ml_scale *scale; /* NULL for none */
    uint64_t scale_at;            /* the first element's factor in it */
    const char *name;             /* of the saved tensor that it is from; may be NULL */
} ml_piece;

typedef struct ml_pieces {
    const ml_piece *items;
    size_t count;
} ml_pieces;

/* The factors that pieces are multiplied by: a floating tensor, whose own pieces have no scale. */
typedef struct ml_scale {
    ml_pieces pieces;
    uint64_t count; /* of its elements */
    size_t id;      /* equal for copies of one scale, within a plan */
} ml_scale;

#endif
