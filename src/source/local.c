/* The file system as a store, and the sources that come from a pipe or a descriptor. */
#include "base/checked.h"
#include "base/os/file.h"
#include "source/handle.h"
#include "source/reader.h"
#include "source/store.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A shard may be opened long after the index, when the working folder is no longer `start`. Only
 * then is a relative path made absolute, since we may lack the right to enter the folders above.
 * NULL if it is too long. */
static const char *resolve(const char *path, const char *start, char whole[PATH_MAX]) {
    if (!start || path[0] == '/') return path;
    if (ml_os_working_folder(whole, PATH_MAX) && strcmp(whole, start) == 0) return path;
    return snprintf(whole, PATH_MAX, "%s/%s", start, path) < PATH_MAX ? whole : NULL;
}

/* The time of the last change of status would not do: a rename or a link moves it too. */
static void note_version(maploc_store_file *file, const ml_file_facts *facts) {
    file->nbytes = facts->size;
    snprintf(file->version, sizeof file->version, "%" PRId64 ".%09" PRId64, facts->modified_seconds,
             facts->modified_nanoseconds);
}

static void note_identity(maploc_store_file *file, const ml_file_facts *facts) {
    snprintf(file->identity, sizeof file->identity, "%" PRIu64 ":%" PRIu64, facts->device,
             facts->inode);
}

bool ml_source_lies_at(const ml_source *source, const char *path) {
    ml_handle *handle = source->handle;
    ml_file_facts facts;
    if (!handle || ml_os_facts_at(path, &facts) != 0) return false;
    maploc_store_file there;
    note_identity(&there, &facts);
    pthread_mutex_lock(&handle->store->lock);
    bool same = strcmp(handle->file.identity, there.identity) == 0;
    pthread_mutex_unlock(&handle->store->lock);
    return same;
}

static maploc_status fail_to_open(int number, maploc_error *error) {
    return ml_fail_system(error, MAPLOC_ERROR_IO, number, "cannot open");
}

/* Takes the descriptor. */
static maploc_status take_descriptor(int descriptor, maploc_store_file *file, maploc_error *error) {
    ml_file_facts facts;
    int number = ml_os_facts(descriptor, &facts);
    if (number == 0 && facts.kind == ML_FILE_REGULAR) {
        file->descriptor = descriptor;
        note_identity(file, &facts);
        note_version(file, &facts);
        return MAPLOC_OK;
    }
    ml_os_close(descriptor);
    if (number || facts.kind == ML_FILE_FOLDER)
        return fail_to_open(number ? number : EISDIR, error);
    return ml_fail(error, MAPLOC_ERROR_NOT_CHECKPOINT,
                   "not a regular file but a device, a terminal or the like; give a checkpoint");
}

/* ---- The table ---- */

/* It refuses a pipe: a name that came from a file must not make the load wait. */
static maploc_status open_file(const char *path, maploc_store_file *file, maploc_store_call *call,
                               void *start) {
    char whole[PATH_MAX];
    int descriptor;
    path = resolve(path, start, whole);
    int number = path ? ml_os_open(path, false, &descriptor) : ENAMETOOLONG;
    if (number) return fail_to_open(number, call->error);
    file->scarce = ml_os_is_near_limit(descriptor);
    return take_descriptor(descriptor, file, call->error);
}

static int64_t read_some(void *buffer, size_t nbytes, uint64_t offset, void *descriptor) {
    return ml_os_read_at(*(int *)descriptor, buffer, nbytes, offset);
}

static maploc_status read_file(const maploc_store_file *file, void *buffer, size_t nbytes,
                               uint64_t offset, maploc_store_call *call, void *start) {
    (void)start;
    return ml_read_all(read_some, &(int){file->descriptor}, buffer, nbytes, offset, call);
}

static maploc_status refresh_file(maploc_store_file *file, maploc_store_call *call, void *start) {
    (void)start;
    ml_file_facts facts;
    int number = ml_os_facts(file->descriptor, &facts);
    if (number) return maploc_store_fail(call, MAPLOC_ERROR_IO, number, NULL);
    note_version(file, &facts);
    return MAPLOC_OK;
}

