/* An open checkpoint: its catalog, and the sources that the catalog's records lie in. */
#ifndef ML_FORMAT_INDEX_H
#define ML_FORMAT_INDEX_H

#include "catalog/catalog.h"
#include "format/format.h"
#include "format/zip/directory.h"

typedef struct ml_extent {
    uint64_t offset, size;
} ml_extent;

struct maploc_index {
    ml_shared shared; /* plans hold a reference; maploc_index_close drops one */
    ml_catalog *catalog;
    ML_VECTOR(ml_source *) sources; /* the first is the file that was opened */
    const ml_format *format;
    ml_extent legacy_pickle; /* in a legacy file: the one pickle that holds the saved object */
    uint64_t end; /* of the checkpoint in its file, where other bytes may follow it; else 0 */
    const char *unloadable; /* why its values can be read but it cannot be loaded; else NULL */
    maploc_index *origin;   /* the index that owns the first source; NULL if this one does */

    /* Of a zip that is one object, which maploc_read_object reads again; else empty. */
    ml_zip_directory directory;
};

struct ml_rank_files;

/* Reads the checkpoint in a source, which it takes, on failure too. `folder` is what
 * ml_choose_in_folder found with it, or NULL. `options` have been through ml_options_read. Errors
 * name the file. */
maploc_status ml_index_open(ml_source *source, const struct ml_rank_files *folder,
                            const maploc_options *options, maploc_index **index,
                            maploc_error *error);

/* An empty index, for reading the first file of another one again. Release it on failure too. */
maploc_status ml_index_borrow(const maploc_index *origin, maploc_index **index,
                              maploc_error *error);

/* Call it before work that reads the files, with MAPLOC_OK, and after it, with its status. Gives
 * that status, unless a file has changed since it was opened: then that is the error, since it
 * explains a wrong checksum better, and spoils bytes that have none. */
maploc_status ml_index_confirm(const maploc_index *index, maploc_status status,
                               maploc_error *error);

/* For a file that is read again, and is not what it was. */
#define ml_fail_changed(error)                                                                     \
    ml_fail(error, MAPLOC_ERROR_IO, "the file has changed since it was opened; open it again")

/* Refuses an index that is `unloadable`. */
maploc_status ml_index_check_loadable(const maploc_index *index, maploc_error *error);

/* Drops a reference. NULL is allowed. */
void ml_index_release(maploc_index *index);

#endif
