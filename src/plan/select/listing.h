/* The tensors that a policy's patterns speak of: the catalog's, after root, renames and layout.
 * Until a rule changes one this is the catalog itself, and costs nothing. */
#ifndef ML_PLAN_SELECT_LISTING_H
#define ML_PLAN_SELECT_LISTING_H

#include "catalog/catalog.h"

typedef struct ml_listed {
    const char *name;
    size_t length;
    const ml_entry *entry;
} ml_listed;

typedef struct ml_listing {
    const ml_catalog *catalog;
    ml_listed *items; /* NULL while they are the catalog's */
    size_t count;
    ml_table own_names;  /* of `items`: to the first of that name */
    bool *lost_a_tensor; /* for each saved storage; NULL until a tensor is gone from the listing */
} ml_listing;

static inline ml_listed ml_listing_at(const ml_listing *listing, size_t position) {
    if (listing->items) return listing->items[position];
    const ml_entry *entry = &listing->catalog->entries.items[position];
    return (ml_listed){entry->tensor.name, entry->tensor.name_length, entry};
}

/* From a name to the position of the first tensor that has it. */
static inline const ml_table *ml_listing_table(const ml_listing *listing) {
    return listing->items ? &listing->own_names : &listing->catalog->names;
}

ml_names ml_listing_names(const ml_listing *listing);

#endif
