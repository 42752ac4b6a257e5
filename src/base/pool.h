/* Threads that stay between calls. A call gets an idle thread or else a new one, so it never waits
 * for another call:
 *
 *     ml_pool_call call = {.run = job, .argument = context};
 *     ML_TRY(ml_pool_start(pool, &call, error));
 *     ml_pool_wait(pool, &call);
 *
 * Where the pool is NULL, stopped or inherited through fork, the thread ends with its call. */
#ifndef ML_BASE_POOL_H
#define ML_BASE_POOL_H

#include "base/thread.h"

#include <sys/types.h>

typedef struct ml_pool {
    pid_t process;        /* that has the threads */
    pthread_mutex_t lock; /* over the fields below, the threads and their calls */
    pthread_cond_t changed;
    struct ml_pool_thread *threads;
    bool stopped;
} ml_pool;

/* Set the first two fields, and zero the rest. */
typedef struct ml_pool_call {
    void (*run)(void *argument);
    void *argument;
    struct ml_pool_thread *thread; /* NULL where it has one of its own */
    pthread_t own_thread;
    bool done;
} ml_pool_call;

void ml_pool_init(ml_pool *pool);

/* Starts idle threads ahead of the calls that will need them. */
maploc_status ml_pool_add_threads(ml_pool *pool, size_t count, maploc_error *error);

/* Every call that has started must be waited for. */
maploc_status ml_pool_start(ml_pool *pool, ml_pool_call *call, maploc_error *error);
void ml_pool_wait(ml_pool *pool, ml_pool_call *call);

/* In a forked child the threads are gone, and the lock may be held for ever. None of the
 * functions below may then be called. */
bool ml_pool_is_inherited(const ml_pool *pool);

bool ml_pool_has_this_thread(ml_pool *pool);

/* Ends the threads, once their calls have ended. Other threads may go on using the pool. */
void ml_pool_stop(ml_pool *pool);

/* For a pool that is stopped, and that nobody uses. */
void ml_pool_destroy(ml_pool *pool);

#endif
