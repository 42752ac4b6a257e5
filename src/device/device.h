/* The back ends: one table of functions for each kind of device. */
#ifndef ML_DEVICE_DEVICE_H
#define ML_DEVICE_DEVICE_H

#include "base/granularity.h"
#include "base/pool.h"

typedef struct ml_stream ml_stream;
typedef struct ml_event ml_event;

/* `rows` runs of `width` bytes. The pitches matter only with several rows; between two GPUs there
 * is one. */
typedef struct ml_copy {
    void *to;
    const void *from;
    maploc_device to_device, from_device;
    size_t width, rows, to_pitch, from_pitch;
} ml_copy;

/* How bytes reach memory that the host cannot touch. All calls need a thread that has entered the
 * device: see ml_backend.enter. Streams and events belong to the device that was entered when they
 * were made. */
typedef struct ml_copier {
    maploc_status (*pin)(size_t nbytes, void **data, maploc_error *error);
    void (*unpin)(void *data);
    maploc_status (*stream_new)(ml_stream **stream, maploc_error *error);
    maploc_status (*stream_drain)(ml_stream *stream, maploc_error *error); /* may spin */
    void (*stream_free)(ml_stream *stream);
    maploc_status (*event_new)(ml_event **event, maploc_error *error);
    maploc_status (*event_record)(ml_event *event, ml_stream *stream, maploc_error *error);
    maploc_status (*event_wait)(ml_event *event, maploc_error *error);
    void (*event_free)(ml_event *event);
    maploc_status (*copy)(const ml_copy *copy, ml_stream *stream, maploc_error *error);
    maploc_status (*locate)(const void *pointer, maploc_device *device, maploc_error *error);
    /* Whether the process has a context on a GPU, without making one. False if it cannot tell. */
    bool (*has_context)(int index);

    /* Waits, asleep, for a stream of the application's. */
    maploc_status (*stream_await)(ml_stream *stream, maploc_error *error);

    /* These two need no entered thread. The first tells whether a handle means another stream on
     * each thread. The second waits on the application's own thread, for what the handle means
     * there on GPU `index`, which may be the current one. It leaves that thread as it was. */
    bool (*stream_is_per_thread)(const ml_stream *stream);
    maploc_status (*stream_await_as_caller)(ml_stream *stream, int index, maploc_error *error);
} ml_copier;

typedef struct ml_backend {
    ml_granularity granularity;

    /* On any thread; these create no context. With a count of 0, `reason` says why. */
    int (*count)(maploc_error *reason);
    int (*current)(void); /* of GPUs only */
    maploc_status (*describe)(int index, char *text, size_t capacity, maploc_error *error);

    /* NULL where any thread may use the device. Else it makes the device this thread's, which
     * only the library's own threads may do; the calls below it need that first. */
    maploc_status (*enter)(int index, maploc_error *error);
    maploc_status (*memory)(uint64_t *free_bytes, uint64_t *total_bytes, maploc_error *error);
    maploc_status (*allocate)(size_t nbytes, void **data, maploc_error *error);
    void (*release)(void *data, size_t nbytes); /* waits for all of a GPU's work */

    const ml_copier *copier; /* NULL for the host */
} ml_backend;

extern const ml_backend ml_cpu_backend;
extern const ml_backend ml_gpu_backend; /* only up to `current`, in a build without GPUs */

const ml_backend *ml_backend_of(maploc_device device);
ml_granularities ml_device_granularities(void);

/* Turns the current GPU into its index, and fails for a device that is not there. */
maploc_status ml_device_resolve(maploc_device *device, maploc_error *error);

/* Runs `job` where it may use the device: here, or on a thread of `pool`, which may be NULL. */
typedef maploc_status (*ml_device_job)(void *context, maploc_error *error);
maploc_status ml_on_device(ml_pool *pool, maploc_device device, ml_device_job job, void *context,
                           maploc_error *error);

/* For a job that frees, and so must run whatever happens. */
void ml_on_device_always(ml_pool *pool, maploc_device device, ml_device_job job, void *context);

/* Whether an error of the calls above means that a device is full or taken, and not broken. */
bool ml_device_refused(const maploc_error *error);

maploc_status ml_device_memory(ml_pool *pool, maploc_device device, uint64_t *free_bytes,
                               uint64_t *total_bytes, maploc_error *error);

/* Where a pointer lies. Asking takes a context, so it asks `in_use` if that is a GPU, and else the
 * calling thread's current one. If that gives none, an address that the host can read is the
 * host's. */
maploc_status ml_device_of_pointer(ml_pool *pool, const void *pointer, maploc_device in_use,
                                   maploc_device *device, maploc_error *error);

#endif
