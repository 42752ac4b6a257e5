/* Condition variables whose waits can end at a time of the clock in clock.h. */
#ifndef ML_BASE_CONDITION_H
#define ML_BASE_CONDITION_H

#include <pthread.h>
#include <stdint.h>
#include <time.h>

#define ML_NO_DEADLINE UINT64_MAX

static inline void ml_condition_init(pthread_cond_t *condition) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

/* It may return early, as pthread_cond_wait may. */
static inline void ml_condition_wait(pthread_cond_t *condition, pthread_mutex_t *lock,
                                     uint64_t deadline) {
    struct timespec until = {(time_t)(deadline / 1000), (long)(deadline % 1000) * 1000000};
    if (deadline == ML_NO_DEADLINE)
        pthread_cond_wait(condition, lock);
    else
        pthread_cond_timedwait(condition, lock, &until);
}

#endif
