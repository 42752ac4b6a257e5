/* Packs buffers into the slabs that are asked of the allocators. */
#ifndef ML_PLAN_WORK_PACK_H
#define ML_PLAN_WORK_PACK_H

#include "base/arena.h"
#include "base/device_name.h"
#include "base/granularity.h"
#include "plan/work/buffer.h"

static inline const ml_granularity *ml_granularity_of(const ml_granularities *granularities,
                                                      maploc_device device) {
    return ml_is_gpu(device) ? &granularities->gpu : &granularities->host;
}

/* Gives each ML_TO_SLAB buffer its place, and makes work->slabs in the arena.
 *
 * Buffers follow each other in the order of their origins, apart by alignment alone, so that one
 * read and one copy serve a run of small neighbours. The host gets one slab, since pages of it can
 * be given back singly. Memory that can only be freed whole (a GPU's; the host's if it is pinned or
 * from the caller's allocator) is cut into slabs, and a large buffer gets its own; with the option
 * separate_storages, every buffer does. */
maploc_status ml_pack(ml_work *work, const maploc_options *options,
                      const ml_granularities *granularities, ml_arena *arena, maploc_error *error);

/* What a buffer adds to the slabs of a device, but for the rounding of a slab that it shares. */
uint64_t ml_footprint(uint64_t nbytes, const maploc_options *options,
                      const ml_granularity *granularity);

/* The largest amount below `nbytes`, which is not 0, that fills the device's slabs exactly. */
uint64_t ml_full_slabs_below(uint64_t nbytes, const ml_granularity *granularity);

#endif
