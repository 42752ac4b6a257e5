/* Where a model is, and whether an input is there too. */
#ifndef ML_MODEL_INPUT_H
#define ML_MODEL_INPUT_H

#include "model/checkpoint.h"

/* Gives the first tensor of a component, or fails if another is on a different device. */
maploc_status ml_component_weight(const maploc_checkpoint *model, const char *component,
                                  const maploc_tensor **weight, maploc_error *error);

maploc_status ml_input_check(const maploc_tensor *weight, maploc_device input, maploc_error *error);

maploc_status ml_input_copy(const maploc_checkpoint *model, const maploc_tensor *weight,
                            const void *input, size_t nbytes, maploc_buffer **copy,
                            maploc_error *error);

#endif
