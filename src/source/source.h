/* Bytes that are read by position: a file of a store, or memory.
 * Any number of threads may read one source. */
#ifndef ML_SOURCE_SOURCE_H
#define ML_SOURCE_SOURCE_H

#include "source/stop.h"

#include <maploc/maploc.h>

struct ml_store;

typedef struct ml_source {
    uint64_t size;
    uint64_t read_bytes;  /* the size of read that it prefers; 0 if any will do */
    uint32_t concurrency; /* how many reads at once it prefers; 0 leaves that to the CPUs */

    struct ml_handle *handle; /* of a file; NULL for memory */
    bool has_descriptor;      /* so it can be mapped, and perhaps read past the page cache */

    const unsigned char *memory; /* NULL for a file */
    bool owned;                  /* the memory is freed with the source */
    bool borrowed;               /* the memory is the user's, so tensors may point into it */

    char name[]; /* its path in its store; for messages too */
} ml_source;

/* ---- Files of a store. Errors name the file ---- */

/* A folder is refused with system_error EISDIR, and a file that is missing with ENOENT. */
maploc_status ml_source_open(struct ml_store *store, const char *path, ml_source **source,
                             maploc_error *error);

/* The store, if the source has one in which further files can be opened; else NULL. */
struct ml_store *ml_source_store(const ml_source *source);

/* Opens `name`, which the caller has made sure stays inside, in the folder of a source that has a
 * store. That is the folder of its path as given, also where the file is a link. */
maploc_status ml_source_open_beside(const ml_source *other, const char *name, ml_source **source,
                                    maploc_error *error);

/* The same for a file that may never be needed: it is opened by the first read or ml_source_reach,
 * on any thread. The source is its first `size` bytes, and a shorter file is an error then. */
maploc_status ml_source_defer_beside(const ml_source *other, const char *name, uint64_t size,
                                     ml_source **source, maploc_error *error);
maploc_status ml_source_reach(const ml_source *source, maploc_error *error);

/* Where round trips are slow, files are opened in batches. This is how many to take at once: 1 for
 * a store that names no concurrency, and at most ML_MOST_TOGETHER. */
size_t ml_source_batch_size(const ml_source *source, uint32_t threads);

/* As ml_source_open_beside for each name. A file that is missing is no failure, and gives NULL.
 * Close the sources after a failure too. */
maploc_status ml_source_open_batch(const ml_source *other, const char *const *names, size_t count,
                                   ml_source **sources, maploc_error *error);

/* While opening: fetches the head and tail of files beside `other`. A source may be NULL. */
maploc_status ml_source_prepare_batch(const ml_source *other, const ml_source *const *sources,
                                      size_t count, maploc_error *error);

/* Equal for two names of one file, or "" where the store does not tell. For use while opening. */
const char *ml_source_identity(const ml_source *source);

/* Whether it was opened from the file that has this path in the file system now. */
bool ml_source_lies_at(const ml_source *source, const char *path);

/* Fails, with system_error ESTALE, if the file has been changed since it was opened. */
maploc_status ml_source_confirm(const ml_source *source, maploc_error *error);

/* Closes a file of a store that has been read for good, so that it may change from now on. */
maploc_status ml_source_finish(const ml_source *source, maploc_error *error);

/* ---- Other sources ---- */

/* A file of the file system, or a pipe, which is read to its end into memory. */
maploc_status ml_source_open_path(const char *path, ml_source **source, maploc_error *error);
maploc_status ml_source_open_descriptor(int descriptor, ml_source **source, maploc_error *error);

/* Calls the reader's close on failure too. */
maploc_status ml_source_open_reader(const maploc_reader *reader, ml_source **source,
                                    maploc_error *error);

/* The one file of a table without `open` and `release`. Closes it on failure too. */
maploc_status ml_source_adopt_file(const maploc_store *table, const maploc_store_file *file,
                                   const char *name, ml_source **source, maploc_error *error);

/* Does not copy the memory. Set `borrowed` afterwards if it is the user's. */
maploc_status ml_source_open_memory(const void *data, size_t nbytes, const char *name,
                                    ml_source **source, maploc_error *error);

/* Takes memory from malloc, and frees it on failure too. */
maploc_status ml_source_adopt_memory(void *data, size_t nbytes, const char *name,
                                     ml_source **source, maploc_error *error);

/* ---- Any source ---- */

/* Reads exactly `nbytes`. Reaching the end first is MAPLOC_ERROR_CORRUPT, "truncated". */
maploc_status ml_source_read(const ml_source *source, void *buffer, size_t nbytes, uint64_t offset,
                             maploc_error *error);

/* The same, but a store that waits gives up once a stop is requested. `stop` may be NULL. */
maploc_status ml_source_read_until(const ml_source *source, void *buffer, size_t nbytes,
                                   uint64_t offset, const ml_stop *stop, maploc_error *error);

/* Always MAPLOC_ERROR_CORRUPT, for a file that ends too soon. */
maploc_status ml_fail_truncated(maploc_error *error, uint64_t there, uint64_t needed);

void ml_source_close(ml_source *source);

#endif
