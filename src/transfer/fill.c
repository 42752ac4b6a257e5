#include "transfer/fill.h"

#include "base/clock.h"
#include "transfer/callback.h"
#include "transfer/transfer.h"
#include "transfer/worker.h"

#include <stdlib.h>

#define PROGRESS_STEP ML_MIB

void ml_fill_fail(ml_fill_state *f, const maploc_error *error) {
    pthread_mutex_lock(&f->lock);
    if (!atomic_exchange(&f->failed, true)) f->error = *error;
    pthread_mutex_unlock(&f->lock);
}

static void report(ml_fill_state *f, uint64_t done) {
    const maploc_options *options = f->options;
    f->reported = done;
    if (!options->progress || atomic_load(&f->failed)) return;
    maploc_error error;
    maploc_status status = ml_call_progress(options, done, f->schedule.nbytes, &error);
    f->reported_at = ml_milliseconds_now();
    if (status != MAPLOC_OK) ml_fill_fail(f, &error);
}

/* All bytes are reported only once they have arrived and are verified. */
static bool is_news(const ml_fill_state *f, uint64_t done) {
    return f->options->progress && done > f->reported && done < f->schedule.nbytes;
}

/* The progress callback is the caller's one way to cancel, so while a store waits and no bytes
 * arrive, the last report is repeated. One that equals the total would say that all is done. */
static bool is_time_to_repeat(const ml_fill_state *f) {
    return f->options->progress && f->reported < f->schedule.nbytes &&
           ml_milliseconds_now() - f->reported_at >= ML_REPEAT_MILLISECONDS;
}

static bool should_caller_stop(void *argument) {
    ml_fill_state *f = argument;
    if (is_time_to_repeat(f)) report(f, f->reported);
    return atomic_load(&f->failed);
}

/* Also wakes the calling thread, which alone may repeat the report. */
static bool should_worker_stop(void *argument) {
    ml_fill_state *f = argument;
    pthread_mutex_lock(&f->lock);
    f->store_waits = true;
    pthread_cond_signal(&f->changed);
    pthread_mutex_unlock(&f->lock);
    return atomic_load(&f->failed);
}

static void advance(ml_fill_state *f, uint64_t nbytes, bool is_caller) {
    if (!f->options->progress) return;
    pthread_mutex_lock(&f->lock);
    uint64_t done = f->done += nbytes;
    pthread_cond_signal(&f->changed);
    pthread_mutex_unlock(&f->lock);
    if (is_caller && is_news(f, done)) report(f, done);
}

static maploc_status run_job(ml_fill_state *f, ml_worker *worker, const ml_job *job, bool is_caller,
                             maploc_error *error) {
    ml_worker_begin_job(worker, job, f->options->read_mode);
    uint64_t untold = 0, reach = 0;
    for (const ml_task *task = job->first; task < job->end && !atomic_load(&f->failed); task++) {
        ML_TRY(ml_worker_run(worker, task, error));
        untold += ml_job_advance(job, task, &reach);
        if (untold < PROGRESS_STEP && task + 1 < job->end) continue;
        advance(f, untold, is_caller);
        untold = 0;
    }
    return ml_worker_end_job(worker, error);
}

/* Before a job's buffers are handed out, its copies must have ended, and its file must still be the
 * one that was opened: not every format has a CRC that would tell. */
static maploc_status announce(ml_fill_state *f, ml_worker *worker, size_t job,
                              maploc_error *error) {
    if (atomic_load(&f->failed)) return MAPLOC_OK; /* it may have been cut short */
    ML_TRY(ml_feeder_finish(&worker->feeder, error));
    const ml_record *record = f->schedule.jobs.items[job].first->piece->origin.record;
    if (record) ML_TRY(ml_source_confirm(record->source, error));
    ml_queue_end_job(f->queue, job);
    return MAPLOC_OK;
}

static size_t take_job(ml_fill_state *f) {
    if (f->queue && f->stage_end == f->schedule.jobs.count) return ml_queue_take(f->queue);
    size_t next = atomic_fetch_add(&f->next_job, 1);
    return next < f->stage_end ? next : ML_NO_JOB;
}

static void run_jobs(ml_fill_state *f, bool is_caller) {
    const ml_stop stop = {is_caller ? should_caller_stop : should_worker_stop, f};
    ml_worker worker = {.work = &f->scales.work,
                        .data = f->scales.data,
                        .verifier = &f->schedule.verifier,
                        .fetcher = {.stop = &stop, .windows = f->schedule.verifier.windows},
                        .feeder = {.staging = &f->workspace->staging,
                                   .worker = atomic_fetch_add(&f->next_worker, 1),
                                   .slot_count = f->sizing.slot_count,
                                   .slot_bytes = f->sizing.slot_bytes}};
    maploc_error error;
    while (!atomic_load(&f->failed)) {
        size_t job = take_job(f);
        if (job == ML_NO_JOB) break;
        if (run_job(f, &worker, &f->schedule.jobs.items[job], is_caller, &error) != MAPLOC_OK ||
            (f->queue && announce(f, &worker, job, &error) != MAPLOC_OK))
            ml_fill_fail(f, &error);
    }
    if (ml_feeder_finish(&worker.feeder, &error) != MAPLOC_OK) ml_fill_fail(f, &error);
    ml_worker_free(&worker);
}

