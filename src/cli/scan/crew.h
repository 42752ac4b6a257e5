/* Threads that share out numbered jobs, and wait between rounds. */
#ifndef CLI_SCAN_CREW_H
#define CLI_SCAN_CREW_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

typedef void (*crew_job)(size_t number, void *user);

enum {
    LARGEST_CREW = 16 /* by then memory bandwidth is the limit */
};

typedef struct crew {
    pthread_t helpers[LARGEST_CREW - 1];
    size_t helper_count;
    crew_job job; /* NULL to end */
    void *user;
    size_t job_count;
    atomic_size_t next;

    pthread_mutex_t lock; /* over the fields below */
    pthread_cond_t started, finished;
    size_t round, busy;
} crew;

/* The threads that were asked for, within reason; 0 follows the CPUs allowed. */
size_t crew_size(size_t asked);

/* `threads` counts the caller's. It makes do with those that start. */
void crew_begin(crew *team, size_t threads);

/* Returns when all jobs have run, some on the calling thread. */
void crew_run(crew *team, crew_job job, size_t job_count, void *user);

void crew_end(crew *team);

#endif
