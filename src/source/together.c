#include "source/together.h"

#include "base/error.h"
#include "base/thread.h"

#include <assert.h>
#include <stdatomic.h>

typedef struct group {
    ml_together_fn run;
    void *user;
    atomic_size_t next;
    atomic_bool failed;
    maploc_error *error; /* written by whoever sets `failed` */
} group;

static bool has_failed(void *user) {
    return ((group *)user)->failed;
}

static void *run_next(void *user) {
    group *all = user;
    maploc_error reason;
    ml_error_clear(&reason);
    if (all->run(all->next++, &(ml_stop){has_failed, all}, all->user, &reason) != MAPLOC_OK &&
        !atomic_exchange(&all->failed, true))
        *all->error = reason;
    return NULL;
}

maploc_status ml_together(size_t count, ml_together_fn run, void *user, maploc_error *error) {
    assert(count <= ML_MOST_TOGETHER);
    group all = {.run = run, .user = user, .error = error};
    pthread_t threads[ML_MOST_TOGETHER];
    size_t started = 0;
    maploc_error ignored; /* what gets no thread is done on this one */
    while (started + 1 < count &&
           ml_thread_start(&threads[started], run_next, &all, &ignored) == MAPLOC_OK)
        started++;
    for (size_t i = started; i < count && !all.failed; i++) run_next(&all);
    while (started > 0) pthread_join(threads[--started], NULL);
    return all.failed ? error->code : MAPLOC_OK;
}
