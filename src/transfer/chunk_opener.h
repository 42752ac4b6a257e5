/* Opens many chunks with few reads, on several threads. What describes a chunk stands at its two
 * ends, so one read takes the tail of a chunk and the head of the next:
 *
 *     [head  elements  tail][head  elements  tail]
 *      ^^^^            ^^^^^^^^^^            ^^^^
 *
 * From a store that prefers large reads, small chunks are read whole, many at a time, and kept, as
 * far as a fixed amount of memory goes. */
#ifndef ML_TRANSFER_CHUNK_OPENER_H
#define ML_TRANSFER_CHUNK_OPENER_H

#include "base/arena.h"
#include "piece/chunk.h"

typedef struct ml_wanted_chunk {
    const ml_record *record;
    uint64_t used_bytes; /* of its elements, by all pieces together */
    ml_opened_chunk opened;
} ml_wanted_chunk;

/* Sets each one's `opened`, which may point into the arena. Errors name the tensor and its file. */
maploc_status ml_open_wanted(ml_wanted_chunk *wanted, size_t count, const maploc_options *options,
                             ml_arena *arena, maploc_error *error);

#endif
