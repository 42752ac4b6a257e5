/* Words that the refusals of files and of folders share. */
#ifndef ML_FORMAT_REFUSAL_H
#define ML_FORMAT_REFUSAL_H

#include "base/error.h"

#define ml_refuse(error, ...) ml_fail(error, MAPLOC_ERROR_NOT_CHECKPOINT, __VA_ARGS__)

#define ML_PACKAGE_LANDMARK ".data/extern_modules"

#define ML_DISTRIBUTED_ADVICE "open the folder that holds its files"

#endif
