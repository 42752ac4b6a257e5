/* Walking over the elements of a piece. */
#ifndef ML_PIECE_BOX_H
#define ML_PIECE_BOX_H

#include "piece/piece.h"

/* Axes of length 1 are dropped, so fewer than 2^63 elements have at most 62; one may be added. */
enum {
    ML_MOST_AXES = 64
};

/* Outermost axis first. It has at least one. */
typedef struct ml_box {
    size_t rank;
    ml_axis axes[ML_MOST_AXES];
} ml_box;

typedef enum ml_box_order {
    ML_ORIGIN_ORDER,
    ML_RESULT_ORDER
} ml_box_order;

void ml_box_of_piece(ml_box *box, const ml_piece *piece);

/* From a measured tensor's strides to row-major order. It has elements. Those of a packed dtype
 * count as their bytes. */
void ml_box_of_view(ml_box *box, const maploc_tensor *view);

/* The axis of a run. */
static inline ml_axis ml_run_axis(uint64_t length) {
    return (ml_axis){.length = length, .from = 1, .to = 1};
}

/* For an arranged box. */
static inline bool ml_box_is_run(const ml_box *box) {
    return box->rank == 1 && box->axes[0].from == 1 && box->axes[0].to == 1 &&
           box->axes[0].scale == 0;
}

/* The axis that visits every `step`th position of this one. */
static inline ml_axis ml_axis_every(const ml_axis *axis, uint64_t step) {
    return (ml_axis){axis->length / step, axis->from * step, axis->to * step, axis->scale * step};
}

/* The elements of its origin from a piece's first to its last. */
uint64_t ml_piece_span(const ml_piece *piece);

/* Orders the axes by falling stride on one side, and joins those that continue each other. */
void ml_box_arrange(ml_box *box, ml_box_order order);

/* Visits every position along the first `rank` axes, going `step` at a time along the last. */
typedef struct ml_walk {
    const ml_axis *axes;
    size_t rank;
    uint64_t step;
    uint64_t from, to, scale; /* the offsets of this position */
    uint64_t length;          /* the step from here, cut at the axis's end */
    uint64_t at[ML_MOST_AXES];
} ml_walk;

void ml_walk_start(ml_walk *walk, const ml_axis *axes, size_t rank, uint64_t step);
bool ml_walk_next(ml_walk *walk);

#endif
