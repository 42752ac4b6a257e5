/* Which GPUs the buffers of an ml_work touch. */
#ifndef ML_TRANSFER_WORK_H
#define ML_TRANSFER_WORK_H

#include "base/device_name.h"
#include "device/device.h"
#include "plan/work/buffer.h"

enum {
    ML_NO_GPU = -1
};

static inline bool ml_comes_from_gpu(const ml_piece *piece) {
    return !piece->origin.record && ml_is_gpu(piece->origin.device);
}

/* The GPU whose stream carries the buffer's copies, or ML_NO_GPU. Pieces of loaded memory that fill
 * one buffer are on one device. */
static inline int ml_buffer_gpu(const ml_buffer *buffer) {
    if (buffer->destination == ML_TO_NOWHERE) return ML_NO_GPU;
    if (ml_is_gpu(buffer->device)) return buffer->device.index;
    return ml_comes_from_gpu(buffer->pieces) ? buffer->pieces->origin.device.index : ML_NO_GPU;
}

/* One of the work's GPUs, or else the CPU. */
static inline maploc_device ml_work_gpu(const ml_work *work) {
    for (size_t i = 0; i < work->buffer_count; i++)
        if (ml_buffer_gpu(&work->buffers[i]) != ML_NO_GPU)
            return ml_gpu(ml_buffer_gpu(&work->buffers[i]));
    return maploc_cpu();
}

static inline bool ml_work_touches(const ml_work *work, maploc_device gpu) {
    for (size_t i = 0; i < work->buffer_count; i++) {
        const ml_buffer *buffer = &work->buffers[i];
        if (buffer->destination != ML_TO_NOWHERE &&
            (maploc_device_equal(buffer->device, gpu) ||
             maploc_device_equal(buffer->pieces->origin.device, gpu)))
            return true;
    }
    return false;
}

static inline bool ml_work_is_bound(const ml_work *work) {
    for (size_t i = 0; i < work->buffer_count; i++)
        if (work->buffers[i].destination == ML_TO_CALLER) return true;
    return false;
}

#endif
