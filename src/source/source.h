/* Bytes that are read by position: a file, a block of memory or the user's callback.
 * Any number of threads may read one source. */
#ifndef ML_SOURCE_SOURCE_H
#define ML_SOURCE_SOURCE_H

#include <maploc/maploc.h>

typedef struct ml_source {
    maploc_read_fn read;
    void (*close)(void *user); /* may be NULL */
    void *user;
    uint64_t size;
    uint64_t read_bytes;         /* the size of read that it prefers; 0 if any will do */
    uint32_t concurrency;        /* how many reads at once it prefers; 0 leaves that to the CPUs */
    int descriptor;              /* of a file; else -1 */
    const unsigned char *memory; /* of a block; else NULL */
    bool borrowed;               /* the block is the user's, so tensors may point into it */
    char name[];                 /* for messages */
} ml_source;

/* A folder is refused with system_error EISDIR. A pipe is read to its end, into memory, unless
 * `regular_only` refuses it: a name that came from a file must not make the load wait. */
maploc_status ml_source_open_path(const char *path, bool regular_only, ml_source **source,
                                  maploc_error *error);
maploc_status ml_source_open_descriptor(int descriptor, ml_source **source, maploc_error *error);

/* Does not copy the block. Set `borrowed` afterwards if it is the user's. */
maploc_status ml_source_open_memory(const void *data, size_t nbytes, const char *name,
                                    ml_source **source, maploc_error *error);

/* Takes a block from malloc, and frees it on failure too. */
maploc_status ml_source_adopt_memory(void *data, size_t nbytes, const char *name,
                                     ml_source **source, maploc_error *error);

/* Calls the reader's close on failure too. */
maploc_status ml_source_open_reader(const maploc_reader *reader, ml_source **source,
                                    maploc_error *error);

/* Reads exactly `nbytes`. Reaching the end first is MAPLOC_ERROR_CORRUPT, "truncated". */
maploc_status ml_source_read(const ml_source *source, void *buffer, size_t nbytes, uint64_t offset,
                             maploc_error *error);

/* Always MAPLOC_ERROR_CORRUPT, for a file that ends too soon. */
maploc_status ml_fail_truncated(maploc_error *error, uint64_t there, uint64_t needed);

void ml_source_close(ml_source *source);

#endif
