/* Any list of tensor names, and the search in it for those that start with some text. Catalogs,
 * renamed catalogs and plans are all searched through this. */
#ifndef ML_CATALOG_NAMES_H
#define ML_CATALOG_NAMES_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

/* The modules around a tensor, from the innermost outwards. */
typedef struct ml_layer {
    const char *class_name; /* with its package, and without TorchScript's prefix and mangling */
    const struct ml_layer *outer;
} ml_layer;

typedef struct ml_name {
    const char *text;
    size_t length;
    const ml_layer *layer; /* NULL where the file records no class */
} ml_name;

/* A list's positions, sorted by name when they are first needed. A zeroed one is ready. */
typedef struct ml_name_order {
    _Atomic(size_t *) positions;
    atomic_bool asked;
} ml_name_order;

typedef struct ml_names {
    ml_name (*at)(const void *list, size_t position);
    const void *list;
    size_t count;
    const ml_name_order *order; /* NULL for a list that is searched only once */
} ml_names;

static inline ml_name ml_name_at(const ml_names *names, size_t position) {
    return names->at(names->list, position);
}

/* The positions in the byte order of the names, or NULL: then look at every name. One search is
 * cheaper that way than by sorting, so a list is sorted when it is asked for the second time. Any
 * threads may ask at once. */
const size_t *ml_names_sorted(const ml_names *names);

/* The stretch of `sorted` whose names start with `head`. */
void ml_names_starting(const ml_names *names, const size_t *sorted, const char *head, size_t length,
                       const size_t **first, const size_t **end);

void ml_name_order_free(ml_name_order *order);

#endif
