/* For the public functions that take a checkpoint. */
#ifndef ML_API_MODEL_H
#define ML_API_MODEL_H

#include "base/error.h"

static inline maploc_status ml_require_model(const maploc_checkpoint *model, maploc_error *error) {
    return model ? MAPLOC_OK : ml_fail(error, MAPLOC_ERROR_ARGUMENT, "the checkpoint is NULL");
}

#endif
