/* Work for the executor: buffers, each a destination and the pieces that fill it. Loading, moving
 * and copying back all come down to this. */
#ifndef ML_PLAN_WORK_BUFFER_H
#define ML_PLAN_WORK_BUFFER_H

#include "piece/piece.h"

typedef enum ml_destination {
    ML_TO_NOWHERE, /* on meta, or without bytes */
    ML_TO_SLAB,    /* new memory */
    ML_TO_CALLER,  /* at `address`, of which only the pieces' elements are written */
    ML_TO_MAPPING  /* stays where it is: one run that is stored, aligned and unconverted, in a
                      source that has a descriptor or is borrowed */
} ml_destination;

typedef struct ml_buffer {
    const ml_piece *pieces; /* from any origins; their conversions give elements of one size */
    size_t piece_count;
    ml_destination destination;
    maploc_device device; /* never the "current" GPU */
    uint64_t nbytes;      /* from its first byte to the end of its last element */
    size_t slab;          /* with `slab_offset`, set by ml_pack for ML_TO_SLAB */
    uint64_t slab_offset;
    void *address;
    const char *name; /* of a tensor on it, for messages */
} ml_buffer;

/* One request to an allocator, which may hold many buffers. */
typedef struct ml_slab {
    maploc_device device;
    uint64_t nbytes; /* never 0 */
} ml_slab;

typedef struct ml_work {
    ml_buffer *buffers;
    size_t buffer_count;
    ml_slab *slabs;
    size_t slab_count;
} ml_work;

#endif
