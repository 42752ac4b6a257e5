/* Opening a checkpoint from each kind of source. */
#include "base/os/file.h"
#include "base/sized.h"
#include "format/folder.h"
#include "format/index.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* Takes the source. */
static maploc_index *open_chosen(ml_source *source, const ml_rank_files *folder,
                                 const maploc_options *given, maploc_error *error) {
    maploc_options options;
    if (ml_options_read(given, &options, error) != MAPLOC_OK) {
        ml_error_in_file(error, source->name);
        ml_source_close(source);
        return NULL;
    }
    maploc_index *index;
    if (ml_index_open(source, folder, &options, &index, error) == MAPLOC_OK) ml_error_clear(error);
    return index;
}

static maploc_index *open_source(ml_source *source, const maploc_options *given,
                                 maploc_error *error) {
    return open_chosen(source, NULL, given, error);
}

static maploc_index *refuse_argument(const char *what, maploc_error *error) {
    ml_error_set(error, MAPLOC_ERROR_ARGUMENT, "nothing to open: %s is NULL", what);
    return NULL;
}

static maploc_status open_file_or_folder(ml_store *store, const char *path, bool is_folder,
                                         ml_source **source, ml_rank_files *ranks,
                                         maploc_error *error) {
    if (!is_folder) {
        maploc_status status = ml_source_open(store, path, source, error);
        if (status == MAPLOC_OK || error->system_error != EISDIR) return status;
    }
    char *chosen;
    ML_TRY(ml_choose_in_folder(store, path, &chosen, ranks, error));
    maploc_status status = ml_source_open(store, chosen, source, error);
    free(chosen);
    return status;
}

/* Takes the store. */
static maploc_index *open_in(ml_store *store, const char *path, bool is_folder,
                             const maploc_options *options, maploc_error *error) {
    ml_source *source;
    maploc_index *index = NULL;
    ml_rank_files ranks = {0};
    ml_read_ahead_start(&store->read_ahead);
    if (open_file_or_folder(store, path, is_folder, &source, &ranks, error) == MAPLOC_OK)
        index = open_chosen(source, &ranks, options, error);
    ml_rank_files_free(&ranks);
    ml_read_ahead_end(&store->read_ahead);
    ml_store_release(store);
    return index;
}

maploc_index *maploc_open(const char *path, const maploc_options *options, maploc_error *error) {
    maploc_error spare;
    error = ml_error_begin(error, &spare);
    if (!path) return refuse_argument("the path", error);
    if (ml_os_is_pipe(path)) {
        ml_source *source;
        if (ml_source_open_path(path, &source, error) != MAPLOC_OK) return NULL;
        return open_source(source, options, error);
    }
    ml_store *store;
    if (ml_store_new_local(&store, error) == MAPLOC_OK)
        return open_in(store, path, false, options, error);
    ml_error_in_file(error, path);
    return NULL;
}

maploc_index *maploc_open_store(const maploc_store *store, const char *path,
                                const maploc_options *options, maploc_error *error) {
    maploc_error spare;
    error = ml_error_begin(error, &spare);
    if (!store) return refuse_argument("the store", error);
    maploc_store table;
    ml_store *ours;
    if (ml_sized_read(store, &table, sizeof table, ML_SIZE_THROUGH(maploc_store, reserved),
                      "maploc_store", error) != MAPLOC_OK ||
        ml_store_new(&table, &ours, error) != MAPLOC_OK)
        return NULL;
    if (path && table.open && table.read && table.reserved == 0)
        return open_in(ours, path, !path[0] || path[strlen(path) - 1] == '/', options, error);
    ml_store_release(ours);
    if (!path) return refuse_argument("the path", error);
    ml_error_set(error, MAPLOC_ERROR_ARGUMENT,
                 "a maploc_store needs its open and read functions, and 0 in `reserved`");
    return NULL;
}

maploc_index *maploc_open_fd(int descriptor, const maploc_options *options, maploc_error *error) {
    maploc_error spare;
    error = ml_error_begin(error, &spare);
    ml_source *source;
    if (ml_source_open_descriptor(descriptor, &source, error) != MAPLOC_OK) return NULL;
    return open_source(source, options, error);
}

maploc_index *maploc_open_memory(const void *data, size_t nbytes, const maploc_options *options,
                                 maploc_error *error) {
    maploc_error spare;
    error = ml_error_begin(error, &spare);
    if (!data && nbytes > 0) return refuse_argument("the block", error);
    ml_source *source;
    if (ml_source_open_memory(data, nbytes, "(memory)", &source, error) != MAPLOC_OK) return NULL;
    source->borrowed = true;
    return open_source(source, options, error);
}

maploc_index *maploc_open_reader(const maploc_reader *reader, const maploc_options *options,
                                 maploc_error *error) {
    maploc_error spare;
    error = ml_error_begin(error, &spare);
    if (!reader) return refuse_argument("the reader", error);
    maploc_reader ours;
    if (ml_sized_read(reader, &ours, sizeof ours, ML_SIZE_THROUGH(maploc_reader, user),
                      "maploc_reader", error) != MAPLOC_OK)
        return NULL;
    ml_source *source;
    if (ml_source_open_reader(&ours, &source, error) != MAPLOC_OK) return NULL;
    if (ours.read && ours.nbytes <= INT64_MAX) return open_source(source, options, error);
    ml_source_close(source);
    ml_error_set(error, MAPLOC_ERROR_ARGUMENT,
                 "a maploc_reader needs its read function and the checkpoint's true length");
    return NULL;
}
