/* The open file behind a source. It is opened when it is first needed, and stays open unless the
 * store runs short of handles: then it is closed between uses, and must come back as the same file.
 *
 * With `ulimit -n 1024` and 1,200 shards, the first 950 or so stay open. The file system calls the
 * rest scarce, and each of those is closed, unless it is in use, before another file is opened.
 *
 * A file is compared with its first state when it is opened again, when it is closed early and
 * whenever ml_handle_confirm is called. So every read lies between two comparisons. */
#ifndef ML_SOURCE_HANDLE_H
#define ML_SOURCE_HANDLE_H

#include "source/store.h"

typedef struct ml_handle {
    ml_store *store;
    const char *path;
    uint64_t least_bytes;   /* a shorter file is an error */
    maploc_store_file file; /* only steady while the handle is held */

    /* Under the store's lock. */
    enum {
        ML_HANDLE_CLOSED,
        ML_HANDLE_BUSY, /* a thread is opening or closing it */
        ML_HANDLE_OPEN
    } state;
    bool was_opened;
    bool changed; /* as was seen when it was closed early */
    size_t holders;
    struct ml_handle *next, **link; /* in one of the store's lists, while it is open */
} ml_handle;

/* Takes a file that is open already, in a store that cannot open it again. */
void ml_handle_adopt(ml_handle *handle, const maploc_store_file *file);

/* Opens the file if need be, and keeps it open until ml_handle_let_go. A thread holds one file of
 * a store at most, since opening may wait for the others to be let go. */
maploc_status ml_handle_hold(ml_handle *handle, const ml_stop *stop, maploc_error *error);
void ml_handle_let_go(ml_handle *handle);

/* Fails, with ESTALE, if what was read so far may not be of the first version. Opens nothing. */
maploc_status ml_handle_confirm(ml_handle *handle, maploc_error *error);

/* Nobody may hold it. */
void ml_handle_close(ml_handle *handle);

#endif
