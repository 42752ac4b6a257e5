/* Loading in the background, so that layer 0 can run while layer 30 is still on its way.
 *
 *     maploc_checkpoint *model = maploc_start(plan, &error);
 *     for (each layer) {
 *         if (maploc_wait(model, "layers.7", &error) != MAPLOC_OK) break;
 *         run(maploc_find(model, "layers.7.weight")->data);
 *     }
 *     maploc_close(model);
 *
 * A started load gives an ordinary checkpoint. Its names, shapes, devices and values are there at
 * once. A tensor gets its `data` when a wait hands it out: by then all of it is on its device, and
 * has passed whatever CRC a plain load would verify.
 *
 * - Tensors are read in the model's order, but what was last waited for goes first.
 * - A failure ends the load. The tensors that had arrived stay good until maploc_close, and can
 *   still be waited for. A wait for any other gives the load's error.
 * - Any threads may call the functions below at once, but not the load's own callbacks. A thread
 *   may use a tensor's `data` and `verified` only after a wait for it has succeeded.
 * - maploc_close cancels a load that still runs. maploc_move and maploc_save finish it first.
 * - End a started load before the program exits: its threads may be using other libraries.
 * - The waits and maploc_finish take any checkpoint: for one that is loaded, they return at once.
 * - In a child of fork the load counts as cancelled, with only what was handed out before.
 */
#ifndef MAPLOC_BACKGROUND_H
#define MAPLOC_BACKGROUND_H

#include <maploc/maploc.h>

#ifdef __cplusplus
extern "C" {
#endif

/* As maploc_carry_out, but returns once the memory is allocated, and reads on threads of its own.
 * From then on the progress callback runs on one of them. The plan and its index may be freed at
 * once, but all that they borrow must last until maploc_finish, maploc_cancel or maploc_close: the
 * callbacks, workspace and bound memory of the options, the memory of maploc_open_memory, and the
 * `user` of a reader, a store or remote options. */
MAPLOC_API maploc_checkpoint *maploc_start(const maploc_plan *plan, maploc_error *error);

/* Waits for the tensors of a component, and hands out all of them or none. A component is a
 * pattern, as in a policy; NULL or "" is the whole model. */
MAPLOC_API maploc_status maploc_wait(const maploc_checkpoint *model, const char *component,
                                     maploc_error *error);

/* Waits for the tensor that maploc_find gives for this name, and returns it. */
MAPLOC_API const maploc_tensor *maploc_wait_tensor(const maploc_checkpoint *model, const char *name,
                                                   maploc_error *error);

/* As maploc_wait, but gives up after a time, which is no error: `*arrived` is then false. The
 * component keeps its place at the front, so with 0 this asks for it ahead of need. */
MAPLOC_API maploc_status maploc_wait_at_most(const maploc_checkpoint *model, const char *component,
                                             uint32_t milliseconds, bool *arrived,
                                             maploc_error *error);

/* Waits for the load to end, hands out every tensor that has arrived, and lets go of the threads
 * and the files. Gives the load's outcome, each time that it is called. */
MAPLOC_API maploc_status maploc_finish(maploc_checkpoint *model, maploc_error *error);

/* Stops the reading, then does what maploc_finish does. Unless the load had ended, its error is
 * MAPLOC_ERROR_CANCELLED. */
MAPLOC_API void maploc_cancel(maploc_checkpoint *model);

#ifdef __cplusplus
}
#endif

#endif
