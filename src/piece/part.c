/* A piece knows only where its elements stand in row-major order, so an axis may run across the
 * rows of the shape that a caller has in mind: a run of 12 crosses two ends of rows of 4. The piece
 * is therefore split, one dimension after the other, until each axis moves along one dimension and
 * each fragment lies wholly inside or outside the part. That run becomes one fragment with the axes
 * 3 by 4. Had it started in the middle of a row, its head and its tail would be fragments too. */
#include "piece/part.h"

#include "base/checked.h"

#include <assert.h>
#include <stdlib.h>

enum {
    FREE_SPLITS = 1 << 16,
    SPLITS_PER_PIECE = 16
};

typedef struct ml_fragment {
    uint64_t from, to, scale_at;
    size_t dim;     /* the first that it has not been fitted to */
    uint64_t outer; /* the elements of that dimension and those inside it */
    ml_box box;
} fragment;

/* How far some of a fragment's axes lead, in the row-major tensor. */
typedef struct reach {
    ml_axis *widest;
    uint64_t span; /* from its first element to its last, along those axes */
} reach;

/* Picks the axes whose strides are below `outer`, and are multiples of `step` or else are not. */
static reach reach_of(fragment *of, uint64_t outer, uint64_t step, bool multiples) {
    reach found = {NULL, 0};
    for (ml_axis *axis = of->box.axes; axis < of->box.axes + of->box.axis_count; axis++) {
        if (axis->length == 1 || axis->to >= outer || (axis->to % step == 0) != multiples) continue;
        found.span += (axis->length - 1) * axis->to;
        if (!found.widest || axis->to > found.widest->to) found.widest = axis;
    }
    return found;
}

/* Cuts a fragment in two: `head` keeps the first `steps` along the axis, and the rest joins
 * `waiting`, in which the caller has reserved a place. */
static void split(ml_assembler *assembler, fragment *head, ml_axis *axis, uint64_t steps) {
    assert(steps > 0 && steps < axis->length);
    fragment *tail = &assembler->waiting.items[assembler->waiting.count++];
    *tail = *head;
    tail->from += steps * axis->from;
    tail->to += steps * axis->to;
    tail->scale_at += steps * axis->scale;
    tail->box.axes[axis - head->box.axes].length -= steps;
    axis->length = steps;
    assembler->splits++;
}

/* How many steps along the widest axis, from the element `first`, lie wholly before the element
 * `limit`; at least 1. */
static uint64_t steps_before(uint64_t limit, uint64_t first, const reach *along) {
    uint64_t last = first + along->span - (along->widest->length - 1) * along->widest->to;
    return last < limit ? (limit - 1 - last) / along->widest->to + 1 : 1;
}

/* Turns an axis into two: `period` steps, and how often they repeat. */
static void fold(ml_assembler *assembler, fragment *of, ml_axis *axis, uint64_t period) {
    if (axis->length % period) split(assembler, of, axis, axis->length / period * period);
    ml_axis repeats = ml_axis_every(axis, period);
    axis->length = period;
    ml_axis *unused = of->box.axes;
    while (unused < of->box.axes + of->box.axis_count && unused->length > 1) unused++;
    if (unused == of->box.axes + of->box.axis_count) of->box.axis_count++;
    assert(of->box.axis_count <= ML_MOST_AXES);
    *unused = repeats;
}

/* Makes one split towards a fragment in which no axis crosses the end of a row. False if it is
 * such already. */
static bool split_at_rows(ml_assembler *assembler, fragment *of, uint64_t row) {
    reach along = reach_of(of, of->outer, row, false);
    uint64_t column = of->to % row;
    if (column + along.span < row) return false;
    ml_axis *axis = along.widest;
    uint64_t steps = steps_before(row, column, &along);
    uint64_t period = row / ml_common_divisor(row, axis->to);
    /* A head that starts inside a row goes first, so that the rest folds into whole rows. */
    if (axis->length > period && (column < axis->to || steps == 1))
        fold(assembler, of, axis, period);
    else
        split(assembler, of, axis, steps);
    return true;
}

/* One step of work on a fragment. False once it is known to lie outside the part. */
static bool refine(ml_assembler *assembler, fragment *of, const ml_dim *dim) {
    uint64_t row = of->outer / dim->length;
    if (split_at_rows(assembler, of, row)) return true;
    reach along = reach_of(of, of->outer, row, true);
    uint64_t first = of->to % of->outer / row * row, last = first + along.span;
    uint64_t start = dim->start * row, end = start + dim->count * row;
    if (last < start || first >= end) return false;
    if (first < start || last >= end) {
        split(assembler, of, along.widest,
              steps_before(first < start ? start : end, first, &along));
    } else {
        of->dim++;
        of->outer = row;
    }
    return true;
}

