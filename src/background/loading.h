/* A started load. It takes the steps of a plain one, but the fill runs on a thread of its own, and
 * each tensor is handed out when somebody has waited for its buffer. */
#ifndef ML_BACKGROUND_LOADING_H
#define ML_BACKGROUND_LOADING_H

#include "base/condition.h"
#include "model/checkpoint.h"

typedef struct ml_loading ml_loading;

/* Gives a checkpoint that has a `loading`. `index` is the plan's. */
maploc_status ml_loading_start(ml_plan *plan, maploc_index *index, const maploc_options *options,
                               maploc_checkpoint **model, maploc_error *error);

/* The functions below take NULL as a load that has finished well. */

/* Hands out the tensors at these positions, unless the deadline comes first. */
maploc_status ml_loading_wait(ml_loading *loading, const size_t *positions, size_t count,
                              uint64_t deadline, bool *arrived, maploc_error *error);

bool ml_loading_has_handed_out(const ml_loading *loading, size_t position);

/* Has the load fail, without waiting for it. */
void ml_loading_cancel(ml_loading *loading);

maploc_status ml_loading_finish(ml_loading *loading, maploc_error *error);

/* Cancels and finishes it first. */
void ml_loading_free(ml_loading *loading);

#endif
