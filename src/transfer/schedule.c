#include "transfer/schedule.h"

#include "transfer/caching.h"
#include "transfer/overlap.h"

#include <stdlib.h>

enum {
    /* Tasks that overlap share a job, but a chain of them would keep the other threads idle. So it
     * is cut once it has this many times the bytes of a job, or of the overlap if that is more.
     * Both jobs then read the overlap. */
    LONGEST_CHAIN = 32,

    /* A store's reads share its link, so those in flight all end late. A fill that is waited for
     * has about this share of its bytes in flight, or nothing would arrive before the end. */
    SHARE_IN_FLIGHT = 32,
    FEWEST_WAITED_READS = 8 /* at once, which still hide a server's delay */
};

#define SMALLEST_WAITED_RANGE (512 * ML_KIB)

/* Where in its record the task ends, together with those that start within it or them. */
static uint64_t end_of_overlaps(const ml_task *task, const ml_task *end) {
    uint64_t reach = task->end;
    for (const ml_task *next = task + 1; task->overlaps && next < end; next++) {
        if (next->piece->origin.record != task->piece->origin.record || next->start >= reach ||
            next->stage != task->stage)
            break;
        reach = ml_max(reach, next->end);
    }
    return reach;
}

/* A job while it takes on tasks. */
typedef struct open_job {
    ml_job job; /* its `end` is that of all tasks */
    uint64_t nbytes;
    uint64_t reach;     /* in the record of its last task */
    uint64_t in_flight; /* the bytes that the jobs which run at once should keep within */
    bool has_break;     /* between two tasks that do not adjoin */
} open_job;

/* Whether one read of its source can take the task too. */
static bool continues_range(const open_job *open, const ml_task *task) {
    const ml_task *first = open->job.first;
    const ml_record *record = task->piece->origin.record, *from = first->piece->origin.record;
    if (record->compressed || from->compressed) return false;
    uint64_t share = open->in_flight / ml_max(record->source->concurrency, 1);
    if (open->nbytes + (task->end - task->start) > ml_max(share, SMALLEST_WAITED_RANGE))
        return false;
    /* Tensors that share a read are copied out of it, unless all adjoin. A large one goes straight
     * to its place. */
    const ml_record *before = task[-1].piece->origin.record;
    bool is_copied = open->has_break || !ml_tasks_adjoin(task - 1, task);
    if (is_copied && task->gpu == ML_NO_GPU && record != before && !record->header_bytes &&
        ml_max(record->size, before->size) >= ml_range_bytes(record->source) / 2)
        return false;
    uint64_t start =
        ml_reads_header(first) ? from->offset - from->header_bytes : from->offset + first->start;
    uint64_t reach = before->offset + open->reach;
    return record->offset + task->start <= reach + ml_largest_read_gap(record->source) &&
           record->offset + end_of_overlaps(task, open->job.end) - start <=
               ml_range_bytes(record->source);
}

static bool continues_job(const open_job *open, const ml_task *task) {
    const ml_task *before = task - 1;
    const ml_record *record = task->piece->origin.record;
    if (task->stage != before->stage || task->gpu != before->gpu) return false;
    if (record && record == before->piece->origin.record) {
        /* Only one thread can follow a compressed stream. */
        if (record->compressed) return true;
        uint64_t overlap = open->reach - ml_min(open->reach, task->start);
        if (overlap > 0) return open->nbytes / LONGEST_CHAIN < ml_max(overlap, ML_JOB_BYTES);
    }
    if (ml_task_source(task) != ml_task_source(before)) return false;
    if (record && ml_range_bytes(record->source)) return continues_range(open, task);
    /* A narrowing cast reads up to four times what it writes before it reaches its cut. */
    bool is_cut_by_slab = !task->axes && !task->verify_only && !task->overlaps;
    return !before->ends_job && open->nbytes < (is_cut_by_slab ? 4 * ML_JOB_BYTES : ML_JOB_BYTES);
}

