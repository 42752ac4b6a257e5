#include "source/source.h"

#include "base/checked.h"
#include "source/handle.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Its name is the first `folder_length` bytes of `folder`, and then `name`. */
static ml_source *new_source(const char *folder, size_t folder_length, const char *name) {
    size_t name_bytes = strlen(name) + 1;
    ml_source *source = malloc(sizeof *source + folder_length + name_bytes);
    if (!source) return NULL;
    *source = (ml_source){0};
    memcpy(source->name, folder, folder_length);
    memcpy(source->name + folder_length, name, name_bytes);
    return source;
}

static maploc_status in_file(const ml_source *source, maploc_status status, maploc_error *error) {
    if (status != MAPLOC_OK) ml_error_in_file(error, source->name);
    return status;
}

/* ---- Files ---- */

/* A file that is not open yet, in the folder of the path `beside`. */
static maploc_status new_file(ml_store *store, const char *beside, const char *name,
                              ml_source **source, maploc_error *error) {
    const char *slash = strrchr(beside, '/');
    ml_handle *handle = malloc(sizeof *handle);
    *source = handle ? new_source(beside, slash ? (size_t)(slash - beside) + 1 : 0, name) : NULL;
    if (!*source) {
        free(handle);
        ml_error_set(error, MAPLOC_ERROR_OUT_OF_MEMORY, "%.500s: out of host memory", name);
        return MAPLOC_ERROR_OUT_OF_MEMORY;
    }
    ml_retain(&store->shared);
    *handle = (ml_handle){.store = store, .path = (*source)->name};
    (*source)->handle = handle;
    (*source)->read_bytes = store->table.read_bytes;
    (*source)->concurrency = store->table.concurrency;
    return MAPLOC_OK;
}

static void take_facts(ml_source *source) {
    source->size = source->handle->file.nbytes;
    source->has_descriptor = source->handle->file.descriptor >= 0;
}

static maploc_status reach(const ml_source *source, const ml_stop *stop, maploc_error *error) {
    ML_TRY(in_file(source, ml_handle_hold(source->handle, stop, error), error));
    ml_handle_let_go(source->handle);
    return MAPLOC_OK;
}

static maploc_status open_now(ml_store *store, const char *beside, const char *name,
                              const ml_stop *stop, ml_source **source, maploc_error *error) {
    ML_TRY(new_file(store, beside, name, source, error));
    maploc_status status = reach(*source, stop, error);
    if (status == MAPLOC_OK) {
        take_facts(*source);
    } else {
        ml_source_close(*source);
        *source = NULL;
    }
    return status;
}

maploc_status ml_source_open(ml_store *store, const char *path, ml_source **source,
                             maploc_error *error) {
    return open_now(store, "", path, NULL, source, error);
}

ml_store *ml_source_store(const ml_source *source) {
    return source->handle && source->handle->store->table.open ? source->handle->store : NULL;
}

maploc_status ml_source_open_beside(const ml_source *other, const char *name, ml_source **source,
                                    maploc_error *error) {
    assert(ml_source_store(other));
    return open_now(other->handle->store, other->name, name, NULL, source, error);
}

size_t ml_source_batch_size(const ml_source *source, uint32_t threads) {
    if (source->concurrency == 0) return 1;
    return ml_min(threads ? threads : source->concurrency, ML_MOST_TOGETHER);
}

typedef struct batch {
    const ml_source *other;
    const char *const *names;
    ml_source **sources;
} batch;

static maploc_status open_of_batch(size_t position, const ml_stop *stop, void *user,
                                   maploc_error *error) {
    const batch *all = user;
    maploc_status status = open_now(all->other->handle->store, all->other->name,
                                    all->names[position], stop, &all->sources[position], error);
    return error->system_error == ENOENT ? MAPLOC_OK : status;
}

maploc_status ml_source_open_batch(const ml_source *other, const char *const *names, size_t count,
                                   ml_source **sources, maploc_error *error) {
    assert(ml_source_store(other));
    for (size_t i = 0; i < count; i++) sources[i] = NULL;
    return ml_together(count, open_of_batch, &(batch){other, names, sources}, error);
}

maploc_status ml_source_defer_beside(const ml_source *other, const char *name, uint64_t size,
                                     ml_source **source, maploc_error *error) {
    assert(ml_source_store(other));
    ML_TRY(new_file(other->handle->store, other->name, name, source, error));
    (*source)->size = (*source)->handle->least_bytes = size;
    (*source)->has_descriptor = other->has_descriptor;
    return MAPLOC_OK;
}

maploc_status ml_source_reach(const ml_source *source, maploc_error *error) {
    return source->handle ? reach(source, NULL, error) : MAPLOC_OK;
}

