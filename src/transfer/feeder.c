#include "transfer/feeder.h"

#include "base/device_name.h"
#include "base/error.h"

#include <assert.h>

#define COPIER (ml_gpu_backend.copier)

/* NULL for a GPU that the staging was not prepared for. */
static ml_lane *lane_on(const ml_feeder *feeder, size_t gpu) {
    const ml_lanes *lanes = &feeder->staging->gpus.items[gpu];
    return feeder->worker < lanes->count ? &lanes->items[feeder->worker] : NULL;
}

maploc_status ml_feeder_enter(ml_feeder *feeder, int gpu, maploc_error *error) {
    if (feeder->lane && gpu == feeder->gpu) return MAPLOC_OK;
    ML_TRY(ml_feeder_submit(feeder, error));
    ML_TRY(ml_gpu_backend.enter(gpu, error));
    feeder->gpu = gpu;
    feeder->lane = lane_on(feeder, (size_t)gpu);
    assert(feeder->lane);
    feeder->lane->busy = true;
    return MAPLOC_OK;
}

static maploc_status start_pending(ml_feeder *feeder, maploc_error *error) {
    ml_copy copy = feeder->pending;
    feeder->pending.rows = 0;
    return copy.rows ? COPIER->copy(&copy, feeder->lane->stream, error) : MAPLOC_OK;
}

maploc_status ml_feeder_submit(ml_feeder *feeder, maploc_error *error) {
    if (feeder->used == 0) return MAPLOC_OK;
    ML_TRY(start_pending(feeder, error));
    ml_event *event = feeder->lane->events[feeder->slot];
    ML_TRY(COPIER->event_record(event, feeder->lane->stream, error));
    feeder->in_flight[feeder->slot] = event;
    feeder->slot = (feeder->slot + 1) % feeder->slot_count;
    feeder->used = 0;
    return MAPLOC_OK;
}

maploc_status ml_feeder_take(ml_feeder *feeder, size_t nbytes, unsigned char **taken,
                             maploc_error *error) {
    assert(nbytes <= feeder->slot_bytes);
    if (nbytes > feeder->slot_bytes - feeder->used) ML_TRY(ml_feeder_submit(feeder, error));
    ml_event *event = feeder->in_flight[feeder->slot];
    feeder->in_flight[feeder->slot] = NULL;
    if (event) ML_TRY(COPIER->event_wait(event, error));
    size_t slot = feeder->worker * feeder->slot_count + feeder->slot;
    assert((slot + 1) * feeder->slot_bytes <= feeder->staging->nbytes);
    *taken = feeder->staging->memory + slot * feeder->slot_bytes + feeder->used;
    feeder->used += nbytes;
    return MAPLOC_OK;
}

/* Grows the copy by bytes that follow its one row, or that are its next row. */
static bool extend(ml_copy *copy, uintptr_t to, uintptr_t from, size_t nbytes) {
    if (from != (uintptr_t)copy->from + copy->rows * copy->width) return false;
    uintptr_t first = (uintptr_t)copy->to;
    if (copy->rows == 1 && to == first + copy->width) {
        copy->width += nbytes;
        return true;
    }
    if (nbytes != copy->width || to < first + copy->width) return false;
    if (copy->rows == 1) {
        copy->to_pitch = to - first;
        copy->from_pitch = nbytes;
    }
    if (to != first + copy->rows * copy->to_pitch) return false;
    copy->rows++;
    return true;
}

maploc_status ml_feeder_send(ml_feeder *feeder, const void *region, void *to, const void *from,
                             size_t nbytes, maploc_error *error) {
    if (feeder->pending.rows && region == feeder->region &&
        extend(&feeder->pending, (uintptr_t)to, (uintptr_t)from, nbytes))
        return MAPLOC_OK;
    ML_TRY(start_pending(feeder, error));
    feeder->region = region;
    feeder->pending = (ml_copy){.to = to,
                                .from = from,
                                .to_device = ml_gpu(feeder->gpu),
                                .from_device = maploc_cpu(),
                                .width = nbytes,
                                .rows = 1};
    return MAPLOC_OK;
}

/* By an event first, since a wait for an event sleeps and one for a stream may spin. */
static maploc_status drain(const ml_lane *lane, maploc_error *error) {
    ML_TRY(COPIER->event_record(lane->events[0], lane->stream, error));
    ML_TRY(COPIER->event_wait(lane->events[0], error));
    return COPIER->stream_drain(lane->stream, error);
}

maploc_status ml_feeder_copy(ml_feeder *feeder, const ml_copy *copy, bool wait,
                             maploc_error *error) {
    ML_TRY(COPIER->copy(copy, feeder->lane->stream, error));
    return wait ? drain(feeder->lane, error) : MAPLOC_OK;
}

maploc_status ml_feeder_finish(ml_feeder *feeder, maploc_error *error) {
    maploc_status status = MAPLOC_OK;
    feeder->used = 0; /* what a failure left in the slot is not sent */
    for (size_t gpu = 0; feeder->lane && gpu < feeder->staging->gpus.count; gpu++) {
        ml_lane *lane = lane_on(feeder, gpu);
        if (!lane || !lane->busy) continue;
        maploc_status drained = ml_feeder_enter(feeder, (int)gpu, error);
        if (drained == MAPLOC_OK) drained = drain(lane, error);
        if (drained != MAPLOC_OK) {
            /* The fault may be an earlier copy's, with later ones still running. */
            maploc_error ignored;
            COPIER->stream_drain(lane->stream, &ignored);
            status = drained;
        }
        lane->busy = false;
    }
    feeder->lane = NULL;
    return status;
}
