/* The library's threads. */
#ifndef ML_BASE_THREAD_H
#define ML_BASE_THREAD_H

#include <maploc/maploc.h>

#include <pthread.h>

/* Starts a thread that takes none of the process's asynchronous signals, with a stack that is
 * large enough whatever the process's default. pthread_join ends it. */
maploc_status ml_thread_start(pthread_t *thread, void *(*run)(void *), void *argument,
                              maploc_error *error);

#endif
