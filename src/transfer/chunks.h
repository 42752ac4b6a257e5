/* The step between a plan and its allocation that opens the chunks (see piece/chunk.h) which the
 * work reads, and no others. So a missing, short or wrong rank file fails before any allocation. */
#ifndef ML_TRANSFER_CHUNKS_H
#define ML_TRANSFER_CHUNKS_H

#include "base/arena.h"
#include "plan/work/buffer.h"

/* Gives the same buffers and slabs, with pieces that the executor can read. What had to be copied
 * lies in the arena; work without chunks comes back as it is. `work` is not changed. */
maploc_status ml_open_chunks(const ml_work *work, const maploc_options *options, ml_arena *arena,
                             ml_work *opened, maploc_error *error);

#endif
