/* One fill while it runs: workers take the schedule's jobs, and the calling thread reports. */
#ifndef ML_TRANSFER_FILL_H
#define ML_TRANSFER_FILL_H

#include "transfer/queue.h"
#include "transfer/sizing.h"
#include "transfer/workspace.h"

typedef struct ml_fill_state {
    ml_scales scales;
    const maploc_options *options;
    ml_schedule schedule;
    ml_queue *queue; /* NULL unless buffers are waited for */
    ml_workspace_use use;
    maploc_workspace *workspace; /* that of `use`; NULL before and after it */
    ml_sizing sizing;

    size_t stage_end; /* the first job after the stage that runs */
    atomic_size_t next_worker, next_job;
    atomic_bool failed;

    pthread_mutex_t lock; /* over the fields below */
    pthread_cond_t changed;
    size_t running;
    uint64_t done;
    bool store_waits;   /* a worker's store has asked whether to go on */
    maploc_error error; /* the first */

    uint64_t reported, reported_at; /* the calling thread's: bytes, and milliseconds */
} ml_fill_state;

/* Takes a state that has its options, scales, schedule, lock and condition, and zeros elsewhere.
 * With a queue it may keep its workspace: see ml_fill_end_workspace. */
maploc_status ml_fill_run_jobs(ml_fill_state *f, maploc_error *error);

/* From any thread. The workers stop after their task, and the first error is kept. */
void ml_fill_fail(ml_fill_state *f, const maploc_error *error);

#endif
