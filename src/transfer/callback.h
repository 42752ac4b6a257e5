/* Calling the progress callback, which is also the caller's one way to cancel. */
#ifndef ML_TRANSFER_CALLBACK_H
#define ML_TRANSFER_CALLBACK_H

#include "base/error.h"

#define ML_REPEAT_MILLISECONDS 100 /* while there is no news */

/* The options have a callback. */
static inline maploc_status ml_call_progress(const maploc_options *options, uint64_t done,
                                             uint64_t total, maploc_error *error) {
    maploc_status status = options->progress(done, total, options->progress_user);
    if (status == MAPLOC_OK) return MAPLOC_OK;
    return ml_fail(error, status, "cancelled: the progress callback returned \"%s\"",
                   maploc_status_name(status));
}

#endif
