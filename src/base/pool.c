#include "base/pool.h"

#include "base/error.h"

#include <assert.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct ml_pool_thread {
    struct ml_pool_thread *next;
    ml_pool *pool;
    pthread_t id;
    pthread_cond_t wake;
    ml_pool_call *call; /* from its start to the end of its wait; NULL while idle */
} pool_thread;

void ml_pool_init(ml_pool *pool) {
    *pool = (ml_pool){.process = getpid(),
                      .lock = PTHREAD_MUTEX_INITIALIZER,
                      .changed = PTHREAD_COND_INITIALIZER};
}

bool ml_pool_is_inherited(const ml_pool *pool) {
    return pool->process != getpid();
}

static void *serve(void *argument) {
    pool_thread *self = argument;
    ml_pool *pool = self->pool;
    pthread_mutex_lock(&pool->lock);
    while (self->call || !pool->stopped) {
        ml_pool_call *call = self->call;
        if (!call || call->done) {
            pthread_cond_wait(&self->wake, &pool->lock);
            continue;
        }
        pthread_mutex_unlock(&pool->lock);
        call->run(call->argument);
        pthread_mutex_lock(&pool->lock);
        call->done = true;
        pthread_cond_broadcast(&pool->changed);
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

/* With the lock held. The new thread is the first of the list. */
static maploc_status add_thread(ml_pool *pool, maploc_error *error) {
    pool_thread *thread = malloc(sizeof *thread);
    if (!thread) return ml_fail_memory(error);
    *thread = (pool_thread){.next = pool->threads, .pool = pool, .wake = PTHREAD_COND_INITIALIZER};
    maploc_status status = ml_thread_start(&thread->id, serve, thread, error);
    if (status == MAPLOC_OK)
        pool->threads = thread;
    else
        free(thread);
    return status;
}

maploc_status ml_pool_add_threads(ml_pool *pool, size_t count, maploc_error *error) {
    maploc_status status = MAPLOC_OK;
    pthread_mutex_lock(&pool->lock);
    for (size_t i = 0; i < count && status == MAPLOC_OK; i++) status = add_thread(pool, error);
    pthread_mutex_unlock(&pool->lock);
    return status;
}

/* With the lock held. */
static maploc_status hand_over(ml_pool *pool, ml_pool_call *call, maploc_error *error) {
    pool_thread *thread = pool->threads;
    while (thread && thread->call) thread = thread->next;
    if (!thread) {
        ML_TRY(add_thread(pool, error));
        thread = pool->threads;
    }
    thread->call = call;
    call->thread = thread;
    pthread_cond_signal(&thread->wake);
    return MAPLOC_OK;
}

static void *run_once(void *argument) {
    const ml_pool_call *call = argument;
    call->run(call->argument);
    return NULL;
}

maploc_status ml_pool_start(ml_pool *pool, ml_pool_call *call, maploc_error *error) {
    assert(!call->thread && !call->done);
    if (pool && !ml_pool_is_inherited(pool)) {
        pthread_mutex_lock(&pool->lock);
        maploc_status status = pool->stopped ? MAPLOC_OK : hand_over(pool, call, error);
        pthread_mutex_unlock(&pool->lock);
        if (status != MAPLOC_OK || call->thread) return status;
    }
    return ml_thread_start(&call->own_thread, run_once, call, error);
}

void ml_pool_wait(ml_pool *pool, ml_pool_call *call) {
    if (!call->thread) {
        pthread_join(call->own_thread, NULL);
        return;
    }
    pthread_mutex_lock(&pool->lock);
    while (!call->done) pthread_cond_wait(&pool->changed, &pool->lock);
    call->thread->call = NULL;
    if (pool->stopped) pthread_cond_signal(&call->thread->wake);
    pthread_mutex_unlock(&pool->lock);
}

bool ml_pool_has_this_thread(ml_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    const pool_thread *thread = pool->threads;
    while (thread && !pthread_equal(thread->id, pthread_self())) thread = thread->next;
    pthread_mutex_unlock(&pool->lock);
    return thread != NULL;
}

void ml_pool_stop(ml_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    pool->stopped = true;
    pool_thread *threads = pool->threads;
    pool->threads = NULL;
    for (pool_thread *thread = threads; thread; thread = thread->next)
        pthread_cond_signal(&thread->wake);
    pthread_mutex_unlock(&pool->lock);
    while (threads) {
        pool_thread *ended = threads;
        threads = ended->next;
        pthread_join(ended->id, NULL);
        pthread_cond_destroy(&ended->wake);
        free(ended);
    }
}

void ml_pool_destroy(ml_pool *pool) {
    assert(pool->stopped);
    pthread_cond_destroy(&pool->changed);
    pthread_mutex_destroy(&pool->lock);
}
