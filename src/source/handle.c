#include "source/handle.h"

#include "base/clock.h"
#include "base/condition.h"
#include "source/source.h"

#include <assert.h>
#include <errno.h>
#include <string.h>

#define CLOSED_EARLY "it had to be closed for lack of open files (`ulimit -n`)"

/* ---- Comparing ---- */

static maploc_status fail_stale(const char *what, maploc_error *error) {
    ml_error_set(error, MAPLOC_ERROR_CORRUPT,
                 "the file has changed since it was opened: %s. Open it again once it is whole",
                 what);
    error->system_error = ESTALE;
    return MAPLOC_ERROR_CORRUPT;
}

static maploc_status compare(const maploc_store_file *first, const maploc_store_file *now,
                             maploc_error *error) {
    if (strncmp(first->identity, now->identity, sizeof now->identity) != 0)
        return fail_stale(CLOSED_EARLY ", and another file has taken its name", error);
    if (now->nbytes == first->nbytes &&
        strncmp(first->version, now->version, sizeof now->version) == 0)
        return MAPLOC_OK;
    fail_stale(now->nbytes < first->nbytes ? "it was truncated" : "it was written to", error);
    ml_error_append(error, ". To replace a file that is in use, rename a new one over it");
    return MAPLOC_ERROR_CORRUPT;
}

static maploc_status compare_open_file(const ml_handle *handle, maploc_error *error) {
    const maploc_store *table = &handle->store->table;
    if (!table->refresh) return MAPLOC_OK;
    maploc_store_file now = handle->file;
    maploc_store_call call = ml_store_call_begin(handle->store, NULL, error);
    ML_TRY(ml_store_call_end(&call, table->refresh(&now, &call, table->user),
                             "tell whether the file has changed"));
    return compare(&handle->file, &now, error);
}

/* ---- These are called with the store's lock, and let go of it while they call out ---- */

static void set_open(ml_handle *handle) {
    ml_handle **list = handle->file.scarce ? &handle->store->scarce : &handle->store->kept;
    handle->next = *list;
    handle->link = list;
    if (*list) (*list)->link = &handle->next;
    *list = handle;
    handle->state = ML_HANDLE_OPEN;
    handle->was_opened = true;
}

static void close_file(ml_handle *handle, bool early) {
    assert(handle->state == ML_HANDLE_OPEN && handle->holders == 0);
    ml_store *store = handle->store;
    *handle->link = handle->next;
    if (handle->next) handle->next->link = handle->link;
    handle->state = ML_HANDLE_BUSY;
    pthread_mutex_unlock(&store->lock);
    maploc_error reason;
    bool changed = early && compare_open_file(handle, &reason) != MAPLOC_OK;
    if (store->table.close) store->table.close(&handle->file, store->table.user);
    pthread_mutex_lock(&store->lock);
    handle->changed |= changed;
    handle->state = ML_HANDLE_CLOSED;
    store->held--;
    store->closings++;
    pthread_cond_broadcast(&store->changed);
}

static bool close_one_idle(ml_handle *list) {
    while (list && list->holders > 0) list = list->next;
    if (list) close_file(list, true);
    return list != NULL;
}

/* For a short while at most, so that a stop is noticed. */
static maploc_status wait_for_change(ml_store *store, const ml_stop *stop, maploc_error *error) {
    ml_condition_wait(&store->changed, &store->lock,
                      ml_milliseconds_now() + ML_STOP_POLL_MILLISECONDS);
    pthread_mutex_unlock(&store->lock);
    bool stopped = ml_stop_is_requested(stop);
    pthread_mutex_lock(&store->lock);
    return stopped ? ml_fail(error, MAPLOC_ERROR_CANCELLED, "cancelled") : MAPLOC_OK;
}

static void wait_until_settled(ml_handle *handle) {
    while (handle->state == ML_HANDLE_BUSY)
        pthread_cond_wait(&handle->store->changed, &handle->store->lock);
}

static maploc_status judge_opened(const ml_handle *handle, const maploc_store_file *file,
                                  maploc_error *error) {
    if (handle->was_opened) return compare(&handle->file, file, error);
    if (file->nbytes > INT64_MAX)
        return ml_fail(error, MAPLOC_ERROR_ARGUMENT, "a store must give the file's true length");
    if (file->nbytes >= handle->least_bytes) return MAPLOC_OK;
    return ml_fail_truncated(error, file->nbytes, handle->least_bytes);
}

