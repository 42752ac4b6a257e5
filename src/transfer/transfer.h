/* The executor. Allocate with ml_allocate, fill with ml_fill, then commit the landings. */
#ifndef ML_TRANSFER_TRANSFER_H
#define ML_TRANSFER_TRANSFER_H

#include "transfer/memory.h"

/* Fills every buffer at its landing, and marks those that were verified. Whatever the outcome, no
 * thread runs and no copy is in flight afterwards. */
maploc_status ml_fill(const ml_work *work, ml_buffer_data *landings, const maploc_options *options,
                      maploc_error *error);

#endif
