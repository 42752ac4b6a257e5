/* What the `.metadata` of torch.distributed.checkpoint lists. It is a plain pickle of
 *
 *     state_dict_metadata   name: a tensor's dtype, size and boxes, or "bytes" for any other value
 *     planner_data          name: its path of keys in the saved tree
 *     storage_data          (name, the box's start): file, offset, length, and how it is compressed
 *
 * Where each rank wrote its own, they all go into one listing. */
#ifndef ML_FORMAT_DISTRIBUTED_METADATA_H
#define ML_FORMAT_DISTRIBUTED_METADATA_H

#include "format/reading.h"

typedef struct ml_listed_file {
    const char *name; /* it stays inside the folder */
    uint64_t least_bytes;
    bool is_safetensors; /* after its other values, one safetensors file holds all its tensors */
} ml_listed_file;

typedef struct ml_listed_chunk {
    const int64_t *start, *shape;
    size_t file;
    uint64_t offset, length;
    bool zstd;
} ml_listed_chunk;

typedef struct ml_listed_item {
    maploc_value *name;
    maploc_value **keys; /* NULL where the name is the one key */
    size_t key_count;
    maploc_dtype dtype; /* unset for a value that is no tensor; its first chunk holds it */
    size_t ndim;
    const int64_t *shape;
    ML_VECTOR(ml_listed_chunk) chunks; /* only those with elements */
} ml_listed_item;

/* A zeroed one is empty. Its names, keys and numbers lie in the catalog's arena. */
typedef struct ml_metadata {
    ML_VECTOR(ml_listed_item) items;
    ML_VECTOR(ml_listed_file) files;
    ml_table item_positions, file_positions;
    maploc_value *rest; /* a dict of the first pickle's other attributes */
    bool has_paths;
} ml_metadata;

maploc_status ml_metadata_add(ml_reading *reading, const ml_source *source, ml_metadata *metadata,
                              maploc_error *error);
void ml_metadata_free(ml_metadata *metadata);

#endif
