#include "transfer/transfer.h"

#include "transfer/callers_stream.h"
#include "transfer/fill.h"

#include <stdlib.h>

/* A fill that is waited for holds all scales at once, so that any buffer can go first. */
static maploc_status prepare(ml_fill_state *f, ml_windows *windows, const ml_work *work,
                             ml_buffer_data *data, const maploc_options *options,
                             bool is_waited_for, maploc_error *error) {
    *f = (ml_fill_state){
        .options = options, .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    ML_TRY(ml_scales_gather(&f->scales, work, data, is_waited_for, error));
    if (windows) {
        const ml_work of_scales = ml_scales_work(&f->scales);
        ML_TRY(ml_windows_add(windows, work, error));
        ML_TRY(ml_windows_add(windows, &of_scales, error));
    }
    ML_TRY(ml_schedule_make(&f->schedule, &f->scales, options, windows, is_waited_for, error));
    ml_scales_mark_verified(&f->scales, data);
    if (is_waited_for) ML_TRY(ml_queue_new(&f->schedule, &f->scales, &f->queue, error));
    return ml_wait_for_callers_stream(work, options, error);
}

static void free_schedule(ml_fill_state *f) {
    ml_schedule_free(&f->schedule);
    ml_scales_free(&f->scales);
    f->schedule = (ml_schedule){0};
    f->scales = (ml_scales){0};
}

static void clean_up(ml_fill_state *f) {
    free_schedule(f);
    ml_queue_free(f->queue);
    pthread_cond_destroy(&f->changed);
    pthread_mutex_destroy(&f->lock);
}

maploc_status ml_fill_window(ml_windows *windows, const ml_work *work, ml_buffer_data *data,
                             const maploc_options *options, maploc_error *error) {
    ml_fill_state f;
    maploc_status status = prepare(&f, windows, work, data, options, false, error);
    if (status == MAPLOC_OK) status = ml_fill_run_jobs(&f, error);
    clean_up(&f);
    return status;
}

maploc_status ml_fill(const ml_work *work, ml_buffer_data *data, const maploc_options *options,
                      maploc_error *error) {
    return ml_fill_window(NULL, work, data, options, error);
}

maploc_status ml_fill_prepare(const ml_work *work, ml_buffer_data *data,
                              const maploc_options *options, ml_fill_state **state,
                              maploc_error *error) {
    *state = malloc(sizeof **state);
    return *state ? prepare(*state, NULL, work, data, options, true, error) : ml_fail_memory(error);
}

ml_queue *ml_fill_queue(const ml_fill_state *state) {
    return state->queue;
}

maploc_status ml_fill_run(ml_fill_state *state, maploc_error *error) {
    maploc_status status = ml_fill_run_jobs(state, error);
    free_schedule(state);
    return status;
}

void ml_fill_cancel(ml_fill_state *state) {
    maploc_error error;
    ml_error_set(&error, MAPLOC_ERROR_CANCELLED,
                 "the load was cancelled; start the plan again for what had not arrived");
    ml_fill_fail(state, &error);
}

void ml_fill_free(ml_fill_state *state) {
    if (state) clean_up(state);
    free(state);
}

maploc_status ml_fill_windows_end(ml_windows *windows, const maploc_options *options,
                                  bool *verified, maploc_error *error) {
    ml_work rest;
    ML_TRY(ml_windows_rest(windows, options->verify, &rest, error));
    ml_buffer_data *data = ML_NEW(&windows->arena, ml_buffer_data, rest.buffer_count);
    if (!data) return ml_fail_memory(error);
    windows->ending = true;
    if (rest.buffer_count > 0) ML_TRY(ml_fill_window(windows, &rest, data, options, error));
    *verified = ml_windows_are_verified(windows);
    return MAPLOC_OK;
}