const char *ml_source_identity(const ml_source *source) {
    return source->handle ? source->handle->file.identity : "";
}

maploc_status ml_source_confirm(const ml_source *source, maploc_error *error) {
    return source->handle ? in_file(source, ml_handle_confirm(source->handle, error), error)
                          : MAPLOC_OK;
}

maploc_status ml_source_finish(const ml_source *source, maploc_error *error) {
    assert(ml_source_store(source));
    ML_TRY(ml_source_confirm(source, error));
    ml_handle_close(source->handle);
    return MAPLOC_OK;
}

maploc_status ml_source_adopt_file(const maploc_store *table, const maploc_store_file *file,
                                   const char *name, ml_source **source, maploc_error *error) {
    assert(!table->open && !table->release);
    ml_store *store;
    *source = NULL;
    maploc_status status = ml_store_new(table, &store, error);
    if (status == MAPLOC_OK) status = new_file(store, "", name, source, error);
    if (status == MAPLOC_OK) {
        ml_handle_adopt((*source)->handle, file);
        take_facts(*source);
    } else {
        table->close(file, table->user);
    }
    ml_store_release(store);
    return status;
}

/* ---- Memory ---- */

maploc_status ml_source_open_memory(const void *data, size_t nbytes, const char *name,
                                    ml_source **source, maploc_error *error) {
    *source = new_source("", 0, name);
    if (!*source) return ml_fail_memory(error);
    (*source)->memory = data;
    (*source)->size = nbytes;
    return MAPLOC_OK;
}

maploc_status ml_source_adopt_memory(void *data, size_t nbytes, const char *name,
                                     ml_source **source, maploc_error *error) {
    maploc_status status = ml_source_open_memory(data, nbytes, name, source, error);
    if (status == MAPLOC_OK)
        (*source)->owned = true;
    else
        free(data);
    return status;
}

/* ---- Reading ---- */

maploc_status ml_fail_truncated(maploc_error *error, uint64_t there, uint64_t needed) {
    ml_error_set(error, MAPLOC_ERROR_CORRUPT,
                 "the file is truncated: it has %" PRIu64 " bytes and needs at least %" PRIu64
                 "; download or copy it again",
                 there, needed);
    error->position = (int64_t)there;
    return MAPLOC_ERROR_CORRUPT;
}

/* The caller's error is left alone unless the read fails: some read while they word a refusal. */
static maploc_status fetch(const ml_source *source, void *buffer, size_t nbytes, uint64_t offset,
                           const ml_stop *stop, maploc_error *error) {
    ml_handle *handle = source->handle;
    const maploc_store *table = &handle->store->table;
    maploc_error reason;
    maploc_status status = ml_handle_hold(handle, stop, &reason);
    if (status == MAPLOC_OK) {
        maploc_store_call call = ml_store_call_begin(handle->store, stop, &reason);
        status = table->read(&handle->file, buffer, nbytes, offset, &call, table->user);
        ml_handle_let_go(handle);
        ml_store_call_end(&call, status, "read");
        if (reason.position < 0) reason.position = (int64_t)offset;
    }
    if (status != MAPLOC_OK) *error = reason;
    return status;
}

maploc_status ml_source_read_until(const ml_source *source, void *buffer, size_t nbytes,
                                   uint64_t offset, const ml_stop *stop, maploc_error *error) {
    if (!ml_within(offset, nbytes, source->size))
        return ml_fail_truncated(error, source->size, ml_add_saturating(offset, nbytes));
    if (nbytes == 0) return MAPLOC_OK;
    if (source->handle)
        return ml_read_ahead_read(&source->handle->store->read_ahead, fetch, source, buffer, nbytes,
                                  offset, stop, error);
    memcpy(buffer, source->memory + offset, nbytes);
    return MAPLOC_OK;
}

maploc_status ml_source_read(const ml_source *source, void *buffer, size_t nbytes, uint64_t offset,
                             maploc_error *error) {
    return ml_source_read_until(source, buffer, nbytes, offset, NULL, error);
}

maploc_status ml_source_prepare_batch(const ml_source *other, const ml_source *const *sources,
                                      size_t count, maploc_error *error) {
    assert(ml_source_store(other));
    if (other->read_bytes == 0) return MAPLOC_OK;
    return ml_read_ahead_prepare(&other->handle->store->read_ahead, fetch, sources, count, error);
}

void ml_source_close(ml_source *source) {
    if (!source) return;
    if (source->handle) {
        ml_read_ahead_forget(&source->handle->store->read_ahead, source);
        ml_handle_close(source->handle);
        ml_store_release(source->handle->store);
        free(source->handle);
    }
    if (source->owned) free((void *)source->memory);
    free(source);
}
