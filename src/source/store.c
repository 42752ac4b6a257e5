#include "source/store.h"

#include "base/checked.h"
#include "base/condition.h"
#include "base/report.h"

#include <assert.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

maploc_status ml_store_new(const maploc_store *table, ml_store **store, maploc_error *error) {
    *store = malloc(sizeof **store);
    if (!*store) {
        if (table->release) table->release(table->user);
        return ml_fail_memory(error);
    }
    **store = (ml_store){.table = *table, .lock = PTHREAD_MUTEX_INITIALIZER};
    ml_condition_init(&(*store)->changed);
    return MAPLOC_OK;
}

void ml_store_release(ml_store *store) {
    if (!store || !ml_release(&store->shared)) return;
    assert(store->held == 0);
    if (store->table.release) store->table.release(store->table.user);
    for (size_t i = 0; i < ML_MOST_STORE_WARNINGS; i++) free(store->warnings[i]);
    pthread_cond_destroy(&store->changed);
    pthread_mutex_destroy(&store->lock);
    free(store);
}

/* ---- Calls ---- */

maploc_store_call ml_store_call_begin(ml_store *store, const ml_stop *stop, maploc_error *error) {
    ml_error_clear(error);
    return (maploc_store_call){.store = store, .stop = stop, .error = error};
}

maploc_status ml_store_call_end(const maploc_store_call *call, maploc_status status,
                                const char *verb) {
    maploc_error *error = call->error;
    if (status == MAPLOC_OK)
        ml_error_clear(error); /* of an attempt before the one that worked */
    else if (!error->message[0] && error->system_error)
        ml_error_set_system(error, status, error->system_error, "cannot %s", verb);
    else if (!error->message[0])
        ml_error_set(error, status, "cannot %s: the store returned \"%s\"", verb,
                     maploc_status_name(status));
    return error->code = status;
}

maploc_status maploc_store_fail(maploc_store_call *call, maploc_status code, int system_error,
                                const char *message) {
    if (code == MAPLOC_OK) code = MAPLOC_ERROR_IO;
    ml_error_set(call->error, code, "%.1000s", message ? message : "");
    call->error->system_error = system_error;
    return code;
}

bool maploc_store_wait(maploc_store_call *call, uint32_t milliseconds) {
    while (!ml_stop_is_requested(call->stop)) {
        if (milliseconds == 0) return true;
        uint32_t step = (uint32_t)ml_min(milliseconds, ML_STOP_POLL_MILLISECONDS);
        struct timespec left = {.tv_nsec = step * 1000000L};
        while (nanosleep(&left, &left) != 0 && errno == EINTR) continue;
        milliseconds -= step;
    }
    return false;
}

/* ---- Warnings ---- */

void maploc_store_warn(maploc_store_call *call, const char *message) {
    if (!message) return;
    ml_store *store = call->store;
    pthread_mutex_lock(&store->lock);
    char **at = store->warnings, **end = at + ML_MOST_STORE_WARNINGS;
    while (at < end && *at && strcmp(*at, message) != 0) at++;
    if (at < end && !*at) {
        *at = strdup(message);
        store->lost_warning |= !*at;
    }
    pthread_mutex_unlock(&store->lock);
}

maploc_status ml_store_report_warnings(ml_store *store, maploc_report *report,
                                       maploc_error *error) {
    const maploc_finding finding = {.kind = MAPLOC_FINDING_STORE, .severity = MAPLOC_WARNING};
    pthread_mutex_lock(&store->lock);
    maploc_status status = store->lost_warning ? ml_fail_memory(error) : MAPLOC_OK;
    for (size_t i = 0; status == MAPLOC_OK && i < ML_MOST_STORE_WARNINGS && store->warnings[i]; i++)
        status = ml_report_add(report, &finding, error, "%s", store->warnings[i]);
    pthread_mutex_unlock(&store->lock);
    return status;
}

/* ---- Folders ---- */

maploc_status maploc_store_add_name(maploc_store_call *call, const char *name, bool is_folder) {
    ml_folder_names *listing = call->listing;
    if (!listing || !name)
        return ml_fail(call->error, MAPLOC_ERROR_ARGUMENT,
                       "maploc_store_add_name takes a name, and serves only a store's list");
    /* A server's listing must not lead out of the folder. */
    if (!name[0] || strchr(name, '/') || strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
        return MAPLOC_OK;
    struct ml_folder_name listed = {ml_arena_text(&listing->arena, name, strlen(name)), is_folder};
    return listed.name && ML_PUSH(&listing->names, listed) ? MAPLOC_OK
                                                           : ml_fail_memory(call->error);
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const struct ml_folder_name *)a)->name,
                  ((const struct ml_folder_name *)b)->name);
}

maploc_status ml_store_list(ml_store *store, const char *folder, ml_folder_names *listing,
                            maploc_error *error) {
    const maploc_store *table = &store->table;
    maploc_store_call call = ml_store_call_begin(store, NULL, error);
    call.listing = listing;
    maploc_status status =
        table->list ? table->list(folder, &call, table->user) : MAPLOC_ERROR_UNSUPPORTED;
    if (status == MAPLOC_ERROR_UNSUPPORTED)
        ml_error_append(error, "%s; give the path of the checkpoint or of its index of shards",
                        error->message[0] ? "" : "this store cannot list a folder");
    if (listing->names.count > 0)
        qsort(listing->names.items, listing->names.count, sizeof(struct ml_folder_name), by_name);
    return ml_store_call_end(&call, status, "list the folder");
}

const struct ml_folder_name *ml_folder_names_find(const ml_folder_names *listing,
                                                  const char *name) {
    if (listing->names.count == 0) return NULL;
    return bsearch(&(struct ml_folder_name){.name = name}, listing->names.items,
                   listing->names.count, sizeof(struct ml_folder_name), by_name);
}

void ml_folder_names_free(ml_folder_names *listing) {
    free(listing->names.items);
    ml_arena_free(&listing->arena);
}
