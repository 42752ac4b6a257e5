/* The executor. Open chunks with ml_open_chunks, allocate with ml_allocate, fill with ml_fill, then
 * let tensors point at the data. A fill passes through these files:
 *
 *     to order the work   scales, task (with tiling and overlap), verify, schedule, caching, sizing
 *     to run it           fill gives jobs to workers; queue orders them if somebody waits
 *     in each worker      fetcher reads; verify; band and tile rearrange; convert (with kernels)
 *                         writes; feeder copies from the staging to a GPU
 */
#ifndef ML_TRANSFER_TRANSFER_H
#define ML_TRANSFER_TRANSFER_H

#include "transfer/memory.h"
#include "transfer/queue.h"
#include "transfer/windows.h"

/* Fills every buffer at its `data`, and marks those that were verified. Whatever the outcome, no
 * worker runs and no copy is in flight afterwards. */
maploc_status ml_fill(const ml_work *work, ml_buffer_data *data, const maploc_options *options,
                      maploc_error *error);

/* ml_fill in steps, for a fill that runs on another thread while its buffers are waited for. The
 * arguments must last until it has run. */
typedef struct ml_fill_state ml_fill_state;

/* Does what must happen on the caller's thread. Free the result after a failure too. */
maploc_status ml_fill_prepare(const ml_work *work, ml_buffer_data *data,
                              const maploc_options *options, ml_fill_state **state,
                              maploc_error *error);

/* It lasts as long as the fill. To close it is left to whoever runs that. */
ml_queue *ml_fill_queue(const ml_fill_state *state);

maploc_status ml_fill_run(ml_fill_state *state, maploc_error *error);

/* Frees page-locked memory that the run took for itself. That waits for all work on the GPUs, and
 * can deadlock with a collective that is being launched, so the user must choose the moment. */
void ml_fill_end_workspace(ml_fill_state *state);

/* From any thread, also before and after the run. */
void ml_fill_cancel(ml_fill_state *state);
void ml_fill_free(ml_fill_state *state);

/* ml_fill for one window of a tensor, whose buffers are on one device: see windows.h. A damaged
 * record fails the window that reads its end, or else the ending. After a failure, only free. */
maploc_status ml_fill_window(ml_windows *windows, const ml_work *work, ml_buffer_data *data,
                             const maploc_options *options, maploc_error *error);

/* After the last window: reads what the CRCs still lack, as far as options->verify asks for it. */
maploc_status ml_fill_windows_end(ml_windows *windows, const maploc_options *options,
                                  bool *verified, maploc_error *error);

#endif
