/* A place that holds files by path: the file system, or a table of the user's. Each source that is
 * opened in a store holds a reference to it. Any number of threads may use one. */
#ifndef ML_SOURCE_STORE_H
#define ML_SOURCE_STORE_H

#include "base/arena.h"
#include "base/shared.h"
#include "base/vector.h"
#include "source/read_ahead.h"
#include "source/stop.h"

#include <pthread.h>

enum {
    ML_MOST_STORE_WARNINGS = 32
};

typedef struct ml_store {
    ml_shared shared;
    maploc_store table;
    ml_read_ahead read_ahead;

    pthread_mutex_t lock; /* over the fields below, and the store's handles */
    pthread_cond_t changed;
    struct ml_handle *kept, *scarce; /* the open files, in two lists */
    size_t held;                     /* files that are open, or being opened or closed */
    uint64_t closings;               /* counts the files that were closed */
    char *warnings[ML_MOST_STORE_WARNINGS];
    bool lost_warning; /* for lack of memory */
} ml_store;

/* Calls the table's release on failure too. */
maploc_status ml_store_new(const maploc_store *table, ml_store **store, maploc_error *error);
void ml_store_release(ml_store *store);

/* The file system, with relative paths starting where the process stands now. */
maploc_status ml_store_new_local(ml_store **store, maploc_error *error);

/* The names in a folder, sorted. A zeroed one is empty. */
typedef struct ml_folder_names {
    ml_arena arena;
    ML_VECTOR(struct ml_folder_name {
        const char *name;
        bool is_folder;
    })
    names;
} ml_folder_names;

/* `folder` ends in "/" or is empty. Free the listing after a failure too. */
maploc_status ml_store_list(ml_store *store, const char *folder, ml_folder_names *listing,
                            maploc_error *error);

/* NULL if it is not there. */
const struct ml_folder_name *ml_folder_names_find(const ml_folder_names *listing, const char *name);
void ml_folder_names_free(ml_folder_names *listing);

maploc_status ml_store_report_warnings(ml_store *store, maploc_report *report, maploc_error *error);

/* ---- For the rest of this folder ---- */

struct maploc_store_call {
    ml_store *store;
    const ml_stop *stop;      /* may be NULL */
    ml_folder_names *listing; /* during a list; else NULL */
    maploc_error *error;
};

/* Clears the error, so that ml_store_call_end sees whether the store has given a reason. */
maploc_store_call ml_store_call_begin(ml_store *store, const ml_stop *stop, maploc_error *error);

/* Gives the status that the store returned, and makes the error agree with it. `verb` is what the
 * store could not do. */
maploc_status ml_store_call_end(const maploc_store_call *call, maploc_status status,
                                const char *verb);

#endif
