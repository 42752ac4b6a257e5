/* One worker's way to the GPUs: its lanes and its slots of the staging memory. With two slots it
 * fills one while the other is being copied. */
#ifndef ML_TRANSFER_FEEDER_H
#define ML_TRANSFER_FEEDER_H

#include "transfer/staging.h"

/* Set the first four fields, and zero the rest. */
typedef struct ml_feeder {
    ml_staging *staging; /* prepared for this worker, on every GPU that it will enter */
    size_t worker;
    size_t slot_count, slot_bytes;

    int gpu;
    ml_lane *lane;                      /* on that GPU; NULL while none is entered */
    ml_event *in_flight[ML_MOST_SLOTS]; /* ends the copies out of each slot */
    size_t slot, used;
    ml_copy pending; /* from the slot; it grows while what is sent continues it */
    const void *region;
} ml_feeder;

/* Directs what follows to this GPU. A slot with bytes for another is submitted. */
maploc_status ml_feeder_enter(ml_feeder *feeder, int gpu, maploc_error *error);

/* Gives memory, at most a slot, for the caller to fill and send. */
maploc_status ml_feeder_take(ml_feeder *feeder, size_t nbytes, unsigned char **taken,
                             maploc_error *error);

/* Has bytes of the memory last taken go to `to` on the GPU. They may be written until the feeder's
 * next call. A copy cannot cross allocations, so only bytes with the same `region` share one. */
maploc_status ml_feeder_send(ml_feeder *feeder, const void *region, void *to, const void *from,
                             size_t nbytes, maploc_error *error);

/* Starts the copies of what was sent, and gives up the slot. */
maploc_status ml_feeder_submit(ml_feeder *feeder, maploc_error *error);

/* A copy out of GPU memory, which needs no slot. It has ended only if `wait` is set. */
maploc_status ml_feeder_copy(ml_feeder *feeder, const ml_copy *copy, bool wait,
                             maploc_error *error);

/* Waits for every copy that was started, after a failure too. It can be used again. */
maploc_status ml_feeder_finish(ml_feeder *feeder, maploc_error *error);

#endif
