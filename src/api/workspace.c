/* Making and freeing the caller's workspace. */
#include "transfer/workspace.h"

#include "base/error.h"
#include "base/sized.h"

#include <stdlib.h>

maploc_workspace *maploc_workspace_new(const maploc_options *options, maploc_error *error) {
    maploc_error spare;
    error = ml_error_begin(error, &spare);
    maploc_options ours;
    if (ml_options_read(options, &ours, error) != MAPLOC_OK) return NULL;
    maploc_workspace *workspace = malloc(sizeof *workspace);
    if (!workspace) {
        (void)ml_fail_memory(error);
        return NULL;
    }
    ml_workspace_init(workspace, ML_WORKSPACE_KEPT, &ours);
    size_t threads = ours.threads ? ours.threads : ml_default_threads();
    workspace->ready_threads = threads;
    if (ml_pool_add_threads(&workspace->pool, threads, error) == MAPLOC_OK) return workspace;
    ml_workspace_end(workspace);
    return NULL;
}

void maploc_workspace_free(maploc_workspace *workspace) {
    if (workspace) ml_workspace_end(workspace);
}
