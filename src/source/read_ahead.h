/* Opening a checkpoint takes many small reads, mostly at the head and the tail of its file. For a
 * store that prefers large reads, they are served from three spans of the file that was read last:
 * its head, its tail, and one that follows the other reads and grows while they come in order. */
#ifndef ML_SOURCE_READ_AHEAD_H
#define ML_SOURCE_READ_AHEAD_H

#include "source/source.h"
#include "source/together.h"

#include <stdatomic.h>

/* A zeroed one is off. */
typedef struct ml_read_ahead {
    atomic_bool available; /* on, and no thread is in it */
    const ml_source *source;
    struct ml_read_ahead_span {
        unsigned char *bytes;
        uint64_t start, end;
    } spans[3];

    /* The heads and tails of files that are about to be read. */
    struct ml_prepared {
        const ml_source *source;
        struct ml_read_ahead_span spans[2];
    } prepared[ML_MOST_TOGETHER];
} ml_read_ahead;

/* Around the opening of a checkpoint. No read may be under way. */
void ml_read_ahead_start(ml_read_ahead *ahead);
void ml_read_ahead_end(ml_read_ahead *ahead);

/* Before a source is freed, since another may get its address. */
void ml_read_ahead_forget(ml_read_ahead *ahead, const ml_source *source);

/* One read of the store itself. */
typedef maploc_status (*ml_fetch_fn)(const ml_source *source, void *buffer, size_t nbytes,
                                     uint64_t offset, const ml_stop *stop, maploc_error *error);

/* Fetches the ends of files at the same time, in place of those that were prepared before. A source
 * may be NULL. */
maploc_status ml_read_ahead_prepare(ml_read_ahead *ahead, ml_fetch_fn fetch,
                                    const ml_source *const *sources, size_t count,
                                    maploc_error *error);

/* Passes the read on as it is while it is off, or in use by another thread. */
maploc_status ml_read_ahead_read(ml_read_ahead *ahead, ml_fetch_fn fetch, const ml_source *source,
                                 void *buffer, size_t nbytes, uint64_t offset, const ml_stop *stop,
                                 maploc_error *error);

#endif
