/* How a device's allocator hands out memory. A back end states it, and the planner packs by it. */
#ifndef ML_BASE_GRANULARITY_H
#define ML_BASE_GRANULARITY_H

#include <stdint.h>

/* All are powers of two. */
typedef struct ml_granularity {
    uint64_t alignment;   /* of every buffer */
    uint64_t small_bytes; /* a larger request is rounded up to whole pages */
    uint64_t page_bytes;  /* 0 where no request is */
} ml_granularity;

/* What packing needs to know of the machine. */
typedef struct ml_granularities {
    ml_granularity host, gpu;
} ml_granularities;

#endif
