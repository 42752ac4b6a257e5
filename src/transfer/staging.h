/* What a workspace holds in order to feed GPUs: one stretch of host memory, which the workers
 * divide into slots, and a lane on each GPU for each worker. */
#ifndef ML_TRANSFER_STAGING_H
#define ML_TRANSFER_STAGING_H

#include "base/vector.h"
#include "device/device.h"

enum {
    ML_MOST_SLOTS = 2 /* of one worker */
};

/* A stream, with an event for each slot to mark the end of the copies out of it. */
typedef struct ml_lane {
    ml_stream *stream;
    ml_event *events[ML_MOST_SLOTS];
    bool busy; /* copies may be in flight */
} ml_lane;

typedef ML_VECTOR(ml_lane) ml_lanes;

/* A zeroed one is empty. */
typedef struct ml_staging {
    unsigned char *memory;
    size_t nbytes;
    bool pinned;
    ML_VECTOR(ml_lanes) gpus; /* by index */
    maploc_device entered;    /* a GPU that has a context for it, or unset */
} ml_staging;

typedef struct ml_staging_need {
    size_t workers;
    size_t nbytes; /* the same in every call, or 0 */
    bool pinned;
} ml_staging_need;

/* Adds what is lacking to feed this GPU. */
maploc_status ml_staging_prepare(ml_staging *staging, ml_pool *pool, int gpu, ml_staging_need need,
                                 maploc_error *error);

/* No copy may be in flight. */
void ml_staging_free(ml_staging *staging, ml_pool *pool);

#endif
