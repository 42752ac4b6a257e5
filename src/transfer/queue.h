/* For a fill that others wait on: the order in which its jobs are taken, and which buffers have
 * arrived. Both come from one graph of what needs what:
 *
 *     buffer -> the jobs that fill it
 *     buffer -> each record that it reads -> the jobs that verify it and confirm its place
 *     buffer -> the buffers of its scales
 *
 * A buffer has arrived when all the jobs that it leads to have ended. To want it is to move those
 * that are not yet taken to the front. Any threads may call these functions at once. */
#ifndef ML_TRANSFER_QUEUE_H
#define ML_TRANSFER_QUEUE_H

#include "base/condition.h"
#include "transfer/schedule.h"

#define ML_NO_JOB SIZE_MAX

typedef struct ml_queue ml_queue;

/* Holds the jobs of the schedule's last stage, in its order. Needs neither argument afterwards. */
maploc_status ml_queue_new(const ml_schedule *schedule, const ml_scales *scales, ml_queue **queue,
                           maploc_error *error);
void ml_queue_free(ml_queue *queue);

/* Puts these buffers, in this order, before all else. */
void ml_queue_want(ml_queue *queue, const size_t *buffers, size_t count);

/* The position in the schedule of the next job, or ML_NO_JOB. */
size_t ml_queue_take(ml_queue *queue);

/* All of a job's bytes are in their place. For the jobs of earlier stages too. */
void ml_queue_end_job(ml_queue *queue, size_t job);

/* No further job will end. */
void ml_queue_close(ml_queue *queue);
void ml_queue_await_closing(ml_queue *queue);

typedef enum ml_arrival {
    ML_ARRIVED,
    ML_NOT_YET,
    ML_NEVER /* the queue was closed first */
} ml_arrival;

/* Waits for a buffer, at most until ml_milliseconds_now reaches the deadline. */
ml_arrival ml_queue_await(ml_queue *queue, size_t buffer, uint64_t deadline);

#endif
