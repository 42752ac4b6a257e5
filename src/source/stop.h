/* How work that waits for a store learns that it is no longer wanted. */
#ifndef ML_SOURCE_STOP_H
#define ML_SOURCE_STOP_H

#include <stdbool.h>

enum {
    ML_STOP_POLL_MILLISECONDS = 10 /* how often a thread that waits asks */
};

typedef struct ml_stop {
    bool (*is_requested)(void *user);
    void *user;
} ml_stop;

/* Without an ml_stop, nothing ever is. */
static inline bool ml_stop_is_requested(const ml_stop *stop) {
    return stop && stop->is_requested(stop->user);
}

#endif