static maploc_status try_to_open(ml_handle *handle, const ml_stop *stop, maploc_error *error) {
    ml_store *store = handle->store;
    const maploc_store *table = &store->table;
    store->held++;
    pthread_mutex_unlock(&store->lock);
    maploc_store_file file = {.descriptor = -1};
    maploc_store_call call = ml_store_call_begin(store, stop, error);
    maploc_status status =
        ml_store_call_end(&call, table->open(handle->path, &file, &call, table->user), "open");
    if (status == MAPLOC_OK) {
        file.identity[sizeof file.identity - 1] = '\0';
        status = judge_opened(handle, &file, error);
        if (status != MAPLOC_OK && table->close) table->close(&file, table->user);
    } else if (handle->was_opened && error->system_error == ENOENT) {
        status = fail_stale(CLOSED_EARLY ", and is no longer there", error);
    }
    pthread_mutex_lock(&store->lock);
    if (status == MAPLOC_OK)
        handle->file = file;
    else
        store->held--;
    return status;
}

/* Where the store has no handle left, it closes an idle file, or waits for one to become idle. */
static maploc_status open_file(ml_handle *handle, const ml_stop *stop, maploc_error *error) {
    ml_store *store = handle->store;
    for (;;) {
        while (close_one_idle(store->scarce)) continue;
        uint64_t closings = store->closings;
        maploc_status status = try_to_open(handle, stop, error);
        if (status == MAPLOC_OK || (error->system_error != EMFILE && error->system_error != ENFILE))
            return status;
        if (close_one_idle(store->scarce) || close_one_idle(store->kept) ||
            store->closings != closings)
            continue;
        if (store->held == 0) {
            ml_error_append(error, "; close other files, or raise `ulimit -n`");
            return status;
        }
        ML_TRY(wait_for_change(store, stop, error));
    }
}

static maploc_status fail_if_changed(const ml_handle *handle, maploc_error *error) {
    return handle->changed ? fail_stale("it was written to", error) : MAPLOC_OK;
}

static maploc_status make_open(ml_handle *handle, const ml_stop *stop, maploc_error *error) {
    while (handle->state == ML_HANDLE_BUSY) ML_TRY(wait_for_change(handle->store, stop, error));
    ML_TRY(fail_if_changed(handle, error));
    if (handle->state == ML_HANDLE_OPEN) return MAPLOC_OK;
    handle->state = ML_HANDLE_BUSY;
    maploc_status status = open_file(handle, stop, error);
    if (status == MAPLOC_OK)
        set_open(handle);
    else
        handle->state = ML_HANDLE_CLOSED;
    pthread_cond_broadcast(&handle->store->changed);
    return status;
}

/* ---- These take the lock ---- */

void ml_handle_adopt(ml_handle *handle, const maploc_store_file *file) {
    assert(!handle->store->table.open);
    pthread_mutex_lock(&handle->store->lock);
    handle->file = *file;
    handle->store->held++;
    set_open(handle);
    pthread_mutex_unlock(&handle->store->lock);
}

maploc_status ml_handle_hold(ml_handle *handle, const ml_stop *stop, maploc_error *error) {
    pthread_mutex_lock(&handle->store->lock);
    maploc_status status = make_open(handle, stop, error);
    handle->holders += status == MAPLOC_OK;
    pthread_mutex_unlock(&handle->store->lock);
    return status;
}

void ml_handle_let_go(ml_handle *handle) {
    pthread_mutex_lock(&handle->store->lock);
    assert(handle->holders > 0);
    if (--handle->holders == 0) pthread_cond_broadcast(&handle->store->changed);
    pthread_mutex_unlock(&handle->store->lock);
}

maploc_status ml_handle_confirm(ml_handle *handle, maploc_error *error) {
    pthread_mutex_lock(&handle->store->lock);
    if (handle->was_opened) wait_until_settled(handle);
    maploc_status status = fail_if_changed(handle, error);
    bool is_open = status == MAPLOC_OK && handle->state == ML_HANDLE_OPEN;
    handle->holders += is_open;
    pthread_mutex_unlock(&handle->store->lock);
    if (!is_open) return status;
    status = compare_open_file(handle, error);
    ml_handle_let_go(handle);
    return status;
}

void ml_handle_close(ml_handle *handle) {
    pthread_mutex_lock(&handle->store->lock);
    wait_until_settled(handle);
    if (handle->state == ML_HANDLE_OPEN) close_file(handle, false);
    pthread_mutex_unlock(&handle->store->lock);
}
