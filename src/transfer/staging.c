#include "transfer/staging.h"

#include "base/device_name.h"
#include "base/error.h"
#include "base/pages.h"

#include <assert.h>
#include <stdlib.h>

typedef struct request {
    ml_staging *staging;
    int gpu;
    ml_staging_need need;
} request;

static void close_lane(const ml_lane *lane) {
    const ml_copier *copier = ml_gpu_backend.copier;
    assert(!lane->busy);
    for (size_t slot = 0; slot < ML_MOST_SLOTS; slot++)
        if (lane->events[slot]) copier->event_free(lane->events[slot]);
    copier->stream_free(lane->stream);
}

static maploc_status add_lane(ml_lanes *lanes, maploc_error *error) {
    const ml_copier *copier = ml_gpu_backend.copier;
    if (!ML_RESERVE(lanes, 1)) return ml_fail_memory(error);
    ml_lane lane = {0};
    ML_TRY(copier->stream_new(&lane.stream, error));
    maploc_status status = MAPLOC_OK;
    for (size_t slot = 0; slot < ML_MOST_SLOTS && status == MAPLOC_OK; slot++)
        status = copier->event_new(&lane.events[slot], error);
    if (status == MAPLOC_OK)
        lanes->items[lanes->count++] = lane;
    else
        close_lane(&lane);
    return status;
}

static maploc_status add_memory(ml_staging *staging, ml_staging_need need, maploc_error *error) {
    void *memory;
    ML_TRY(need.pinned ? ml_gpu_backend.copier->pin(need.nbytes, &memory, error)
                       : ml_cpu_backend.allocate(need.nbytes, &memory, error));
    staging->memory = memory;
    staging->nbytes = need.nbytes;
    staging->pinned = need.pinned;
    return MAPLOC_OK;
}

static maploc_status add_on_gpu(void *context, maploc_error *error) {
    const request *asked = context;
    ml_staging *staging = asked->staging;
    ml_lanes *lanes = &staging->gpus.items[asked->gpu];
    while (lanes->count < asked->need.workers) {
        ML_TRY(add_lane(lanes, error));
        staging->entered = ml_gpu(asked->gpu);
    }
    bool lacks_memory = asked->need.nbytes > staging->nbytes;
    return lacks_memory ? add_memory(staging, asked->need, error) : MAPLOC_OK;
}

maploc_status ml_staging_prepare(ml_staging *staging, ml_pool *pool, int gpu, ml_staging_need need,
                                 maploc_error *error) {
    assert(need.workers > 0 && (!staging->memory || need.nbytes <= staging->nbytes));
    while (staging->gpus.count <= (size_t)gpu)
        if (!ML_PUSH(&staging->gpus, (ml_lanes){0})) return ml_fail_memory(error);
    if (staging->gpus.items[gpu].count >= need.workers && staging->nbytes >= need.nbytes)
        return MAPLOC_OK;
    return ml_on_device(pool, ml_gpu(gpu), add_on_gpu, &(request){staging, gpu, need}, error);
}

static maploc_status free_on_gpu(void *context, maploc_error *error) {
    (void)error;
    const ml_staging *staging = context;
    for (size_t gpu = 0; gpu < staging->gpus.count; gpu++)
        for (size_t i = 0; i < staging->gpus.items[gpu].count; i++)
            close_lane(&staging->gpus.items[gpu].items[i]);
    if (staging->pinned) ml_gpu_backend.copier->unpin(staging->memory);
    return MAPLOC_OK;
}

void ml_staging_free(ml_staging *staging, ml_pool *pool) {
    if (ml_is_gpu(staging->entered))
        ml_on_device_always(pool, staging->entered, free_on_gpu, staging);
    if (!staging->pinned) ml_pages_free(staging->memory, staging->nbytes);
    for (size_t gpu = 0; gpu < staging->gpus.count; gpu++) free(staging->gpus.items[gpu].items);
    free(staging->gpus.items);
    *staging = (ml_staging){0};
}
