#include "transfer/task.h"

#include "base/dtype.h"
#include "transfer/tiling.h"

#include <assert.h>
#include <stdlib.h>

/* A read steps over a zip entry's header, but not over weights that nobody wants. */
#define LARGEST_HEADER_GAP ML_KIB

#define SMALLEST_RANGE (4 * ML_KIB)
#define LARGEST_RANGE ML_GIB
#define LARGEST_RANGE_GAP (256 * ML_KIB)

enum {
    TASKS_PER_RANGE = 8, /* so that whole tasks come near its size */
    GAPS_PER_RANGE = 16
};

uint64_t ml_range_bytes(const ml_source *source) {
    return source->read_bytes ? ml_min(ml_max(source->read_bytes, SMALLEST_RANGE), LARGEST_RANGE)
                              : 0;
}

uint64_t ml_largest_read_gap(const ml_source *source) {
    return ml_max(ml_min(ml_range_bytes(source) / GAPS_PER_RANGE, LARGEST_RANGE_GAP),
                  LARGEST_HEADER_GAP);
}

uint64_t ml_largest_task(const ml_record *record) {
    uint64_t range = ml_range_bytes(record->source);
    return range ? ml_min(ml_max(range / TASKS_PER_RANGE, SMALLEST_RANGE), ML_JOB_BYTES)
                 : ML_JOB_BYTES;
}

static bool is_plain_host_run(const ml_task *task) {
    const ml_record *record = task->piece->origin.record;
    return record && !record->compressed && task->gpu == ML_NO_GPU && !task->axes &&
           !task->verify_only && !task->overlaps && !ml_converts(&task->piece->conversion);
}

static uint64_t slab_offset_of(const ml_task *task) {
    return task->buffer->slab_offset + task->to * maploc_dtype_size(task->piece->conversion.to);
}

bool ml_tasks_adjoin(const ml_task *before, const ml_task *task) {
    if (!is_plain_host_run(before) || !is_plain_host_run(task)) return false;
    const ml_record *from = before->piece->origin.record, *to = task->piece->origin.record;
    if (from->source != to->source || from->offset + before->end != to->offset + task->start)
        return false;
    if (task->piece == before->piece) return true;
    return before->buffer->destination == ML_TO_SLAB && task->buffer->destination == ML_TO_SLAB &&
           before->buffer->slab == task->buffer->slab &&
           slab_offset_of(before) + (before->end - before->start) == slab_offset_of(task);
}

/* Runs that are read in ranges are cut at round offsets of their file. Servers keep and hash files
 * in parts of such sizes, and a request that starts or ends inside one costs them all of it. */
static uint64_t elements_until_round_offset(const ml_record *record, uint64_t from, size_t size) {
    uint64_t most = ml_largest_task(record);
    return ml_min((most - (record->offset + from * size) % most + size - 1) / size, most / size);
}

static maploc_status add(ml_tasks *tasks, ml_task task, maploc_error *error) {
    task.share = ML_NO_SHARE;
    return ML_PUSH(tasks, task) ? MAPLOC_OK : ml_fail_memory(error);
}

static maploc_status add_run(ml_tasks *tasks, ml_task task, maploc_error *error) {
    const ml_buffer *buffer = task.buffer;
    const ml_piece *piece = task.piece;
    uint64_t from = piece->from, to = piece->to, count = piece->count;
    size_t from_size = maploc_dtype_size(piece->conversion.from);
    size_t to_size = maploc_dtype_size(piece->conversion.to);
    uint64_t base = buffer->destination == ML_TO_SLAB ? buffer->slab_offset : 0;
    const ml_record *record = piece->origin.record;
    bool in_ranges = record && ml_range_bytes(record->source) > 0;
    while (count > 0) {
        uint64_t until_cut = in_ranges
                                 ? elements_until_round_offset(record, from, from_size)
                                 : (ML_JOB_BYTES - (base + to * to_size) % ML_JOB_BYTES) / to_size;
        uint64_t taken = ml_min(count, until_cut);
        task.start = from * from_size;
        task.end = (from + taken) * from_size;
        task.to = to;
        task.ends_job = taken == until_cut;
        ML_TRY(add(tasks, task, error));
        from += taken;
        to += taken;
        count -= taken;
    }
    return MAPLOC_OK;
}

