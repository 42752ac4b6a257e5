#include "scan/crew.h"

#include <sched.h>

static void take_jobs(crew *team) {
    for (size_t number; (number = atomic_fetch_add(&team->next, 1)) < team->job_count;)
        team->job(number, team->user);
}

static void *help(void *argument) {
    crew *team = argument;
    for (size_t round = 0;; round++) {
        pthread_mutex_lock(&team->lock);
        while (team->round == round) pthread_cond_wait(&team->started, &team->lock);
        pthread_mutex_unlock(&team->lock);
        if (!team->job) return NULL;
        take_jobs(team);
        pthread_mutex_lock(&team->lock);
        if (--team->busy == 0) pthread_cond_signal(&team->finished);
        pthread_mutex_unlock(&team->lock);
    }
}

size_t crew_size(size_t asked) {
    cpu_set_t allowed;
    if (asked == 0 && sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        asked = (size_t)CPU_COUNT(&allowed);
    return asked > 0 && asked < LARGEST_CREW ? asked : LARGEST_CREW;
}

void crew_begin(crew *team, size_t threads) {
    *team = (crew){.lock = PTHREAD_MUTEX_INITIALIZER,
                   .started = PTHREAD_COND_INITIALIZER,
                   .finished = PTHREAD_COND_INITIALIZER};
    while (team->helper_count + 1 < crew_size(threads) &&
           pthread_create(&team->helpers[team->helper_count], NULL, help, team) == 0)
        team->helper_count++;
}

static void start_round(crew *team, crew_job job, size_t job_count, void *user) {
    pthread_mutex_lock(&team->lock);
    team->job = job;
    team->job_count = job_count;
    team->user = user;
    team->next = 0;
    team->busy = team->helper_count;
    team->round++;
    pthread_cond_broadcast(&team->started);
    pthread_mutex_unlock(&team->lock);
}

void crew_run(crew *team, crew_job job, size_t job_count, void *user) {
    start_round(team, job, job_count, user);
    take_jobs(team);
    pthread_mutex_lock(&team->lock);
    while (team->busy > 0) pthread_cond_wait(&team->finished, &team->lock);
    pthread_mutex_unlock(&team->lock);
}

void crew_end(crew *team) {
    start_round(team, NULL, 0, NULL);
    for (size_t i = 0; i < team->helper_count; i++) pthread_join(team->helpers[i], NULL);
}
