/* A workspace keeps what a load would make and undo each time: threads, page-locked memory and
 * streams. A server makes one and passes it in the options:
 *
 *     options.workspace = maploc_workspace_new(NULL, &error);
 *     for (each layer) {
 *         maploc_checkpoint *layer = maploc_load_index(index, map, &options, &error);
 *         ...
 *         maploc_close(layer);
 *     }
 *     maploc_workspace_free(options.workspace);
 *
 * - It serves loads and moves, to any device, and the closing of what they made.
 * - Threads may share it. Calls that use a GPU then take turns; others run side by side.
 * - Checkpoints may outlive it.
 * - In a forked child it holds nothing, so calls run as without one. The child may free it.
 */
#ifndef MAPLOC_WORKSPACE_H
#define MAPLOC_WORKSPACE_H

#include <maploc/maploc.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Takes `threads` and `staging_bytes` from the options, and starts the threads. It needs no GPU and
 * creates no context: the first call that feeds a GPU page-locks all of the staging memory. A call
 * that is given the workspace may still set `threads`; its `staging_bytes` is ignored. */
MAPLOC_API maploc_workspace *maploc_workspace_new(const maploc_options *options,
                                                  maploc_error *error);

/* No load or move may be using it. Free it before cudaDeviceReset. Where it has fed a GPU, the
 * runtime may wait for that GPU's queued work. */
MAPLOC_API void maploc_workspace_free(maploc_workspace *workspace);

#ifdef __cplusplus
}
#endif

#endif