static void run_on_thread(void *argument) {
    ml_fill_state *f = argument;
    run_jobs(f, false);
    pthread_mutex_lock(&f->lock);
    f->running--;
    pthread_cond_signal(&f->changed);
    pthread_mutex_unlock(&f->lock);
}

static void report_until_idle(ml_fill_state *f) {
    pthread_mutex_lock(&f->lock);
    while (f->running > 0) {
        uint64_t done = f->done;
        bool repeats = f->store_waits && is_time_to_repeat(f);
        f->store_waits = false;
        if (is_news(f, done) || repeats) {
            pthread_mutex_unlock(&f->lock);
            report(f, is_news(f, done) ? done : f->reported);
            pthread_mutex_lock(&f->lock);
        } else {
            pthread_cond_wait(&f->changed, &f->lock);
        }
    }
    pthread_mutex_unlock(&f->lock);
}

static maploc_status prepare_staging(ml_fill_state *f, maploc_error *error) {
    for (int gpu = 0; gpu <= f->schedule.last_gpu; gpu++)
        if (ml_schedule_uses_gpu(&f->schedule, gpu))
            ML_TRY(ml_staging_prepare(&f->workspace->staging, &f->workspace->pool, gpu,
                                      f->sizing.staging, error));
    return MAPLOC_OK;
}

/* Runs the jobs from `first` to the stage's end. There is a call for each worker. */
static void run_stage(ml_fill_state *f, size_t first, ml_pool_call *calls) {
    /* The calling thread must not enter a GPU, so with one in use it only reports. */
    bool caller_works = f->schedule.last_gpu == ML_NO_GPU;
    size_t wanted = ml_min(f->sizing.workers, f->stage_end - first) - caller_works, started = 0;
    ml_pool *pool = &f->workspace->pool;
    maploc_error error;
    maploc_status status = MAPLOC_OK;
    f->next_worker = 0;
    f->next_job = first;
    f->running = wanted;
    while (status == MAPLOC_OK && started < wanted) {
        calls[started] = (ml_pool_call){.run = run_on_thread, .argument = f};
        status = ml_pool_start(pool, &calls[started], &error);
        started += status == MAPLOC_OK;
    }
    if (status != MAPLOC_OK) {
        ml_fill_fail(f, &error);
    } else {
        if (caller_works) run_jobs(f, true);
        report_until_idle(f);
    }
    for (size_t i = 0; i < started; i++) ml_pool_wait(pool, &calls[i]);
}

static void run_workers(ml_fill_state *f) {
    f->sizing = ml_sizing_choose(&f->schedule, f->workspace, f->options->threads);
    maploc_error error;
    ml_pool_call *calls = calloc(f->sizing.workers, sizeof *calls);
    if ((calls ? prepare_staging(f, &error) : ml_fail_memory(&error)) != MAPLOC_OK)
        ml_fill_fail(f, &error);
    const ml_job *jobs = f->schedule.jobs.items;
    size_t count = f->schedule.jobs.count;
    for (size_t first = 0; calls && first < count && !f->failed; first = f->stage_end) {
        while (f->stage_end < count && jobs[f->stage_end].first->stage == jobs[first].first->stage)
            f->stage_end++;
        run_stage(f, first, calls);
    }
    free(calls);
}

static bool has_failed(void *argument) {
    const ml_fill_state *f = argument;
    return atomic_load(&f->failed);
}

void ml_fill_end_workspace(ml_fill_state *f) {
    if (f->workspace) ml_workspace_use_end(&f->use);
    f->workspace = NULL;
}

maploc_status ml_fill_run_jobs(ml_fill_state *f, maploc_error *error) {
    if (f->schedule.nbytes > 0) report(f, 0);
    /* Jobs without bytes still confirm the records that are mapped. */
    if (f->schedule.jobs.count > 0 && !f->failed) {
        const ml_stop cancel = {has_failed, f};
        f->workspace = ml_workspace_use_begin(
            &f->use, f->options, f->schedule.last_gpu != ML_NO_GPU, f->queue ? &cancel : NULL);
        if (!f->failed) run_workers(f);
        if (!f->queue || !f->use.short_lived.staging.pinned) ml_fill_end_workspace(f);
    }
    report(f, f->schedule.nbytes);
    if (!f->failed) return MAPLOC_OK;
    pthread_mutex_lock(&f->lock); /* a cancel may be writing it */
    *error = f->error;
    pthread_mutex_unlock(&f->lock);
    return error->code;
}
