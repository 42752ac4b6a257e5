/* Devices as PyTorch spells them. */
#ifndef ML_BASE_DEVICE_NAME_H
#define ML_BASE_DEVICE_NAME_H

#include <maploc/maploc.h>

/* Outside device/, a GPU is any device that the host reaches through a back end's copies. */
static inline bool ml_is_gpu(maploc_device device) {
    return device.type == MAPLOC_DEVICE_CUDA;
}

static inline maploc_device ml_gpu(int index) {
    return maploc_cuda(index);
}

/* Splits "mps:0" into the length of its type and its index, -1 if it has none. Any type will do.
 * False for what torch.device would refuse, such as "cuda:", "cuda:01" or "cuda:-1". */
bool ml_tag_split(const char *tag, size_t *type_length, int32_t *index);

/* False also for a well-formed tag of a device that the library cannot load to. */
bool ml_device_from_tag(const char *tag, maploc_device *device);

/* Checks a device that a caller made, and turns "cpu:0" into "cpu". Unset is an error. */
maploc_status ml_device_normalize(maploc_device *device, maploc_error *error);

#endif
