#include "format/distributed/dtensor.h"

#include "base/checked.h"
#include "base/geometry.h"

#include <stdlib.h>
#include <string.h>

enum {
    MOST_MESH_AXES = 32
};

typedef struct mesh_axis {
    int64_t length, position;
    int64_t dim;    /* that it splits, or -1 */
    int64_t groups; /* into which the dimension falls first; 1 unless it is strided */
} mesh_axis;

typedef struct stretch {
    int64_t start, count;
    int64_t local; /* where it starts in the local tensor */
} stretch;

/* A rank's positions along one dimension. */
typedef ML_VECTOR(stretch) stretches;

typedef struct reader {
    ml_reading *reading;
    ml_whole *whole;
    const char *file;
    maploc_error *error;
    mesh_axis axes[MOST_MESH_AXES];
    size_t axis_count;
    const maploc_value *orders; /* shard_order, where it counts */
    stretches *dims, spare;
} reader;

static maploc_status unknown(const reader *in, const char *what) {
    return ml_fail(in->error, MAPLOC_ERROR_UNSUPPORTED,
                   "tensor \"%.300s\" in %.200s is a DTensor with %s; save its full_tensor(), or "
                   "save with torch.distributed.checkpoint",
                   in->whole->name, in->file, what);
}

static bool read_size(const maploc_value *value, int64_t *size) {
    return maploc_value_int(value, size) && *size >= 0;
}

/* ---- The mesh and the placements ---- */

/* Up to 2.8 a mesh is a tensor of ranks. Later it is a layout, in which an axis that was flattened
 * from several has all their lengths. */
static bool read_length(const maploc_value *mesh, size_t axis, int64_t *length) {
    const maploc_value *ranks = ml_value_find(mesh, "mesh"),
                       *layout = ml_value_find(mesh, "_layout");
    if (ranks && ranks->type == MAPLOC_VALUE_TENSOR) {
        if (axis >= ranks->tensor->ndim) return false;
        *length = ranks->tensor->shape[axis];
        return true;
    }
    const maploc_value *axes = ml_value_find(layout, "axes"),
                       *shape = ml_value_find(layout, "shape");
    if (axes)
        shape = ml_value_find(maploc_value_at(axes, axis), "shape");
    else if (axis > 0 || maploc_value_type_of(shape) != MAPLOC_VALUE_INT)
        shape = maploc_value_at(shape, axis);
    if (!shape || shape->type == MAPLOC_VALUE_INT) return read_size(shape, length);
    *length = 1;
    for (size_t i = 0; i < maploc_value_count(shape); i++) {
        int64_t factor;
        if (i == MOST_MESH_AXES || !read_size(maploc_value_at(shape, i), &factor) ||
            __builtin_mul_overflow(*length, factor, length))
            return false;
    }
    return true;
}

static maploc_status read_placement(reader *in, const maploc_value *placement, mesh_axis *axis) {
    if (maploc_value_type_of(placement) != MAPLOC_VALUE_OBJECT) return unknown(in, "no placements");
    const char *dot = strrchr(placement->text, '.'), *kind = dot ? dot + 1 : placement->text;
    axis->dim = -1;
    axis->groups = 1;
    if (strcmp(kind, "Replicate") == 0 || axis->length == 1) return MAPLOC_OK;
    if (strstr(kind, "Partial"))
        return ml_fail(in->error, MAPLOC_ERROR_UNSUPPORTED,
                       "tensor \"%.300s\" in %.200s is a partial sum, which no rank has added up; "
                       "redistribute it to Replicate or Shard, and save it again",
                       in->whole->name, in->file);
    bool strided = strcmp(kind, "_StridedShard") == 0;
    const maploc_value *groups = ml_value_find(placement, "split_factor");
    if (strided) in->orders = NULL;
    if ((!strided && strcmp(kind, "Shard") != 0) ||
        !maploc_value_int(ml_value_find(placement, "dim"), &axis->dim) ||
        (strided && (!read_size(groups, &axis->groups) || axis->groups == 0)))
        return unknown(in, "a placement that is not known");
    if (axis->dim < 0) axis->dim += (int64_t)in->whole->ndim;
    if ((uint64_t)axis->dim < in->whole->ndim) return MAPLOC_OK;
    return unknown(in, "a placement along a dimension that it lacks");
}