/* Moves a fitted fragment from row-major order to the strides of the dimensions. */
static void restride(fragment *of, const ml_dim *dims, size_t ndim, uint64_t to) {
    bool moved[ML_MOST_AXES] = {false};
    uint64_t position = of->to, row = 1;
    for (const ml_dim *dim = dims + ndim; dim-- > dims; row *= dim->length) {
        uint64_t coordinate = position / row % dim->length;
        to += (coordinate - dim->start) * dim->stride;
        of->scale_at += coordinate * dim->scale_stride;
        for (size_t i = 0; i < of->box.axis_count; i++) {
            ml_axis *axis = &of->box.axes[i];
            if (moved[i] || axis->to / row >= dim->length) continue;
            assert(axis->length == 1 || axis->to % row == 0);
            axis->scale += axis->to / row * dim->scale_stride;
            axis->to = axis->to / row * dim->stride;
            moved[i] = true;
        }
    }
    of->to = to;
}

bool ml_piece_set_box(ml_piece *piece, ml_box *box, ml_arena *arena) {
    ml_box_arrange(box, ML_RESULT_ORDER);
    piece->count = 1;
    for (size_t i = 0; i < box->axis_count; i++) piece->count *= box->axes[i].length;
    bool is_run = ml_box_is_run(box);
    piece->axis_count = is_run ? 0 : (uint32_t)box->axis_count;
    piece->axes =
        is_run ? NULL : ml_arena_copy(arena, box->axes, box->axis_count * sizeof *box->axes);
    return is_run || piece->axes;
}

static maploc_status fit(ml_assembler *assembler, fragment *of, const ml_dim *dims, size_t ndim,
                         bool *inside, maploc_error *error) {
    for (*inside = true; *inside && of->dim < ndim;) {
        if (assembler->splits > FREE_SPLITS + SPLITS_PER_PIECE * assembler->taken)
            return ml_fail(
                error, MAPLOC_ERROR_LIMIT,
                "it would fall into more than %d pieces; load it without this regrouping, "
                "and rearrange it in memory",
                FREE_SPLITS);
        if (!ML_RESERVE(&assembler->waiting, 1)) return ml_fail_memory(error);
        *inside = refine(assembler, of, &dims[of->dim]);
    }
    return MAPLOC_OK;
}

static maploc_status add_piece(ml_assembler *assembler, const ml_piece *whole, uint64_t numel,
                               const ml_dim *dims, size_t ndim, uint64_t to, maploc_error *error) {
    fragment now = {
        .from = whole->from, .to = whole->to, .scale_at = whole->scale_at, .outer = numel};
    ml_box_of_piece(&now.box, whole);
    for (assembler->taken++;; now = assembler->waiting.items[--assembler->waiting.count]) {
        bool inside;
        ML_TRY(fit(assembler, &now, dims, ndim, &inside, error));
        if (inside) {
            restride(&now, dims, ndim, to);
            ml_piece made = *whole;
            made.from = now.from;
            made.to = now.to;
            made.scale_at = now.scale_at;
            if (!ml_piece_set_box(&made, &now.box, assembler->arena) ||
                !ML_PUSH(&assembler->pieces, made))
                return ml_fail_memory(error);
        }
        if (assembler->waiting.count == 0) return MAPLOC_OK;
    }
}

maploc_status ml_assembler_add(ml_assembler *assembler, ml_pieces tensor, const ml_dim *dims,
                               size_t ndim, uint64_t to, maploc_error *error) {
    uint64_t numel = 1;
    for (size_t i = 0; i < ndim; i++) {
        assert(ml_within(dims[i].start, dims[i].count, dims[i].length));
        if (dims[i].count == 0) return MAPLOC_OK;
        numel *= dims[i].length;
    }
    for (size_t i = 0; i < tensor.count; i++)
        ML_TRY(add_piece(assembler, &tensor.items[i], numel, dims, ndim, to, error));
    return MAPLOC_OK;
}

maploc_status ml_assembler_finish(ml_assembler *assembler, ml_piece **pieces, size_t *count,
                                  maploc_error *error) {
    *count = assembler->pieces.count;
    *pieces = ml_arena_copy(assembler->arena, assembler->pieces.items, *count * sizeof **pieces);
    assembler->pieces.count = 0;
    assembler->splits = assembler->taken = 0;
    return *pieces ? MAPLOC_OK : ml_fail_memory(error);
}

void ml_assembler_free(ml_assembler *assembler) {
    free(assembler->pieces.items);
    free(assembler->waiting.items);
}
