#include "transfer/workspace.h"

#include "base/checked.h"
#include "base/clock.h"
#include "base/condition.h"
#include "base/cpus.h"

#include <stdlib.h>

enum {
    MOST_DEFAULT_THREADS = 16 /* by then memory bandwidth is the limit */
};

#define DEFAULT_STAGING_BYTES (64 * ML_MIB)

size_t ml_default_threads(void) {
    return ml_min(ml_usable_cpus(), MOST_DEFAULT_THREADS);
}

void ml_workspace_init(maploc_workspace *workspace, ml_workspace_kind kind,
                       const maploc_options *options) {
    size_t staging_bytes = options->staging_bytes ? options->staging_bytes : DEFAULT_STAGING_BYTES;
    *workspace = (maploc_workspace){.kind = kind,
                                    .threads = options->threads,
                                    .staging_bytes = staging_bytes,
                                    .lock = PTHREAD_MUTEX_INITIALIZER};
    ml_condition_init(&workspace->staging_returned);
    ml_pool_init(&workspace->pool);
}

static void destroy_locks(maploc_workspace *workspace) {
    if (ml_pool_is_inherited(&workspace->pool)) return;
    ml_pool_destroy(&workspace->pool);
    pthread_cond_destroy(&workspace->staging_returned);
    pthread_mutex_destroy(&workspace->lock);
}

void ml_workspace_end(maploc_workspace *workspace) {
    /* The streams and the pinned memory that a forked child sees are its parent's. */
    if (!ml_pool_is_inherited(&workspace->pool)) {
        ml_staging_free(&workspace->staging, &workspace->pool);
        ml_pool_stop(&workspace->pool);
    }
    if (workspace->kind == ML_WORKSPACE_KEPT)
        ml_workspace_release(workspace);
    else
        destroy_locks(workspace);
}

void ml_workspace_release(maploc_workspace *workspace) {
    if (!workspace || !ml_release(&workspace->shared)) return;
    destroy_locks(workspace);
    free(workspace);
}

/* False where the call that has the staging may be waiting for this thread, or on a stop. */
static bool take_staging(maploc_workspace *workspace, const ml_stop *stop) {
    if (ml_pool_has_this_thread(&workspace->pool)) return false;
    pthread_mutex_lock(&workspace->lock);
    while (workspace->staging_taken && !pthread_equal(workspace->taker, pthread_self()) &&
           !ml_stop_is_requested(stop))
        ml_condition_wait(&workspace->staging_returned, &workspace->lock,
                          stop ? ml_milliseconds_now() + ML_STOP_POLL_MILLISECONDS
                               : ML_NO_DEADLINE);
    bool is_free = !workspace->staging_taken;
    if (is_free) workspace->taker = pthread_self();
    workspace->staging_taken = true;
    pthread_mutex_unlock(&workspace->lock);
    return is_free;
}

maploc_workspace *ml_workspace_use_begin(ml_workspace_use *use, const maploc_options *options,
                                         bool wants_staging, const ml_stop *stop) {
    maploc_workspace *given = options->workspace;
    bool usable = given && !ml_pool_is_inherited(&given->pool) &&
                  (!wants_staging || take_staging(given, stop));
    use->has_staging = usable && wants_staging;
    use->workspace = usable ? given : &use->short_lived;
    if (usable) return given;
    ml_workspace_init(&use->short_lived, ML_WORKSPACE_SHORT_LIVED, options);
    if (given) {
        use->short_lived.threads = given->threads;
        use->short_lived.staging_bytes = given->staging_bytes;
    }
    return &use->short_lived;
}

void ml_workspace_use_end(ml_workspace_use *use) {
    maploc_workspace *workspace = use->workspace;
    if (workspace == &use->short_lived) {
        ml_workspace_end(workspace);
    } else if (use->has_staging) {
        pthread_mutex_lock(&workspace->lock);
        workspace->staging_taken = false;
        pthread_cond_broadcast(&workspace->staging_returned);
        pthread_mutex_unlock(&workspace->lock);
    }
}