static maploc_status read_axes(reader *in, const maploc_value *spec, const maploc_value *place) {
    const maploc_value *placements = ml_value_find(spec, "placements");
    in->axis_count = maploc_value_count(place);
    in->orders = ml_value_find(spec, "shard_order");
    if (in->axis_count > MOST_MESH_AXES || maploc_value_count(placements) != in->axis_count)
        return unknown(in, "placements that do not fit its mesh");
    for (size_t i = 0; i < in->axis_count; i++) {
        mesh_axis *axis = &in->axes[i];
        if (!read_length(ml_value_find(spec, "mesh"), i, &axis->length) ||
            !read_size(maploc_value_at(place, i), &axis->position) ||
            axis->position >= axis->length || axis->length > INT32_MAX)
            return unknown(in, "a mesh of a form that is not known");
        ML_TRY(read_placement(in, maploc_value_at(placements, i), axis));
    }
    return MAPLOC_OK;
}

/* ---- Splitting one dimension ---- */

static int64_t length_of(const stretches *dim) {
    return dim->count ? dim->items[dim->count - 1].local + dim->items[dim->count - 1].count : 0;
}

/* Adds the local positions from `first` to `end` to the spare list. Calls come in rising order, so
 * `next` keeps the stretch at which the search goes on. False when out of memory. */
static bool take(reader *in, const stretches *from, size_t *next, int64_t first, int64_t end) {
    for (; *next < from->count && first < end; ++*next) {
        const stretch *one = &from->items[*next];
        int64_t one_end = one->local + one->count, last = end < one_end ? end : one_end;
        if (first >= one_end) continue;
        stretch taken = {one->start + first - one->local, last - first, length_of(&in->spare)};
        if (!ML_PUSH(&in->spare, taken)) return false;
        first = last;
        if (last < one_end) break;
    }
    return true;
}

static maploc_status split(reader *in, const mesh_axis *axis, stretches *dim) {
    uint64_t length = (uint64_t)length_of(dim), groups = (uint64_t)axis->groups;
    uint64_t group = length / groups + (length % groups != 0);
    ML_TRY(ml_limit_spend(&in->reading->limits, ML_LIMIT_VALUES,
                          ml_min(groups, length) + dim->count, in->error));
    in->spare.count = 0;
    size_t next = 0;
    for (uint64_t first = 0; first < length; first += group) {
        uint64_t start, count;
        ml_rank_share(ml_min(group, length - first), (int)axis->position, (int)axis->length, &start,
                      &count);
        if (!take(in, dim, &next, (int64_t)(first + start), (int64_t)(first + start + count)))
            return ml_fail_memory(in->error);
    }
    stretches old = *dim;
    *dim = in->spare;
    in->spare = old;
    return MAPLOC_OK;
}

/* The axes that split a dimension, where the DTensor gives their order; else NULL. */
static const maploc_value *order_of(const reader *in, size_t dim) {
    for (size_t i = 0; i < maploc_value_count(in->orders) && i < MOST_MESH_AXES; i++) {
        const maploc_value *entry = maploc_value_at(in->orders, i);
        int64_t its_dim;
        if (read_size(maploc_value_at(entry, 0), &its_dim) && (size_t)its_dim == dim)
            return maploc_value_at(entry, 1);
    }
    return NULL;
}

