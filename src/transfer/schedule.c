#include "transfer/schedule.h"

#include "source/direct.h"

#include <stdlib.h>

/* A smaller file is better left in the page cache for the next load. */
#define SMALLEST_DIRECT_BYTES (64 * ML_MIB)

enum {
    CACHE_SAMPLES = 8
};

static const ml_source *source_of(const ml_task *task) {
    const ml_record *record = task->piece->origin.record;
    return record ? record->source : NULL;
}

/* Whether one read of its source can take the task too, after the job's bytes up to `reach`. */
static bool continues_range(const ml_task *first, const ml_task *task, uint64_t reach) {
    const ml_record *record = task->piece->origin.record, *from = first->piece->origin.record;
    if (record->deflated || from->deflated) return false;
    uint64_t start =
        ml_reads_header(first) ? from->offset - from->header_bytes : from->offset + first->start;
    return record->offset + task->start <= reach + ml_largest_read_gap(record->source) &&
           record->offset + task->end - start <= ml_range_bytes(record->source);
}

static bool continues_job(const ml_job *job, const ml_task *task, uint64_t job_bytes,
                          uint64_t reach) {
    const ml_task *before = task - 1;
    const ml_record *record = task->piece->origin.record;
    if (task->stage != before->stage) return false;
    if (ml_buffer_gpu(task->buffer) != ml_buffer_gpu(before->buffer)) return false;
    /* Only one thread can follow a deflate stream. */
    if (record && record->deflated && record == before->piece->origin.record) return true;
    if (source_of(task) != source_of(before)) return false;
    if (record && ml_range_bytes(record->source)) return continues_range(job->first, task, reach);
    /* A narrowing cast reads up to four times what it writes before it reaches its cut. */
    uint64_t limit = task->axes || task->verify_only ? ML_JOB_BYTES : 4 * ML_JOB_BYTES;
    return !before->ends_job && job_bytes < limit;
}

static maploc_status group_jobs(ml_schedule *schedule, maploc_error *error) {
    ml_job job = {.gpu = ML_NO_GPU};
    const ml_task *end = schedule->tasks.items + schedule->tasks.count;
    for (const ml_task *task = schedule->tasks.items; task < end;) {
        int gpu = ml_buffer_gpu(task->buffer);
        job = (ml_job){task, NULL, gpu, false, job.first && gpu == job.gpu ? job.turn + 1 : 0};
        const ml_source *source = source_of(task);
        if (source && source->concurrency > schedule->concurrency)
            schedule->concurrency = source->concurrency;
        uint64_t job_bytes = 0, reach = 0;
        do {
            job_bytes += task->end - task->start;
            if (source) reach = ml_max(reach, task->piece->origin.record->offset + task->end);
        } while (++task < end && continues_job(&job, task, job_bytes, reach));
        job.end = task;
        schedule->nbytes += job_bytes;
        if (!ML_PUSH(&schedule->jobs, job)) return ml_fail_memory(error);
    }
    return MAPLOC_OK;
}

/* Whether enough is wanted from a source, and not all of it is cached. */
static bool deserves_direct(const ml_job *first, const ml_job *end) {
    uint64_t nbytes = 0;
    for (const ml_task *task = first->first; task < end[-1].end; task++)
        nbytes += task->end - task->start;
    if (nbytes < SMALLEST_DIRECT_BYTES) return false;
    for (ptrdiff_t i = 0; i < CACHE_SAMPLES; i++) {
        const ml_task *task = first[(end - first) * (2 * i + 1) / (2 * CACHE_SAMPLES)].first;
        const ml_record *record = task->piece->origin.record;
        if (!record->deflated && ml_source_is_cold(record->source, record->offset + task->start,
                                                   task->end - task->start))
            return true;
    }
    return false;
}

static void choose_direct(ml_schedule *schedule, maploc_read_mode mode) {
    ml_job *jobs = schedule->jobs.items;
    for (size_t first = 0, end = 0; first < schedule->jobs.count; first = end) {
        const ml_source *source = source_of(jobs[first].first);
        while (end < schedule->jobs.count && source_of(jobs[end].first) == source) end++;
        if (!source || (mode == MAPLOC_READ_AUTO && !deserves_direct(&jobs[first], &jobs[end])))
            continue;
        if (!ml_source_allows_direct(source)) continue;
        schedule->reads_direct = true;
        for (size_t i = first; i < end; i++) jobs[i].direct = true;
    }
}

static int compare_turns(const void *left, const void *right) {
    const ml_job *a = left, *b = right;
    if (a->first->stage != b->first->stage) return ml_order(a->first->stage, b->first->stage);
    return a->turn != b->turn ? ml_order(a->turn, b->turn) : b->gpu - a->gpu;
}

static maploc_status add_tasks(ml_schedule *schedule, const ml_scales *scales,
                               maploc_error *error) {
    const ml_work *work = &scales->work;
    if (!ML_RESERVE(&schedule->tasks, work->buffer_count + 64)) return ml_fail_memory(error);
    for (size_t i = 0; i < work->buffer_count; i++) {
        const ml_buffer *buffer = &work->buffers[i];
        ML_TRY(ml_tasks_add_buffer(&schedule->tasks, buffer, scales, &schedule->arena, error));
        int gpu = ml_buffer_gpu(buffer);
        if (gpu > schedule->last_gpu) schedule->last_gpu = gpu;
        if (gpu != ML_NO_GPU && !ml_comes_from_gpu(buffer->pieces))
            schedule->staged_nbytes +=
                ml_round_up(buffer->nbytes, ml_gpu_backend.granularity.alignment);
    }
    return MAPLOC_OK;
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
                               maploc_error *error) {
    *schedule = (ml_schedule){.verifier = {.verify = options->verify, .windows = windows},
                              .last_gpu = ML_NO_GPU};
    ML_TRY(add_tasks(schedule, scales, error));
    ml_tasks_sort(&schedule->tasks, false);
    assign_confirmations(&schedule->tasks);
    ML_TRY(ml_verifier_assign(&schedule->verifier, &schedule->tasks, &scales->work, scales->data,
                              error));
    ml_tasks_sort(&schedule->tasks, true);
    ML_TRY(group_jobs(schedule, error));
    if (options->read_mode != MAPLOC_READ_CACHED) choose_direct(schedule, options->read_mode);
    if (schedule->last_gpu != ML_NO_GPU && schedule->jobs.count > 1)
        qsort(schedule->jobs.items, schedule->jobs.count, sizeof(ml_job), compare_turns);
    return MAPLOC_OK;
}

bool ml_schedule_uses_gpu(const ml_schedule *schedule, int gpu) {
    for (size_t i = 0; i < schedule->jobs.count; i++)
        if (schedule->jobs.items[i].gpu == gpu) return true;
    return false;
}

void ml_schedule_free(ml_schedule *schedule) {
    free(schedule->jobs.items);
    ml_verifier_free(&schedule->verifier);
    free(schedule->tasks.items);
    ml_arena_free(&schedule->arena);
}
