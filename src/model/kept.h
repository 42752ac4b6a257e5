/* The public maploc_buffer: a loan of one storage, which the caller frees. */
#ifndef ML_MODEL_KEPT_H
#define ML_MODEL_KEPT_H

#include "model/hold.h"

maploc_status ml_kept_new(const ml_hold *hold, maploc_device device, maploc_buffer **buffer,
                          maploc_error *error);

/* Hands over an array of holds, from malloc, which the buffer's free then drops and frees. */
void ml_kept_adopt(maploc_buffer *buffer, ml_hold *holds, size_t count);

void ml_kept_free(maploc_buffer *buffer);

#endif
