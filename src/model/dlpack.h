/* Lending a tensor through DLPack. */
#ifndef ML_MODEL_DLPACK_H
#define ML_MODEL_DLPACK_H

#include <maploc/maploc.h>

/* Gives DLPack's struct, the versioned or the older one; NULL on failure. */
void *ml_tensor_lend(const maploc_tensor *tensor, bool versioned, maploc_error *error);

#endif
