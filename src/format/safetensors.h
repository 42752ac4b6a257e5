/* What the writer of safetensors shares with its reader. */
#ifndef ML_FORMAT_SAFETENSORS_H
#define ML_FORMAT_SAFETENSORS_H

#include <maploc/maploc.h>

/* Such as "BF16"; NULL for a dtype that the format lacks. */
const char *ml_safetensors_dtype(maploc_dtype dtype);

#endif
