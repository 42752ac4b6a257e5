/* Looking things up in a finished plan: the tensors of a component, and a tensor's dependents. */
#ifndef ML_PLAN_COMPONENT_H
#define ML_PLAN_COMPONENT_H

#include "plan/plan.h"
#include "plan/policy/pattern.h"

/* Fills an empty vector with the positions of the tensors that a pattern takes, in rising order:
 * the named ones, then their dependents. NULL takes all. A pattern that takes nothing is an error
 * that lists the nearest names. The caller frees the vector, after a failure too. */
maploc_status ml_plan_component(const ml_plan *plan, const char *pattern, ml_positions *found,
                                maploc_error *error);

/* Adds the dependents of the named tensors in `found`. False when out of memory. */
bool ml_add_dependents(const ml_plan *plan, ml_positions *found);

/* Points the owners among `tensors`, the plan's or a copy of them, at their dependents there.
 * `quantizations` has space for one for each dependent. */
void ml_link_dependents(const ml_plan *plan, maploc_tensor *tensors,
                        maploc_quantization *quantizations);

#endif
