/* The thread pool of one ml_fill. */
#include "transfer/transfer.h"

#include "base/cpus.h"
#include "base/thread.h"
#include "transfer/worker.h"

#include <stdlib.h>

enum {
    MOST_DEFAULT_THREADS = 16, /* by then memory bandwidth is the limit */
    DIRECT_THREADS = 8         /* these wait for the disk, so they need no core each */
};

#define DEFAULT_STAGING_BYTES (64 * ML_MIB)
#define SMALLEST_SHARED_SLOT (64 * ML_KIB)
#define PROGRESS_STEP ML_MIB

typedef struct pool {
    const ml_work *work;
    const ml_buffer_data *landings;
    const maploc_options *options;
    ml_schedule schedule;
    size_t slot_bytes;

    atomic_size_t next_job;
    atomic_bool failed;

    pthread_mutex_t lock; /* over the fields below */
    pthread_cond_t changed;
    size_t running;
    uint64_t done;
    maploc_error *error; /* the first */

    uint64_t reported; /* the calling thread's */
} pool;

static void fail(pool *p, const maploc_error *error) {
    pthread_mutex_lock(&p->lock);
    if (!atomic_exchange(&p->failed, true)) *p->error = *error;
    pthread_mutex_unlock(&p->lock);
}

static void report(pool *p, uint64_t done) {
    const maploc_options *options = p->options;
    p->reported = done;
    if (!options->progress || atomic_load(&p->failed)) return;
    maploc_status status = options->progress(done, p->schedule.nbytes, options->progress_user);
    if (status == MAPLOC_OK) return;
    maploc_error error;
    ml_error_set(&error, status, "cancelled: the progress callback returned \"%s\"",
                 maploc_status_name(status));
    fail(p, &error);
}

/* All bytes are reported only once they have landed and passed their checks. */
static bool is_news(const pool *p, uint64_t done) {
    return p->options->progress && done > p->reported && done < p->schedule.nbytes;
}

static void advance(pool *p, uint64_t nbytes, bool is_caller) {
    if (!p->options->progress) return;
    pthread_mutex_lock(&p->lock);
    uint64_t done = p->done += nbytes;
    pthread_cond_signal(&p->changed);
    pthread_mutex_unlock(&p->lock);
    if (is_caller && is_news(p, done)) report(p, done);
}

static maploc_status run_job(pool *p, ml_worker *worker, const ml_job *job, bool is_caller,
                             maploc_error *error) {
    ml_window_begin_job(&worker->window, job, p->options->read_mode);
    if (job->gpu != ML_NO_GPU) ML_TRY(ml_feeder_enter(&worker->feeder, job->gpu, error));
    uint64_t untold = 0;
    for (const ml_task *task = job->first; task < job->end && !atomic_load(&p->failed); task++) {
        ML_TRY(ml_worker_run(worker, task, error));
        untold += task->end - task->start;
        if (untold < PROGRESS_STEP && task + 1 < job->end) continue;
        advance(p, untold, is_caller);
        untold = 0;
    }
    return ml_feeder_submit(&worker->feeder, error);
}

static void run_jobs(pool *p, bool is_caller) {
    ml_worker worker = {
        .work = p->work,
        .landings = p->landings,
        .checks = p->schedule.checks.items,
        .feeder = {.lane_count = (size_t)p->schedule.last_gpu + 1, .slot_bytes = p->slot_bytes}};
    maploc_error error;
    while (!atomic_load(&p->failed)) {
        size_t next = atomic_fetch_add(&p->next_job, 1);
        if (next >= p->schedule.jobs.count) break;
        if (run_job(p, &worker, &p->schedule.jobs.items[next], is_caller, &error) != MAPLOC_OK)
            fail(p, &error);
    }
    if (ml_feeder_finish(&worker.feeder, &error) != MAPLOC_OK) fail(p, &error);
    ml_window_free(&worker.window);
}

static void *thread_main(void *argument) {
    pool *p = argument;
    run_jobs(p, false);
    pthread_mutex_lock(&p->lock);
    p->running--;
    pthread_cond_signal(&p->changed);
    pthread_mutex_unlock(&p->lock);
    return NULL;
}

static void report_until_idle(pool *p) {
    pthread_mutex_lock(&p->lock);
    while (p->running > 0) {
        uint64_t done = p->done;
        if (is_news(p, done)) {
            pthread_mutex_unlock(&p->lock);
            report(p, done);
            pthread_mutex_lock(&p->lock);
        } else {
            pthread_cond_wait(&p->changed, &p->lock);
        }
    }
    pthread_mutex_unlock(&p->lock);
}

