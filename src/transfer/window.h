/* One thread's view of the origins. It reads neighbouring small tasks in one go, and past the page
 * cache where the job says so. */
#ifndef ML_TRANSFER_WINDOW_H
#define ML_TRANSFER_WINDOW_H

#include "transfer/schedule.h"

/* A zeroed one is ready. */
typedef struct ml_window {
    ml_record_reader reader;
    unsigned char *scratch;
    size_t capacity;
    const ml_source *source; /* whose bytes from `start` to `end` the scratch holds, or NULL */
    uint64_t start, end;
    const ml_task *job_end;
    int direct;
} ml_window;

void ml_window_begin_job(ml_window *window, const ml_job *job, maploc_read_mode mode);

/* Makes `nbytes` of a task's record readable, from `start` on, until the next call. Where that
 * saves a copy they are read into `place`, which may be NULL. The first read of a task that
 * confirms its record does that too. */
maploc_status ml_window_read(ml_window *window, const ml_task *task, uint64_t start, size_t nbytes,
                             unsigned char *place, const unsigned char **bytes,
                             maploc_error *error);

/* The scratch memory, emptied, with at least this size. */
maploc_status ml_window_scratch(ml_window *window, size_t nbytes, unsigned char **scratch,
                                maploc_error *error);

void ml_window_free(ml_window *window);

#endif