static maploc_status group_jobs(ml_schedule *schedule, bool is_waited_for, maploc_error *error) {
    const ml_task *end = schedule->tasks.items + schedule->tasks.count;
    uint64_t in_flight = is_waited_for ? 0 : UINT64_MAX;
    for (const ml_task *task = schedule->tasks.items; is_waited_for && task < end; task++)
        in_flight += (task->end - task->start) / SHARE_IN_FLIGHT;
    size_t turn = 0;
    for (const ml_task *task = schedule->tasks.items; task < end;) {
        turn = task > schedule->tasks.items && task->gpu == task[-1].gpu &&
                       task->stage == task[-1].stage
                   ? turn + 1
                   : 0;
        open_job open = {.job = {task, end, task->gpu, false, turn}, .in_flight = in_flight};
        const ml_source *source = ml_task_source(task);
        if (source && source->concurrency > schedule->concurrency)
            schedule->concurrency = source->concurrency;
        do {
            open.has_break |= task > open.job.first && !ml_tasks_adjoin(task - 1, task);
            open.nbytes += ml_job_advance(&open.job, task, &open.reach);
            if (task->axes)
                schedule->largest_tile = ml_max(schedule->largest_tile, task->end - task->start);
        } while (++task < end && continues_job(&open, task));
        open.job.end = task;
        schedule->nbytes += open.nbytes;
        if (!ML_PUSH(&schedule->jobs, open.job)) return ml_fail_memory(error);
    }
    if (is_waited_for && schedule->jobs.count > 0) {
        uint64_t fitting = in_flight / ml_max(schedule->nbytes / schedule->jobs.count, 1);
        schedule->concurrency =
            (uint32_t)ml_min(schedule->concurrency, ml_max(fitting, FEWEST_WAITED_READS));
    }
    return MAPLOC_OK;
}

static int compare_turns(const void *left, const void *right) {
    const ml_job *a = left, *b = right;
    if (a->first->stage != b->first->stage) return ml_order(a->first->stage, b->first->stage);
    return a->turn != b->turn ? ml_order(a->turn, b->turn) : b->gpu - a->gpu;
}

static void count_staged(ml_schedule *schedule, const ml_work *work) {
    for (size_t i = 0; i < work->buffer_count; i++) {
        const ml_buffer *buffer = &work->buffers[i];
        int gpu = ml_buffer_gpu(buffer);
        if (gpu > schedule->last_gpu) schedule->last_gpu = gpu;
        if (gpu != ML_NO_GPU && !ml_comes_from_gpu(buffer->pieces))
            schedule->staged_nbytes +=
                ml_round_up(buffer->nbytes, ml_gpu_backend.granularity.alignment);
    }
}

/* The first task in each record does it, since that lies nearest to the header. */
static void assign_confirmations(ml_tasks *tasks) {
    const ml_record *before = NULL;
    for (size_t i = 0; i < tasks->count; i++) {
        const ml_record *record = tasks->items[i].piece->origin.record;
        tasks->items[i].confirms = record && record != before && record->header_bytes;
        before = record;
    }
}

maploc_status ml_schedule_make(ml_schedule *schedule, const ml_scales *scales,
                               const maploc_options *options, ml_windows *windows,
                               bool is_waited_for, maploc_error *error) {
    *schedule = (ml_schedule){.verifier = {.verify = options->verify, .windows = windows},
                              .last_gpu = ML_NO_GPU};
    count_staged(schedule, &scales->work);
    ML_TRY(ml_tasks_add(&schedule->tasks, scales, &schedule->arena, error));
    ml_tasks_sort(&schedule->tasks, false);
    ML_TRY(ml_tasks_find_overlaps(&schedule->tasks, error));
    assign_confirmations(&schedule->tasks);
    ML_TRY(ml_verifier_assign(&schedule->verifier, &schedule->tasks, &scales->work, scales->data,
                              error));
    ml_tasks_sort(&schedule->tasks, true);
    ML_TRY(group_jobs(schedule, is_waited_for, error));
    ml_choose_caching(schedule, &scales->work, options->read_mode);
    if (schedule->last_gpu != ML_NO_GPU && schedule->jobs.count > 1)
        qsort(schedule->jobs.items, schedule->jobs.count, sizeof(ml_job), compare_turns);
    return MAPLOC_OK;
}

bool ml_schedule_uses_gpu(const ml_schedule *schedule, int gpu) {
    for (size_t i = 0; i < schedule->tasks.count; i++)
        if (ml_buffer_gpu(schedule->tasks.items[i].buffer) == gpu) return true;
    return false;
}

void ml_schedule_free(ml_schedule *schedule) {
    free(schedule->jobs.items);
    ml_verifier_free(&schedule->verifier);
    free(schedule->tasks.items);
    ml_arena_free(&schedule->arena);
}
