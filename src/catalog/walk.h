/* Visits the saved values with their names. Safe on a tree that threads share. */
#ifndef ML_CATALOG_WALK_H
#define ML_CATALOG_WALK_H

#include "catalog/value.h"

typedef struct ml_visit {
    const maploc_value *value, *parent;
    bool is_key;
    const char *name;              /* its path, cut short if it is very long */
    const char *class_name;        /* of the nearest object around it, or NULL */
    const maploc_value *attribute; /* the key under which that object holds it, or NULL */
    size_t depth;                  /* how many containers lie between the two */
} ml_visit;

typedef maploc_status (*ml_visit_fn)(const ml_visit *visit, void *user, maploc_error *error);

/* In the order of the file. What a shared value holds is visited under its first name only. */
maploc_status ml_walk_values(const maploc_value *root, ml_visit_fn visit, void *user,
                             maploc_error *error);

#endif
