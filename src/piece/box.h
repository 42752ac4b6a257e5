/* A box is the shape of a piece: axes that each have a length, a stride in the origin and a stride
 * in the result. This simplifies boxes, and walks over their positions. */
#ifndef ML_PIECE_BOX_H
#define ML_PIECE_BOX_H

#include "piece/piece.h"

/* Axes of length 1 are dropped, and each other at least doubles the count of elements, which is
 * below 2^63. So a box has at most 62, and part.c may add one while it works. */
enum {
    ML_MOST_AXES = 64
};

/* Outermost axis first. It has at least one. */
typedef struct ml_box {
    size_t axis_count;
    ml_axis axes[ML_MOST_AXES];
} ml_box;

typedef enum ml_box_order {
    ML_ORIGIN_ORDER,
    ML_RESULT_ORDER
} ml_box_order;

void ml_box_of_piece(ml_box *box, const ml_piece *piece);

/* The box that moves a tensor from its own strides to row-major order. The tensor has been through
 * ml_tensor_measure, and is not empty. For a packed dtype, each byte counts as one element. */
void ml_box_of_view(ml_box *box, const maploc_tensor *view);

/* The axis of a run. */
static inline ml_axis ml_run_axis(uint64_t length) {
    return (ml_axis){.length = length, .from = 1, .to = 1};
}

/* Whether the elements are neighbours on both sides. Call ml_box_arrange first. */
static inline bool ml_box_is_run(const ml_box *box) {
    return box->axis_count == 1 && box->axes[0].from == 1 && box->axes[0].to == 1 &&
           box->axes[0].scale == 0;
}

/* The axis that visits every `step`th position of this one. */
static inline ml_axis ml_axis_every(const ml_axis *axis, uint64_t step) {
    return (ml_axis){axis->length / step, axis->from * step, axis->to * step, axis->scale * step};
}

/* How many elements of the origin lie from the piece's first through its last, gaps included. */
uint64_t ml_piece_span(const ml_piece *piece);

/* Orders the axes by falling stride on one side, and joins those that continue each other. */
void ml_box_arrange(ml_box *box, ml_box_order order);

/* Visits every position along the axes, going `step` at a time along the last. */
typedef struct ml_walk {
    const ml_axis *axes;
    size_t axis_count;
    uint64_t step;
    uint64_t from, to, scale; /* the offsets of this position */
    uint64_t length;          /* the step from here, cut at the axis's end */
    uint64_t at[ML_MOST_AXES];
} ml_walk;

void ml_walk_start(ml_walk *walk, const ml_axis *axes, size_t axis_count, uint64_t step);
bool ml_walk_next(ml_walk *walk);

#endif
