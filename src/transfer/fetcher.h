/* One worker's reads of records. It reads neighbouring tasks in one go where that is cheaper or the
 * source prefers it, and always where they overlap. It reads past the page cache where the job says
 * so. */
#ifndef ML_TRANSFER_FETCHER_H
#define ML_TRANSFER_FETCHER_H

#include "transfer/schedule.h"

/* A direct read of this size keeps a drive busy. It is whole portions: one that is cut short would
 * be read again. */
#define ML_DIRECT_READ_BYTES (2 * ML_MIB)

/* A zeroed one is ready. */
typedef struct ml_fetcher {
    ml_windows *windows; /* NULL outside ml_fill_window */
    const ml_stop *stop;
    ml_record_reader reader;
    unsigned char *scratch;
    size_t capacity;
    const ml_job *job;
    bool direct;     /* the job is read past the page cache, while that works */
    bool into_slots; /* the worker has this job read with ml_fetcher_read_ahead */

    /* The bytes of the job's source from `start` to `end`, in the scratch or where the worker had
     * them put; or NULL. */
    const unsigned char *held;
    uint64_t start, end;
    const ml_record *compressed; /* if they are its contents, counted from its offset; else NULL */
} ml_fetcher;

void ml_fetcher_begin_job(ml_fetcher *fetcher, const ml_job *job, maploc_read_mode mode);

/* Makes `nbytes` of a task's record readable, from `start` on, until the next call. Where that
 * saves a copy they are read into `place`, which may be NULL. The first read of a task that
 * confirms its record does that too. */
maploc_status ml_fetcher_read(ml_fetcher *fetcher, const ml_task *task, uint64_t start,
                              size_t nbytes, unsigned char *place, const unsigned char **bytes,
                              maploc_error *error);

/* How many bytes of a task's record, from `start` on, it holds already. */
uint64_t ml_fetcher_held(const ml_fetcher *fetcher, const ml_task *task, uint64_t start);

/* Reads from there on into `memory`, as much of the job as fits after alignment, and holds it. */
maploc_status ml_fetcher_read_ahead(ml_fetcher *fetcher, const ml_task *task, uint64_t start,
                                    unsigned char *memory, size_t capacity, maploc_error *error);

/* The scratch memory, emptied, with at least this size. */
maploc_status ml_fetcher_scratch(ml_fetcher *fetcher, size_t nbytes, unsigned char **scratch,
                                 maploc_error *error);

void ml_fetcher_free(ml_fetcher *fetcher);

#endif
