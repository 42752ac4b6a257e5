/* The executor. Allocate with ml_allocate, fill with ml_fill, then let tensors point at the data.
 */
#ifndef ML_TRANSFER_TRANSFER_H
#define ML_TRANSFER_TRANSFER_H

#include "transfer/memory.h"
#include "transfer/windows.h"

/* Fills every buffer at its `data`, and marks those that were verified. Whatever the outcome, no
 * worker runs and no copy is in flight afterwards. */
maploc_status ml_fill(const ml_work *work, ml_buffer_data *data, const maploc_options *options,
                      maploc_error *error);

/* The same for one window of a tensor, whose buffers are on one device: see windows.h. A damaged
 * record fails the window that reads its end, or else the ending. After a failure, only free. */
maploc_status ml_fill_window(ml_windows *windows, const ml_work *work, ml_buffer_data *data,
                             const maploc_options *options, maploc_error *error);

/* After the last window: reads what the CRCs still lack, as far as options->verify asks for it. */
maploc_status ml_fill_windows_end(ml_windows *windows, const maploc_options *options,
                                  bool *verified, maploc_error *error);

#endif
