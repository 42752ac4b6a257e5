/* What a checkpoint holds: named tensors, their storages, and the tree of other values.
 * A reader fills it; from then on it is immutable, and shared by index, plans and checkpoints. */
#ifndef ML_CATALOG_CATALOG_H
#define ML_CATALOG_CATALOG_H

#include "base/arena.h"
#include "base/shared.h"
#include "base/table.h"
#include "base/vector.h"
#include "catalog/entry.h"

typedef struct ml_catalog {
    ml_shared shared;
    ml_arena arena;
    const char *name;               /* of the file, for messages */
    uint64_t file_bytes;            /* of all its files together; default limits grow with it */
    ML_VECTOR(ml_storage) storages; /* in order of first appearance */
    ML_VECTOR(ml_entry) entries;    /* in the order of the file */
    ml_table names;                 /* to the first entry of that name */
    ml_name_order order;
    bool sorted_by_writer; /* so the order of the entries is not the model's */
    const char *left_out;  /* a warning of weights that the entries lack, or may lack; or NULL */
    const maploc_value *root;
    const maploc_value *metadata; /* may be NULL */
} ml_catalog;

static inline const ml_storage *ml_storage_in(const ml_catalog *catalog, const ml_entry *entry) {
    return entry->own_storage ? entry->own_storage
                              : &catalog->storages.items[entry->tensor.storage];
}

maploc_status ml_catalog_new(const char *name, ml_catalog **catalog, maploc_error *error);
void ml_catalog_release(ml_catalog *catalog);

#endif
