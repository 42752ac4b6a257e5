/* Patterns over tensor names and layer classes, as the public header describes them. */
#ifndef ML_PLAN_POLICY_PATTERN_H
#define ML_PLAN_POLICY_PATTERN_H

#include "plan/plan.h"

typedef struct ml_pattern {
    const char *text; /* after "class:", if it is of_class */
    size_t length;
    size_t weight; /* its length without the stars */
    bool of_class;
} ml_pattern;

/* Borrows the text. */
ml_pattern ml_pattern_read(const char *text);

bool ml_pattern_takes(const ml_pattern *pattern, const maploc_tensor *tensor,
                      const ml_layer *layer);

/* The error for a pattern that takes none of the tensors, with the names or classes nearest to it.
 * `role` says whose pattern it is. `layers` is NULL where the file records no class. */
maploc_status ml_pattern_fail(const ml_pattern *pattern, const char *role,
                              const maploc_tensor *tensors, const ml_layer *const *layers,
                              size_t count, maploc_error *error);

/* Sets chosen[i] for each of plan->tensor_count tensors; scales and zero points follow their
 * owner. NULL takes all. A pattern that takes nothing is an error that lists the nearest names. */
maploc_status ml_plan_component(const ml_plan *plan, const char *pattern, bool *chosen,
                                maploc_error *error);

#endif
