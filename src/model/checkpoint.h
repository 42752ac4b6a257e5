/* Loaded tensors. Each holds a reference to its ml_memory, if it has one, in `internal`. */
#ifndef ML_MODEL_CHECKPOINT_H
#define ML_MODEL_CHECKPOINT_H

#include "plan/plan.h"
#include "transfer/memory.h"

struct maploc_checkpoint {
    ml_plan *plan;                      /* a reference, for the names, shapes and values */
    maploc_tensor *tensors;             /* in the order of the plan's */
    maploc_quantization *quantizations; /* those that point to other tensors */
    size_t storage_count;               /* past every `storage` given so far */
};

/* Carries out a plan. Where a device turns out full and the plan has a fallback, the checkpoint's
 * plan is another one. */
maploc_status ml_checkpoint_load(ml_plan *plan, const maploc_options *options,
                                 maploc_checkpoint **model, maploc_error *error);
void ml_checkpoint_free(maploc_checkpoint *model);

/* Points a tensor at its place in a buffer, and takes a reference to the memory. */
void ml_tensor_land(maploc_tensor *tensor, const ml_buffer_data *landing);

/* Refuses NULL, and a tensor with elements and no data. */
maploc_status ml_tensor_require_data(const maploc_tensor *tensor, maploc_error *error);

/* Loaded memory as plain bytes. */
ml_piece ml_run_of_memory(const void *data, size_t nbytes, maploc_device device);

/* Lays out the buffers of `work` in the arena, allocates and fills them. A failure leaves nothing
 * of the allocation to free. */
maploc_status ml_copy_buffers(ml_work *work, const maploc_options *options, ml_arena *arena,
                              ml_allocation *allocation, maploc_error *error);

#endif
