/* Waiting for the stream in the caller's options, before any byte is copied. */
#ifndef ML_TRANSFER_CALLERS_STREAM_H
#define ML_TRANSFER_CALLERS_STREAM_H

#include "plan/work/buffer.h"

/* Does nothing without a stream, or where its work cannot touch the buffers. */
maploc_status ml_wait_for_callers_stream(const ml_work *work, const maploc_options *options,
                                         maploc_error *error);

#endif
