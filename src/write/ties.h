/* Finds the storages of tensors in memory. Tensors share one if their bytes overlap, or if they
 * share one in their checkpoint; it reaches from the first of their bytes to the last. A tensor
 * that is alone and has gaps, such as a column of a matrix, gets a row-major one. */
#ifndef ML_WRITE_TIES_H
#define ML_WRITE_TIES_H

#include "base/arena.h"
#include "plan/work/buffer.h"

/* Gives a buffer for each storage, in the arena, and points each tensor's `storage`, `offset` and
 * `stride` into them. Before, `storage` is equal only for tensors in one allocation. */
maploc_status ml_find_ties(maploc_tensor *tensors, size_t count, ml_arena *arena, ml_work *work,
                           maploc_error *error);

#endif
