/* Loaded tensors. The `internal` of each points to its hold. */
#ifndef ML_MODEL_CHECKPOINT_H
#define ML_MODEL_CHECKPOINT_H

#include "model/hold.h"
#include "model/input_slabs.h"
#include "plan/plan.h"

struct maploc_checkpoint {
    ml_plan *plan;                      /* a reference, for the names, shapes and values */
    maploc_tensor *tensors;             /* in the order of the plan's */
    ml_hold *holds;                     /* likewise */
    maploc_quantization *quantizations; /* those that point to other tensors */
    size_t storage_count;               /* past every `storage` given so far */
    bool *lacks_crc;    /* for each tensor, as its chunks turned out; NULL where none were opened */
    ml_table by_origin; /* from the `internal` of a plan's tensor to the first that has it */
    ml_input_slabs input_slabs;
    struct ml_loading *loading; /* of a started load, to be freed first; else NULL */
};

/* Carries out a plan. Where a device turns out full and the plan has a fallback, the checkpoint's
 * plan is another one. */
maploc_status ml_checkpoint_load(ml_plan *plan, const maploc_options *options,
                                 maploc_checkpoint **model, maploc_error *error);
void ml_checkpoint_free(maploc_checkpoint *model);

/* The steps of ml_checkpoint_load before and after the fill, and what is kept between them. */
typedef struct ml_load {
    ml_arena arena;
    ml_work work; /* of the checkpoint's plan, with its chunks opened */
    ml_allocation allocation;
} ml_load;

/* Gives a checkpoint whose tensors hold their memory, and have no `data` yet. A failure leaves
 * nothing to free. */
maploc_status ml_checkpoint_allocate(ml_plan *plan, const maploc_options *options, ml_load *load,
                                     maploc_checkpoint **model, maploc_error *error);

/* For a tensor whose buffer is filled. */
void ml_checkpoint_hand_out(maploc_checkpoint *model, const ml_load *load, size_t position);
void ml_load_free(ml_load *load);

/* The first tensor that came from a catalog entry with this `internal`, or NULL. `entry` is the
 * first such entry. */
const maploc_tensor *ml_checkpoint_tensor_from(const maploc_checkpoint *model, const void *origin,
                                               size_t entry);

/* Points a tensor at its place in the storage that its hold is on. */
void ml_tensor_attach(maploc_tensor *tensor);

/* A mapped tensor whose memory is not the library's lies in what the caller gave as const. */
static inline bool ml_is_read_only(const maploc_tensor *tensor, const ml_hold *hold) {
    return tensor->mapped && hold->data && !hold->usage;
}

/* Refuses NULL, and a tensor with elements and no data. */
maploc_status ml_tensor_require_data(const maploc_tensor *tensor, maploc_error *error);

/* Loaded memory as plain bytes. */
ml_piece ml_run_of_memory(const void *data, size_t nbytes, maploc_device device);

/* Lays out the buffers of `work` in the arena, allocates and fills them. A failure leaves nothing
 * of the allocation to free. */
maploc_status ml_copy_buffers(ml_work *work, const maploc_options *options, ml_arena *arena,
                              ml_allocation *allocation, maploc_error *error);

#endif
