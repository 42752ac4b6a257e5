#include "transfer/callers_stream.h"

#include "base/error.h"
#include "transfer/work.h"
#include "transfer/workspace.h"

static maploc_status wait_on_own_thread(void *stream, maploc_error *error) {
    return ml_gpu_backend.copier->stream_await(stream, error);
}

typedef struct context_query {
    int gpu;
    bool has_context;
} context_query;

static maploc_status ask_for_context(void *context, maploc_error *error) {
    context_query *query = context;
    (void)error;
    query->has_context = ml_gpu_backend.copier->has_context(query->gpu);
    return MAPLOC_OK;
}

/* Only the calling thread can name its own stream, and it has one on each GPU. To wait would give
 * its current GPU a context. But while that has none, the thread has never used a GPU. */
static maploc_status wait_for_per_thread(const ml_work *work, ml_pool *pool, ml_stream *stream,
                                         int gpu_count, maploc_error *error) {
    maploc_device current = ml_gpu(MAPLOC_CURRENT_GPU);
    ML_TRY(ml_device_resolve(&current, error));
    context_query query = {current.index, ml_work_touches(work, current)};
    if (!query.has_context)
        ML_TRY(ml_on_device(pool, ml_work_gpu(work), ask_for_context, &query, error));
    for (int gpu = 0; query.has_context && gpu < gpu_count; gpu++)
        if (gpu == current.index || ml_work_touches(work, ml_gpu(gpu)))
            ML_TRY(ml_gpu_backend.copier->stream_await_as_caller(stream, gpu, error));
    return MAPLOC_OK;
}

maploc_status ml_wait_for_callers_stream(const ml_work *work, const maploc_options *options,
                                         maploc_error *error) {
    ml_stream *stream = options->cuda_stream;
    if (!stream) return MAPLOC_OK;
    /* Of host memory, only the caller's own can be in use by the stream. */
    bool on_host = !ml_is_gpu(ml_work_gpu(work));
    if (on_host && !options->allocate && !ml_work_is_bound(work)) return MAPLOC_OK;
    maploc_error reason;
    int gpu_count = ml_gpu_backend.count(&reason);
    if (gpu_count == 0 && on_host) return MAPLOC_OK;
    if (gpu_count == 0) return ml_fail(error, reason.code, "%s", reason.message);

    const ml_copier *copier = ml_gpu_backend.copier;
    ml_pool *pool = ml_workspace_pool(options->workspace);
    if (on_host) return copier->stream_await_as_caller(stream, MAPLOC_CURRENT_GPU, error);
    if (copier->stream_is_per_thread(stream))
        return wait_for_per_thread(work, pool, stream, gpu_count, error);
    /* The default stream is another one on each GPU, so each that takes part waits. */
    for (int gpu = 0; gpu < gpu_count; gpu++)
        if (ml_work_touches(work, ml_gpu(gpu)))
            ML_TRY(ml_on_device(pool, ml_gpu(gpu), wait_on_own_thread, stream, error));
    return MAPLOC_OK;
}
