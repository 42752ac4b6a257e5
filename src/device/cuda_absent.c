/* The CUDA back end of a build without the toolkit: there is no GPU, and it says why. */
#include "base/error.h"
#include "device/cuda_granularity.h"
#include "device/device.h"

static int count(maploc_error *reason) {
    ml_error_set(reason, MAPLOC_ERROR_NO_DEVICE,
                 "this libmaploc was built without CUDA; build it with -DMAPLOC_CUDA=ON");
    return 0;
}

static int current(void) {
    return -1;
}

const ml_backend ml_gpu_backend = {
    .granularity = ML_CUDA_GRANULARITY, .count = count, .current = current};
