/* The order of the work: tasks, grouped into the jobs that threads take. */
#ifndef ML_TRANSFER_SCHEDULE_H
#define ML_TRANSFER_SCHEDULE_H

#include "transfer/verify.h"

/* Neighbouring tasks of one stage, with one source, and with one `gpu`. */
typedef struct ml_job {
    const ml_task *first, *end;
    int gpu;
    bool direct; /* it may be read past the page cache */
    size_t turn; /* counts the jobs of its GPU */
} ml_job;

/* The bytes that a task reads beyond those before it in its job, which have read up to `*reach` of
 * its record. That starts as 0. */
static inline uint64_t ml_job_advance(const ml_job *job, const ml_task *task, uint64_t *reach) {
    const ml_record *record = task->piece->origin.record;
    if (!record || (task > job->first && record != task[-1].piece->origin.record)) *reach = 0;
    uint64_t from = ml_max(*reach, task->start);
    *reach = ml_max(from, task->end);
    return *reach - from;
}

typedef struct ml_schedule {
    ml_arena arena;
    ml_tasks tasks;
    ml_verifier verifier;
    ML_VECTOR(ml_job) jobs; /* by stage; within one the GPUs take turns, so that all are fed */
    uint64_t nbytes;        /* that the tasks read */
    uint64_t staged_nbytes; /* at most this goes from the host to GPUs */
    uint64_t largest_tile;  /* in bytes; a worker holds all of one */
    bool waits_for_disk;    /* many reads will, so more of them should run than there are CPUs */
    bool reads_direct;      /* some jobs may */
    uint32_t concurrency;   /* the most that a source asks for and may have, or 0 */
    int last_gpu;           /* the highest in use, or ML_NO_GPU */
} ml_schedule;

/* For the work of `scales`. `windows` may be NULL. Free it after a failure too. */
maploc_status ml_schedule_make(ml_schedule *schedule, const ml_scales *scales,
                               const maploc_options *options, ml_windows *windows,
                               bool is_waited_for, maploc_error *error);
bool ml_schedule_uses_gpu(const ml_schedule *schedule, int gpu);
void ml_schedule_free(ml_schedule *schedule);

#endif
