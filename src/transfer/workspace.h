/* The threads and the staging that the executor works with. The caller's workspace keeps them from
 * call to call; a call without one makes a short-lived one on its stack. */
#ifndef ML_TRANSFER_WORKSPACE_H
#define ML_TRANSFER_WORKSPACE_H

#include "base/shared.h"
#include "source/stop.h"
#include "transfer/staging.h"

typedef enum ml_workspace_kind {
    ML_WORKSPACE_KEPT,        /* the caller's, on the heap */
    ML_WORKSPACE_SHORT_LIVED, /* page-locks only what its one call needs */
    /* Short-lived, and page-locks nothing: to unlock waits for all of a GPU's work. */
    ML_WORKSPACE_FOR_INPUT
} ml_workspace_kind;

struct maploc_workspace {
    ml_shared shared; /* of a kept one: its owner, and each allocation that its threads will free */
    ml_workspace_kind kind;
    uint32_t threads; /* 0: by the work */
    size_t staging_bytes;
    ml_pool pool;
    size_t ready_threads; /* started when it was made */

    ml_staging staging;   /* one call has it at a time */
    pthread_mutex_t lock; /* over the fields below */
    pthread_cond_t staging_returned;
    bool staging_taken;
    pthread_t taker;
};

/* Cannot fail, and takes nothing before it is used. */
void ml_workspace_init(maploc_workspace *workspace, ml_workspace_kind kind,
                       const maploc_options *options);

/* Ends the threads and frees the staging. A kept one lasts on, empty, while it has references. */
void ml_workspace_end(maploc_workspace *workspace);

/* Drops a reference to a kept workspace. */
void ml_workspace_release(maploc_workspace *workspace);

/* One call's use of a workspace. */
typedef struct ml_workspace_use {
    maploc_workspace *workspace;
    bool has_staging;
    maploc_workspace short_lived;
} ml_workspace_use;

/* Gives the options' workspace, after waiting for its staging if that is wanted. Gives a
 * short-lived one where they have none, in a forked child, in a callback that would wait for its
 * own call, and where `stop`, which may be NULL, ends the wait. */
maploc_workspace *ml_workspace_use_begin(ml_workspace_use *use, const maploc_options *options,
                                         bool wants_staging, const ml_stop *stop);
void ml_workspace_use_end(ml_workspace_use *use);

/* The threads that a load is worth where no read waits for a disk or a server. */
size_t ml_default_threads(void);

static inline ml_pool *ml_workspace_pool(maploc_workspace *workspace) {
    return workspace ? &workspace->pool : NULL;
}

#endif
