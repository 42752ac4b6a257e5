#include "transfer/overlap.h"

#define LONGEST_OVERLAPPING_RUN ML_MIB

enum {
    LARGEST_ELEMENT = 16
};

static void mark(ml_tasks *tasks) {
    ml_task *furthest = NULL; /* of the tasks so far in this record */
    for (size_t i = 0; i < tasks->count; i++) {
        ml_task *task = &tasks->items[i];
        const ml_record *record = task->piece->origin.record;
        task->overlaps = false;
        if (!record || task->start == task->end) continue;
        if (furthest && furthest->piece->origin.record != record) furthest = NULL;
        if (furthest && task->start < furthest->end) task->overlaps = furthest->overlaps = true;
        if (!furthest || task->end > furthest->end) furthest = task;
    }
}

/* Cuts at multiples of one step in the record, so that runs which overlap end together. */
static bool cut_run(ml_tasks *tasks, size_t position) {
    ml_task rest = tasks->items[position];
    uint64_t step = ml_min(ml_largest_task(rest.piece->origin.record), LONGEST_OVERLAPPING_RUN);
    step -= step % LARGEST_ELEMENT;
    for (uint64_t cut = (rest.start / step + 1) * step; cut < rest.end; cut += step) {
        ml_task head = rest;
        head.end = cut;
        head.ends_job = false;
        if (!ML_PUSH(tasks, head)) return false;
        rest.to += (cut - rest.start) / maploc_dtype_size(rest.piece->conversion.from);
        rest.start = cut;
    }
    tasks->items[position] = rest;
    return true;
}

/* Tasks that share a read or a decoder must be in one job, and a job has one `gpu`. */
static void keep_together(ml_tasks *tasks) {
    for (size_t i = 1; i < tasks->count; i++) {
        ml_task *task = &tasks->items[i];
        const ml_record *record = task->piece->origin.record;
        if (record && record == task[-1].piece->origin.record &&
            (record->compressed || (task->overlaps && task[-1].overlaps)))
            task->gpu = task[-1].gpu;
    }
}

maploc_status ml_tasks_find_overlaps(ml_tasks *tasks, maploc_error *error) {
    mark(tasks);
    size_t count = tasks->count;
    for (size_t i = 0; i < count; i++)
        if (tasks->items[i].overlaps && !tasks->items[i].axes && !cut_run(tasks, i))
            return ml_fail_memory(error);
    if (tasks->count > count) {
        ml_tasks_sort(tasks, false);
        mark(tasks);
    }
    keep_together(tasks);
    return MAPLOC_OK;
}
