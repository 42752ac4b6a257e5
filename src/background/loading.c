#include "background/loading.h"

#include "format/index.h"
#include "plan/model_order.h"
#include "transfer/transfer.h"

#include <stdlib.h>
#include <unistd.h>

struct ml_loading {
    maploc_checkpoint *model;
    maploc_options options;
    ml_fill_state *fill;
    ml_queue *queue;      /* the fill's */
    maploc_error outcome; /* settled before the queue is closed */
    pid_t process;        /* that has the thread */

    pthread_mutex_t lock; /* over changes to the fields below, and to the tensors */
    pthread_t thread;
    maploc_index *index; /* a reference, until it is finished */
    ml_load load;        /* likewise */
    atomic_bool is_finished;
    atomic_bool handed_out[]; /* for each tensor */
};

static size_t buffer_of(const ml_loading *loading, size_t position) {
    return loading->model->plan->tensors[position].storage;
}

/* ---- Starting ---- */

static void *run(void *argument) {
    ml_loading *loading = argument;
    maploc_error *outcome = &loading->outcome;
    if (ml_index_confirm(loading->index, ml_fill_run(loading->fill, outcome), outcome) != MAPLOC_OK)
        ml_error_in_file(outcome, loading->index->catalog->name);
    ml_queue_close(loading->queue);
    return NULL;
}

static maploc_status want_in_model_order(ml_loading *loading, maploc_error *error) {
    const ml_plan *plan = loading->model->plan;
    size_t *order = ml_model_order(plan);
    if (!order) return ml_fail_memory(error);
    for (size_t i = 0; i < plan->tensor_count; i++) order[i] = buffer_of(loading, order[i]);
    ml_queue_want(loading->queue, order, plan->tensor_count);
    free(order);
    return MAPLOC_OK;
}

/* Work without chunks stays the plan's own: see transfer/chunks.h. */
static bool has_opened_chunks(const ml_loading *loading) {
    return loading->load.work.buffers != loading->model->plan->work.buffers;
}

static maploc_status start(ml_loading *loading, maploc_error *error) {
    ml_error_clear(&loading->outcome);
    /* Small chunks were read whole when they were opened, so no job confirms their files. */
    if (has_opened_chunks(loading)) ML_TRY(ml_index_confirm(loading->index, MAPLOC_OK, error));
    ML_TRY(ml_fill_prepare(&loading->load.work, loading->load.allocation.buffers, &loading->options,
                           &loading->fill, error));
    loading->queue = ml_fill_queue(loading->fill);
    ML_TRY(want_in_model_order(loading, error));
    return ml_thread_start(&loading->thread, run, loading, error);
}

maploc_status ml_loading_start(ml_plan *plan, maploc_index *index, const maploc_options *options,
                               maploc_checkpoint **model, maploc_error *error) {
    ml_load load;
    ML_TRY(ml_checkpoint_allocate(plan, options, &load, model, error));
    ml_loading *loading =
        calloc(1, sizeof *loading + (*model)->plan->tensor_count * sizeof *loading->handed_out);
    if (loading) {
        loading->model = *model;
        loading->options = *options;
        loading->process = getpid();
        loading->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
        loading->index = index;
        loading->load = load;
    }
    if ((loading ? start(loading, error) : ml_fail_memory(error)) == MAPLOC_OK) {
        ml_retain(&index->shared);
        (*model)->loading = loading;
        return MAPLOC_OK;
    }
    if (loading) ml_fill_free(loading->fill);
    free(loading);
    ml_load_free(&load);
    ml_checkpoint_free(*model);
    *model = NULL;
    return error->code;
}

/* ---- Waiting ---- */

/* A forked child lacks the thread, and may see the locks held for ever. */
static bool is_inherited(const ml_loading *loading) {
    return loading->process != getpid();
}

/* For a load that has ended, or is inherited. */
static maploc_status give_outcome(const ml_loading *loading, maploc_error *error) {
    if (!loading->is_finished && is_inherited(loading))
        return ml_fail(error, MAPLOC_ERROR_CANCELLED,
                       "the load was started before a fork, and goes on only in the parent; call "
                       "maploc_finish before forking");
    if (loading->outcome.code != MAPLOC_OK) *error = loading->outcome;
    return loading->outcome.code;
}

bool ml_loading_has_handed_out(const ml_loading *loading, size_t position) {
    return !loading || loading->handed_out[position];
}

/* With the lock held, for a tensor that has arrived. */
static void hand_out(ml_loading *loading, size_t position) {
    if (loading->handed_out[position]) return;
    ml_checkpoint_hand_out(loading->model, &loading->load, position);
    loading->handed_out[position] = true;
}

maploc_status ml_loading_wait(ml_loading *loading, const size_t *positions, size_t count,
                              uint64_t deadline, bool *arrived, maploc_error *error) {
    size_t first = 0;
    while (first < count && ml_loading_has_handed_out(loading, positions[first])) first++;
    *arrived = first == count;
    if (*arrived) return MAPLOC_OK;
    if (is_inherited(loading)) return give_outcome(loading, error);

    /* To put everything first would only undo the model's order and the other waits. */
    if (count < loading->model->plan->tensor_count) {
        size_t *buffers = calloc(count, sizeof *buffers);
        if (!buffers) return ml_fail_memory(error);
        for (size_t i = 0; i < count; i++) buffers[i] = buffer_of(loading, positions[i]);
        ml_queue_want(loading->queue, buffers, count);
        free(buffers);
    }
    for (size_t i = first; i < count; i++) {
        ml_arrival arrival =
            ml_queue_await(loading->queue, buffer_of(loading, positions[i]), deadline);
        if (arrival == ML_NOT_YET) return MAPLOC_OK;
        if (arrival == ML_NEVER) return give_outcome(loading, error);
    }
    pthread_mutex_lock(&loading->lock);
    for (size_t i = first; i < count; i++) hand_out(loading, positions[i]);
    pthread_mutex_unlock(&loading->lock);
    *arrived = true;
    return MAPLOC_OK;
}

/* ---- Ending ---- */

void ml_loading_cancel(ml_loading *loading) {
    if (loading && !is_inherited(loading)) ml_fill_cancel(loading->fill);
}

static void finish(ml_loading *loading) {
    ml_queue_await_closing(loading->queue); /* without the lock, which other waits need meanwhile */
    pthread_mutex_lock(&loading->lock);
    if (!loading->is_finished) {
        pthread_join(loading->thread, NULL);
        for (size_t i = 0; i < loading->model->plan->tensor_count; i++)
            if (ml_queue_await(loading->queue, buffer_of(loading, i), 0) == ML_ARRIVED)
                hand_out(loading, i);
        ml_fill_end_workspace(loading->fill);
        ml_load_free(&loading->load);
        ml_index_release(loading->index);
        loading->is_finished = true;
    }
    pthread_mutex_unlock(&loading->lock);
}

maploc_status ml_loading_finish(ml_loading *loading, maploc_error *error) {
    if (!loading) return MAPLOC_OK;
    if (!is_inherited(loading)) finish(loading);
    return give_outcome(loading, error);
}

void ml_loading_free(ml_loading *loading) {
    /* A forked child cannot free what the parent's threads were changing, or were waiting on. */
    if (!loading || is_inherited(loading)) return;
    ml_fill_cancel(loading->fill);
    finish(loading);
    ml_fill_free(loading->fill);
    free(loading);
}
