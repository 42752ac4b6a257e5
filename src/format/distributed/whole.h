/* A whole tensor from the shards that ranks have saved of it, with the proof that they give each of
 * its elements exactly once. Shards with the same box are replicas, and the first one counts. */
#ifndef ML_FORMAT_DISTRIBUTED_WHOLE_H
#define ML_FORMAT_DISTRIBUTED_WHOLE_H

#include "format/reading.h"

/* The caller frees `shards.items`. */
typedef struct ml_whole {
    const char *name;
    maploc_dtype dtype;
    size_t ndim;
    const int64_t *shape;
    ML_VECTOR(ml_saved_shard) shards;
} ml_whole;

/* Refuses a shard of another dtype or number of dimensions. */
maploc_status ml_whole_add(ml_whole *whole, const ml_saved_shard *shard, maploc_error *error);

/* Makes the tensor's value. `if_gap` ends the error for a gap, and says what may be missing. */
maploc_status ml_whole_finish(ml_reading *reading, ml_whole *whole, const char *if_gap,
                              maploc_value **value, maploc_error *error);

#endif
