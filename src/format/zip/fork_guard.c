#include "format/zip/fork_guard.h"

#include <pthread.h>

/* Threads in libzip are its readers, and a fork is its writer. The writer must be preferred, or
 * threads that open one file after another could keep a fork waiting for ever. */
#ifdef PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP
#define UNLOCKED PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP
#else
#define UNLOCKED PTHREAD_RWLOCK_INITIALIZER
#endif

static pthread_rwlock_t guard = UNLOCKED;

static void before_fork(void) {
    pthread_rwlock_wrlock(&guard);
}

/* The lock still counts waiting threads, which the child does not have. */
static void in_child(void) {
    guard = (pthread_rwlock_t)UNLOCKED;
}

/* Not at the first use: a fork that is under way by then would not call the handlers. */
__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(before_fork, ml_allow_forks, in_child);
}

void ml_hold_forks(void) {
    pthread_rwlock_rdlock(&guard);
}

void ml_allow_forks(void) {
    pthread_rwlock_unlock(&guard);
}
