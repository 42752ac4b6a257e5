/* The progress of work that takes many fills. Each fill counts the bytes that it reads; the
 * caller's callback hears of all of them as one. */
#ifndef ML_CURSOR_PROGRESS_H
#define ML_CURSOR_PROGRESS_H

#include "base/error.h"

typedef struct ml_progress {
    const maploc_options *options; /* the caller's */
    uint64_t total, done;
    uint64_t filling; /* what the fill that runs stands for */
} ml_progress;

/* The options for the next fill, which stands for `nbytes` of the total. */
maploc_options ml_progress_next(ml_progress *progress, uint64_t nbytes);

/* Reports done == total. The fills stop one byte short of that, so that it means that all is
 * verified. */
maploc_status ml_progress_end(const ml_progress *progress, maploc_error *error);

#endif