static maploc_status find_stretches(reader *in, size_t dim) {
    stretches *own = &in->dims[dim];
    if (!ML_PUSH(own, (stretch){.count = in->whole->shape[dim]})) return ml_fail_memory(in->error);
    const maploc_value *order = order_of(in, dim);
    for (size_t i = 0; i < in->axis_count; i++) {
        int64_t axis = (int64_t)i;
        if (order && !read_size(maploc_value_at(order, i), &axis)) break;
        if ((size_t)axis < in->axis_count && in->axes[axis].dim == (int64_t)dim)
            ML_TRY(split(in, &in->axes[axis], own));
    }
    return MAPLOC_OK;
}

/* ---- The shards: one for each choice of a stretch along every dimension ---- */

static maploc_status add_box(reader *in, const ml_saved_tensor *local, uint64_t choice) {
    size_t ndim = local->ndim;
    ML_TRY(ml_limit_spend(&in->reading->limits, ML_LIMIT_VALUES, 4 + ndim, in->error));
    int64_t *start = ML_NEW(in->reading->arena, int64_t, 2 * ndim);
    if (!start) return ml_fail_memory(in->error);
    int64_t *shape = start + ndim;
    ml_saved_shard shard = {.view = *local, .start = start, .file = in->file};
    shard.view.shape = shape;
    for (size_t i = 0; i < ndim; choice /= in->dims[i++].count) {
        const stretch *one = &in->dims[i].items[choice % in->dims[i].count];
        start[i] = one->start;
        shape[i] = one->count;
        int64_t skipped, *offset = &shard.view.offset;
        /* A negative offset is refused with the other bounds. */
        if (*offset < 0 || __builtin_mul_overflow(one->local, local->stride[i], &skipped) ||
            __builtin_add_overflow(*offset, skipped, offset))
            *offset = -1;
    }
    return ml_whole_add(in->whole, &shard, in->error);
}

static maploc_status add_boxes(reader *in, const ml_saved_tensor *local) {
    uint64_t count = 1;
    bool fits = local->ndim == in->whole->ndim;
    for (size_t i = 0; i < in->whole->ndim; i++) {
        ML_TRY(find_stretches(in, i));
        if (length_of(&in->dims[i]) == 0)
            return MAPLOC_OK; /* its local shape may be any empty one */
        fits = fits && local->shape[i] == length_of(&in->dims[i]);
        if (!ml_multiply(count, in->dims[i].count, &count)) count = UINT64_MAX;
    }
    if (!fits) return unknown(in, "a local shape that its placements do not give");
    for (uint64_t choice = 0; choice < count; choice++) ML_TRY(add_box(in, local, choice));
    return MAPLOC_OK;
}

maploc_status ml_add_dtensor(ml_reading *reading, const maploc_value *dtensor, const char *file,
                             ml_whole *whole, const maploc_value **place, maploc_error *error) {
    reader in = {.reading = reading, .whole = whole, .file = file, .error = error};
    const maploc_value *spec = ml_value_find(dtensor, "_spec");
    const maploc_value *local = ml_value_find(dtensor, "_local_tensor");
    *place = ml_value_find(spec, "mesh._coordinate_on_dim");
    if (!*place) return unknown(&in, "a mesh of a form that is not known");
    if ((*place)->type == MAPLOC_VALUE_NONE) {
        *place = NULL;
        return MAPLOC_OK;
    }
    /* The result of a collective is wrapped until it is used. */
    if (local && local->type == MAPLOC_VALUE_OBJECT && strstr(local->text, "AsyncCollectiveTensor"))
        local = ml_value_find(local, "elem");
    if (!local || local->type != MAPLOC_VALUE_TENSOR)
        return unknown(&in, "a local part that is no plain tensor");
    ML_TRY(read_axes(&in, spec, *place));
    in.dims = calloc(whole->ndim + 1, sizeof *in.dims);
    if (!in.dims) return ml_fail_memory(error);
    maploc_status status = add_boxes(&in, local->tensor);
    for (size_t i = 0; i < whole->ndim; i++) free(in.dims[i].items);
    free(in.dims);
    free(in.spare.items);
    return status;
}
