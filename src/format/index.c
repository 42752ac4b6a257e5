#include "format/index.h"

#include "format/distributed/ranks.h"
#include "format/readers.h"

#include <errno.h>
#include <stdlib.h>

/* Takes the source. */
static maploc_status fill(maploc_index *index, ml_source *source, const ml_rank_files *folder,
                          const maploc_options *options, maploc_error *error) {
    ml_reading reading = {.index = index,
                          .catalog = index->catalog,
                          .arena = &index->catalog->arena,
                          .options = options};
    ml_contents contents;
    ML_TRY(ml_reading_add_file(&reading, source, error));
    const char *path = ml_source_store(source) ? source->name : NULL;
    ML_TRY(folder && folder->names.count > 0
               ? ml_read_ranks(&reading, source, folder, &contents, error)
               : ml_read_file(&reading, source, path, &contents, error));
    return ml_reading_finish(&reading, &contents, error);
}

maploc_status ml_index_open(ml_source *source, const ml_rank_files *folder,
                            const maploc_options *options, maploc_index **index,
                            maploc_error *error) {
    maploc_index *made = *index = calloc(1, sizeof *made);
    maploc_status status =
        made ? ml_catalog_new(source->name, &made->catalog, error) : ml_fail_memory(error);
    if (status != MAPLOC_OK) {
        ml_error_in_file(error, source->name);
        ml_source_close(source);
    } else {
        status = ml_index_confirm(made, fill(made, source, folder, options, error), error);
        if (status == MAPLOC_OK) return MAPLOC_OK;
        ml_error_in_file(error, made->catalog->name);
    }
    ml_index_release(made);
    *index = NULL;
    return status;
}

maploc_status ml_index_borrow(const maploc_index *origin, maploc_index **index,
                              maploc_error *error) {
    maploc_index *made = *index = calloc(1, sizeof *made);
    if (!made || !ML_PUSH(&made->sources, origin->sources.items[0])) return ml_fail_memory(error);
    ml_retain(&origin->shared);
    made->origin = (maploc_index *)origin;
    ML_TRY(ml_catalog_new(origin->catalog->name, &made->catalog, error));
    made->catalog->file_bytes = origin->catalog->file_bytes;
    return MAPLOC_OK;
}

maploc_status ml_index_confirm(const maploc_index *index, maploc_status status,
                               maploc_error *error) {
    for (size_t i = 0; i < index->sources.count; i++) {
        maploc_error reason;
        if (ml_source_confirm(index->sources.items[i], &reason) == MAPLOC_OK) continue;
        if (status != MAPLOC_OK && reason.system_error != ESTALE) break;
        *error = reason;
        return reason.code;
    }
    return status;
}

maploc_status ml_index_check_loadable(const maploc_index *index, maploc_error *error) {
    if (!index->unloadable) return MAPLOC_OK;
    return ml_fail(error, MAPLOC_ERROR_NOT_CHECKPOINT, "%s", index->unloadable);
}

void ml_index_release(maploc_index *index) {
    while (index && ml_release(&index->shared)) {
        maploc_index *origin = index->origin;
        ml_arena_free(&index->directory.arena);
        for (size_t i = origin != NULL; i < index->sources.count; i++)
            ml_source_close(index->sources.items[i]);
        free(index->sources.items);
        ml_catalog_release(index->catalog);
        free(index);
        index = origin;
    }
}

maploc_status ml_index_open_zip(const maploc_index *index, ml_limits *limits, maploc_verify verify,
                                ml_zip **zip, maploc_error *error) {
    ML_TRY(ml_zip_open(index->sources.items[0], limits, verify, zip, error));
    maploc_status status = ml_zip_enter(*zip, index->format->landmark, error);
    if (status == MAPLOC_OK && !ml_zip_folder(*zip)) status = ml_fail_changed(error);
    if (status == MAPLOC_OK) return MAPLOC_OK;
    ml_zip_close(*zip);
    *zip = NULL;
    return status;
}
