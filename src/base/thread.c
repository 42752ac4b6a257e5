#include "base/thread.h"

#include "base/error.h"

#include <signal.h>

/* The default can be tiny: 128 KiB on musl, or what `ulimit -s` says. Our own code needs little,
 * but a GPU's driver and the caller's read callbacks run here too. Only the pages in use take
 * memory. */
#define SMALLEST_STACK_BYTES ((size_t)2 << 20)

static int create(pthread_t *thread, void *(*run)(void *), void *argument) {
    pthread_attr_t attributes;
    int failure = pthread_attr_init(&attributes);
    if (failure) return failure;
    size_t stack_bytes = 0;
    pthread_attr_getstacksize(&attributes, &stack_bytes);
    if (stack_bytes < SMALLEST_STACK_BYTES)
        failure = pthread_attr_setstacksize(&attributes, SMALLEST_STACK_BYTES);
    if (!failure) failure = pthread_create(thread, &attributes, run, argument);
    pthread_attr_destroy(&attributes);
    return failure;
}

maploc_status ml_thread_start(pthread_t *thread, void *(*run)(void *), void *argument,
                              maploc_error *error) {
    sigset_t blocked, before;
    sigfillset(&blocked);
    /* Faults stay deliverable, so that the program's crash handler still runs. */
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGFPE);
    sigdelset(&blocked, SIGILL);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    int failure = create(thread, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (failure == 0) return MAPLOC_OK;
    return ml_fail_system(error, MAPLOC_ERROR_OUT_OF_MEMORY, failure,
                          "cannot start a thread (with 1 thread, a load to the CPU starts none)");
}
