#include "transfer/workspace.h"

#include "base/checked.h"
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
    *workspace = (maploc_workspace){
        .kind = kind,
        .threads = options->threads,
        .staging_bytes = options->staging_bytes ? options->staging_bytes : DEFAULT_STAGING_BYTES};
    ml_pool_init(&workspace->pool);
}

void ml_workspace_end(maploc_workspace *workspace) {
    ml_pool_stop(&workspace->pool);
    if (workspace->kind == ML_WORKSPACE_KEPT)
        ml_workspace_release(workspace);
    else
        ml_pool_destroy(&workspace->pool);
}

void ml_workspace_release(maploc_workspace *workspace) {
    if (!workspace || !ml_release(&workspace->shared)) return;
    ml_pool_destroy(&workspace->pool);
    free(workspace);
}
