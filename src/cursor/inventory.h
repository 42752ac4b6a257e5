/* The records of a checkpoint, each once: those that tensors lie in, and the other entries of its
 * archives. */
#ifndef ML_CURSOR_INVENTORY_H
#define ML_CURSOR_INVENTORY_H

#include "format/index.h"

typedef struct ml_listed_record {
    ml_record record;   /* its source is NULL if it cannot be read */
    const char *tensor; /* the name of one that lies in it, or NULL */
    const char *entry;  /* its name in an archive, or NULL */
    const char *damage; /* the message; else NULL */
} ml_listed_record;

/* A zeroed one is empty. */
typedef struct ml_inventory {
    ml_arena arena;
    ML_VECTOR(ml_listed_record) records;
    ml_table positions; /* in `records`, by where each lies */
    ml_table files;     /* the sources that have been looked at */
} ml_inventory;

/* Gives the record's position, or ML_NOT_FOUND when out of memory. Borrows the name. */
size_t ml_inventory_add(ml_inventory *inventory, const ml_record *record, const char *tensor);

/* Adds the entries of the zip archives among the checkpoint's files: the file that was opened, and
 * its shards. The ranks' files of a distributed checkpoint are left out. */
maploc_status ml_inventory_add_archives(ml_inventory *inventory, const maploc_index *index,
                                        const maploc_options *options, maploc_error *error);

void ml_inventory_free(ml_inventory *inventory);

#endif