static void close_file(const maploc_store_file *file, void *start) {
    (void)start;
    ml_os_close(file->descriptor);
}

static bool add_name(const char *name, bool is_folder, void *call) {
    return maploc_store_add_name(call, name, is_folder) == MAPLOC_OK;
}

static maploc_status list_folder(const char *folder, maploc_store_call *call, void *start) {
    char whole[PATH_MAX];
    folder = resolve(folder[0] ? folder : ".", start, whole);
    ml_error_clear(call->error);
    int number = folder ? ml_os_list(folder, add_name, call) : ENAMETOOLONG;
    return number ? maploc_store_fail(call, MAPLOC_ERROR_IO, number, NULL) : call->error->code;
}

const maploc_store *maploc_local_store(void) {
    static const maploc_store table = {.size = sizeof table,
                                       .open = open_file,
                                       .read = read_file,
                                       .refresh = refresh_file,
                                       .close = close_file,
                                       .list = list_folder};
    return &table;
}

maploc_status ml_store_new_local(ml_store **store, maploc_error *error) {
    maploc_store table = *maploc_local_store();
    char start[PATH_MAX];
    *store = NULL;
    if (ml_os_working_folder(start, sizeof start)) {
        table.user = strdup(start);
        table.release = free;
        if (!table.user) return ml_fail_memory(error);
    }
    return ml_store_new(&table, store, error);
}

/* ---- Pipes and descriptors ---- */

static maploc_status read_to_end(int descriptor, const char *name, ml_source **source,
                                 maploc_error *error) {
    ML_VECTOR(char) bytes = {0};
    int64_t got = 1;
    while (got > 0 && ML_RESERVE(&bytes, 64 * ML_KIB)) {
        got = ml_os_read_next(descriptor, bytes.items + bytes.count, bytes.capacity - bytes.count);
        if (got > 0) bytes.count += (size_t)got;
    }
    ml_os_close(descriptor);
    if (got == 0) return ml_source_adopt_memory(bytes.items, bytes.count, name, source, error);
    free(bytes.items);
    return got < 0 ? ml_fail_system(error, MAPLOC_ERROR_IO, (int)-got, "cannot read")
                   : ml_fail_memory(error);
}

/* Takes the descriptor. */
static maploc_status adopt(int descriptor, const char *name, ml_source **source,
                           maploc_error *error) {
    static const maploc_store table = {sizeof table, .read = read_file, .refresh = refresh_file,
                                       .close = close_file};
    ml_file_facts facts;
    int number = ml_os_facts(descriptor, &facts);
    if (number) {
        ml_os_close(descriptor);
        return fail_to_open(number, error);
    }
    if (facts.kind == ML_FILE_PIPE) return read_to_end(descriptor, name, source, error);
    maploc_store_file file = {0};
    ML_TRY(take_descriptor(descriptor, &file, error));
    return ml_source_adopt_file(&table, &file, name, source, error);
}

maploc_status ml_source_open_path(const char *path, ml_source **source, maploc_error *error) {
    *source = NULL;
    maploc_status status;
    if (ml_os_is_pipe(path)) {
        int descriptor, number = ml_os_open(path, true, &descriptor);
        status = number ? fail_to_open(number, error) : adopt(descriptor, path, source, error);
    } else {
        ml_store *store;
        status = ml_store_new_local(&store, error);
        if (status == MAPLOC_OK) status = ml_source_open(store, path, source, error);
        ml_store_release(store);
    }
    if (status != MAPLOC_OK) ml_error_in_file(error, path);
    return status;
}

maploc_status ml_source_open_descriptor(int descriptor, ml_source **source, maploc_error *error) {
    char name[32] = "(standard input)";
    if (descriptor != 0) snprintf(name, sizeof name, "(descriptor %d)", descriptor);
    *source = NULL;
    int copy, number = ml_os_duplicate(descriptor, &copy);
    maploc_status status = number ? fail_to_open(number, error) : adopt(copy, name, source, error);
    if (status != MAPLOC_OK) ml_error_in_file(error, name);
    return status;
}