static size_t choose_workers(const ml_schedule *schedule, const maploc_options *options) {
    size_t workers = options->threads;
    if (workers == 0) {
        workers = schedule->nbytes / ML_JOB_BYTES;
        size_t least = schedule->direct_descriptors.count ? DIRECT_THREADS : 1;
        if (workers > 1)
            workers =
                ml_min(workers, ml_max(ml_min(ml_usable_cpus(), MOST_DEFAULT_THREADS), least));
    }
    return ml_max(ml_min(workers, schedule->jobs.count), 1);
}

/* Shares the staging memory out, and gives the number of workers that it can serve. */
static size_t divide_staging(pool *p, size_t workers) {
    if (p->schedule.staged_nbytes == 0) return workers;
    size_t staging = p->options->staging_bytes ? p->options->staging_bytes : DEFAULT_STAGING_BYTES;
    workers = ml_max(ml_min(workers, staging / (ML_SLOTS * SMALLEST_SHARED_SLOT)), 1);
    size_t share = staging / (ML_SLOTS * workers) / ML_GPU_ALIGNMENT * ML_GPU_ALIGNMENT;
    p->slot_bytes =
        ml_min(ml_max(share, ML_GPU_ALIGNMENT), ml_min(ML_JOB_BYTES, p->schedule.staged_nbytes));
    return workers;
}

static void run_pool(pool *p) {
    size_t workers = divide_staging(p, choose_workers(&p->schedule, p->options));
    /* The calling thread must not enter a GPU, so with one in use it only reports. */
    bool caller_works = p->schedule.last_gpu == ML_NO_GPU;
    size_t wanted = workers - caller_works, started = 0;
    maploc_error error;
    pthread_t *threads = calloc(workers, sizeof *threads);
    maploc_status status = threads ? MAPLOC_OK : ml_fail_memory(&error);
    p->running = wanted;
    while (status == MAPLOC_OK && started < wanted) {
        status = ml_thread_start(&threads[started], thread_main, p, &error);
        started += status == MAPLOC_OK;
    }
    if (status != MAPLOC_OK) {
        fail(p, &error);
    } else {
        if (caller_works) run_jobs(p, true);
        report_until_idle(p);
    }
    for (size_t i = 0; i < started; i++) pthread_join(threads[i], NULL);
    free(threads);
}

static maploc_status drain(void *stream, maploc_error *error) {
    return ml_cuda_backend.copier->stream_drain(stream, error);
}

/* cudaStreamLegacy is another stream on each GPU, so each that takes part waits. The caller's
 * host memory may be in use by the stream even where none does. */
static maploc_status wait_for_caller(const ml_work *work, const maploc_options *options,
                                     maploc_error *error) {
    void *stream = options->cuda_stream;
    bool on_host = ml_work_gpu(work).type != MAPLOC_DEVICE_CUDA;
    if (on_host && !options->allocate && !ml_work_is_bound(work)) return MAPLOC_OK;
    maploc_error reason;
    int gpu_count = ml_cuda_backend.count(&reason);
    if (gpu_count > 0 && (on_host || ml_cuda_backend.copier->stream_is_per_thread(stream)))
        return drain(stream, error);
    for (int gpu = 0; gpu < gpu_count; gpu++)
        if (ml_work_touches(work, maploc_cuda(gpu)))
            ML_TRY(ml_on_device(NULL, maploc_cuda(gpu), drain, stream, error));
    return MAPLOC_OK;
}

static maploc_status run_schedule(pool *p, maploc_error *error) {
    if (p->options->cuda_stream) ML_TRY(wait_for_caller(p->work, p->options, error));
    if (p->schedule.nbytes > 0) {
        report(p, 0);
        if (!p->failed) run_pool(p);
    }
    if (p->failed) return error->code;
    ML_TRY(ml_verify_conclude(&p->schedule.checks, error));
    report(p, p->schedule.nbytes);
    return p->failed ? error->code : MAPLOC_OK;
}

maploc_status ml_fill(const ml_work *work, ml_buffer_data *landings, const maploc_options *options,
                      maploc_error *error) {
    pool p = {.work = work,
              .landings = landings,
              .options = options,
              .lock = PTHREAD_MUTEX_INITIALIZER,
              .changed = PTHREAD_COND_INITIALIZER,
              .error = error};
    maploc_status status = ml_schedule_make(&p.schedule, work, landings, options, error);
    if (status == MAPLOC_OK) status = run_schedule(&p, error);
    ml_schedule_free(&p.schedule);
    pthread_cond_destroy(&p.changed);
    pthread_mutex_destroy(&p.lock);
    return status;
}
