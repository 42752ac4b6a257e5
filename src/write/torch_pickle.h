/* The pickle of a state dict, with only what torch.load's weights_only reads. In Python's terms:
 *
 *     {"fc.weight": _rebuild_tensor_v2(("storage", FloatStorage, "0", "cpu", 6),
 *                                      0, (2, 3), (3, 1), False, OrderedDict()), ...}
 *
 * The tuple is a persistent id: it stands for the archive's entry data/0. */
#ifndef ML_WRITE_TORCH_PICKLE_H
#define ML_WRITE_TORCH_PICKLE_H

#include "write/builder.h"

typedef struct ml_written_storage {
    size_t key;
    const char *tag;
    uint64_t nbytes;
    maploc_dtype dtype; /* of all its tensors; unset where they differ */
} ml_written_storage;

/* A zeroed one is ready to begin. */
typedef struct ml_torch_pickle {
    ml_builder out;
    size_t item_count;
    size_t memo_count;
    struct {
        const char *module, *name; /* a string has no module */
    } memo[UINT8_MAX + 1];
} ml_torch_pickle;

void ml_torch_pickle_begin(ml_torch_pickle *pickle);

/* `storages` are the tensor's, then those of its scales and zero points if it has such; NULL for a
 * tensor on meta. Their tags must last. */
void ml_torch_pickle_add(ml_torch_pickle *pickle, const maploc_tensor *tensor,
                         const ml_written_storage *const *storages);

void ml_torch_pickle_end(ml_torch_pickle *pickle);

#endif
