#include "piece/box.h"

#include "base/checked.h"

#include <string.h>

void ml_box_of_piece(ml_box *box, const ml_piece *piece) {
    box->axis_count = 0;
    if (piece->axis_count == 0) box->axes[box->axis_count++] = ml_run_axis(piece->count);
    for (size_t i = 0; i < piece->axis_count; i++)
        if (piece->axes[i].length > 1) box->axes[box->axis_count++] = piece->axes[i];
    if (box->axis_count == 0) box->axes[box->axis_count++] = ml_run_axis(1);
}

void ml_box_of_view(ml_box *box, const maploc_tensor *view) {
    box->axis_count = 0;
    if (view->contiguous) {
        box->axes[box->axis_count++] = ml_run_axis(view->nbytes / maploc_dtype_size(view->dtype));
        return;
    }
    uint64_t inner = view->numel;
    for (size_t i = 0; i < view->ndim; i++) {
        uint64_t length = (uint64_t)view->shape[i];
        inner /= length;
        if (length > 1)
            box->axes[box->axis_count++] = (ml_axis){length, (uint64_t)view->stride[i], inner, 0};
    }
}

uint64_t ml_piece_span(const ml_piece *piece) {
    uint64_t span = piece->axis_count ? 1 : piece->count;
    for (size_t i = 0; i < piece->axis_count; i++)
        span += (piece->axes[i].length - 1) * piece->axes[i].from;
    return span;
}

static uint64_t stride_in(const ml_axis *axis, ml_box_order order) {
    return order == ML_ORIGIN_ORDER ? axis->from : axis->to;
}

void ml_box_arrange(ml_box *box, ml_box_order order) {
    ml_axis *axes = box->axes;
    for (size_t i = 1; i < box->axis_count; i++) {
        ml_axis moved = axes[i];
        size_t at = i;
        for (; at > 0 && stride_in(&axes[at - 1], order) < stride_in(&moved, order); at--)
            axes[at] = axes[at - 1];
        axes[at] = moved;
    }
    size_t kept = 0;
    for (size_t i = 0; i < box->axis_count; i++) {
        ml_axis axis = axes[i];
        if (axis.length == 1) continue;
        if (kept > 0 && axes[kept - 1].from == axis.from * axis.length &&
            axes[kept - 1].to == axis.to * axis.length &&
            axes[kept - 1].scale == axis.scale * axis.length)
            axis.length *= axes[--kept].length;
        axes[kept++] = axis;
    }
    if (kept == 0) axes[kept++] = ml_run_axis(1);
    box->axis_count = kept;
}

void ml_walk_start(ml_walk *walk, const ml_axis *axes, size_t axis_count, uint64_t step) {
    walk->axes = axes;
    walk->axis_count = axis_count;
    walk->step = step;
    walk->from = walk->to = walk->scale = 0;
    walk->length = ml_min(step, axes[axis_count - 1].length);
    memset(walk->at, 0, axis_count * sizeof *walk->at);
}

bool ml_walk_next(ml_walk *walk) {
    size_t last = walk->axis_count - 1;
    for (size_t i = walk->axis_count; i-- > 0;) {
        const ml_axis *axis = &walk->axes[i];
        uint64_t step = i == last ? walk->step : 1;
        if (step < axis->length - walk->at[i]) {
            walk->at[i] += step;
            walk->from += step * axis->from;
            walk->to += step * axis->to;
            walk->scale += step * axis->scale;
            walk->length = ml_min(walk->step, walk->axes[last].length - walk->at[last]);
            return true;
        }
        walk->from -= walk->at[i] * axis->from;
        walk->to -= walk->at[i] * axis->to;
        walk->scale -= walk->at[i] * axis->scale;
        walk->at[i] = 0;
    }
    return false;
}