/* `task` has what all of the piece's tasks have in common. */
static maploc_status add_piece(ml_tasks *tasks, ml_task task, const ml_demands *demands,
                               ml_arena *arena, maploc_error *error) {
    const ml_piece *piece = task.piece;
    const float *first_factor = task.factor;
    if (piece->axis_count == 0) return add_run(tasks, task, error);
    ml_box box;
    ml_box_of_piece(&box, piece);
    ml_box_arrange(&box, ML_ORIGIN_ORDER);
    if (ml_box_is_run(&box)) return add_run(tasks, task, error);

    size_t size = maploc_dtype_size(piece->conversion.from);
    ml_tiling cut = ml_tiling_choose(demands, piece, &box);
    task.axis_count = (uint8_t)(box.axis_count - cut.axis);
    task.axes = ml_arena_copy(arena, &box.axes[cut.axis], task.axis_count * sizeof(ml_axis));
    if (!task.axes) return ml_fail_memory(error);
    ml_walk walk;
    ml_walk_start(&walk, box.axes, cut.axis + 1, cut.rows);
    do {
        task.rows = walk.length;
        task.start = (piece->from + walk.from) * size;
        task.end = task.start + ml_tile_span(task.axes, task.rows, cut.inner) * size;
        task.to = piece->to + walk.to;
        if (first_factor) task.factor = first_factor + walk.scale;
        ML_TRY(add(tasks, task, error));
    } while (ml_walk_next(&walk));
    return MAPLOC_OK;
}

static bool has_sign(maploc_dtype dtype) {
    ml_dtype_kind kind = ml_dtype_kind_of(dtype);
    return kind == ML_KIND_FLOAT || kind == ML_KIND_COMPLEX || kind == ML_KIND_SIGNED ||
           kind == ML_KIND_UNSIGNED;
}

static maploc_status add_buffer(ml_tasks *tasks, const ml_buffer *buffer, const ml_scales *scales,
                                const ml_demands *demands, ml_arena *arena, maploc_error *error) {
    if (buffer->destination == ML_TO_NOWHERE) return MAPLOC_OK;
    for (size_t i = 0; i < buffer->piece_count; i++) {
        const ml_piece *piece = &buffer->pieces[i];
        assert(!piece->origin.record || !piece->origin.record->chunk); /* see chunks.h */
        ml_task task = {.buffer = buffer,
                        .piece = piece,
                        .factor = ml_scales_factor(scales, piece),
                        .verify_only = buffer->destination == ML_TO_MAPPING,
                        .gpu = ml_buffer_gpu(buffer),
                        .stage = ml_scales_stage(scales, buffer, piece)};
        /* A task that reads nothing still makes the record known to the verifier. */
        if (task.verify_only) return add(tasks, task, error);
        if (piece->conversion.negate && !has_sign(piece->conversion.from))
            return ml_fail(error, MAPLOC_ERROR_UNSUPPORTED,
                           "tensor \"%.300s\" is marked as negated, which means nothing for %s",
                           ml_task_name(&task), maploc_dtype_name(piece->conversion.from));
        ML_TRY(add_piece(tasks, task, demands, arena, error));
    }
    return MAPLOC_OK;
}

maploc_status ml_tasks_add(ml_tasks *tasks, const ml_scales *scales, ml_arena *arena,
                           maploc_error *error) {
    const ml_work *work = &scales->work;
    ml_demands demands = {0};
    bool ready = ML_RESERVE(tasks, work->buffer_count + 64) && ml_demands_add(&demands, work);
    maploc_status status = ready ? MAPLOC_OK : ml_fail_memory(error);
    for (size_t i = 0; status == MAPLOC_OK && i < work->buffer_count; i++)
        status = add_buffer(tasks, &work->buffers[i], scales, &demands, arena, error);
    ml_demands_free(&demands);
    return status;
}

static int compare_origins(const void *left, const void *right) {
    const ml_task *a = left, *b = right;
    const ml_record *x = a->piece->origin.record, *y = b->piece->origin.record;
    int order = 0;
    if (!x || !y)
        order = ml_order((uintptr_t)a->piece->origin.memory, (uintptr_t)b->piece->origin.memory);
    else if (x->source != y->source)
        order = ml_order((uintptr_t)x->source, (uintptr_t)y->source);
    else
        order = ml_order(x->offset, y->offset);
    return order ? order : ml_order(a->start, b->start);
}

static int compare_for_jobs(const void *left, const void *right) {
    const ml_task *a = left, *b = right;
    int order = ml_order(a->stage, b->stage);
    if (!order) order = a->gpu - b->gpu;
    return order ? order : compare_origins(left, right);
}

void ml_tasks_sort(ml_tasks *tasks, bool for_jobs) {
    int (*compare)(const void *, const void *) = for_jobs ? compare_for_jobs : compare_origins;
    for (size_t i = 1; i < tasks->count; i++) {
        if (compare(&tasks->items[i - 1], &tasks->items[i]) <= 0) continue;
        qsort(tasks->items, tasks->count, sizeof *tasks->items, compare);
        return;
    }
}
