/* Patterns over tensor names and layer classes, as the public header describes them. */
#ifndef ML_PLAN_POLICY_PATTERN_H
#define ML_PLAN_POLICY_PATTERN_H

#include "base/error.h"
#include "base/vector.h"
#include "catalog/names.h"

typedef struct ml_pattern {
    const char *text; /* after "class:", if it is of_class */
    size_t length;
    size_t weight; /* its length without the stars */
    size_t head;   /* every name that it takes starts with this much of it */
    bool of_class;
} ml_pattern;

/* Borrows the text. */
ml_pattern ml_pattern_read(const char *text);

bool ml_pattern_takes(const ml_pattern *pattern, const ml_name *name);

typedef ML_VECTOR(size_t) ml_positions;

/* Appends the positions of the names that it takes. With `sorted`, from ml_names_sorted, it looks
 * only at those that start with its head. False when out of memory. */
bool ml_pattern_find(const ml_pattern *pattern, const ml_names *names, const size_t *sorted,
                     ml_positions *found);

/* Puts them in rising order, each once. */
void ml_positions_sort(ml_positions *positions);

/* The error for a pattern that takes none of the names, with the names or classes nearest to it.
 * `role` says whose pattern it is. */
maploc_status ml_pattern_fail(const ml_pattern *pattern, const char *role, const ml_names *names,
                              maploc_error *error);

/* The part of that message which lists them. */
void ml_append_nearest(const ml_pattern *pattern, const ml_names *names, maploc_error *error);

#endif
