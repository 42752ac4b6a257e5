/* The model's order: that in which an input passes the tensors. It is the file's order, unless the
 * writer sorted the names: "layers.10" then stands before "layers.2", and safetensors sorts by
 * dtype too. The next best is the natural order of names, which compares numbers by their values.
 */
#ifndef ML_PLAN_MODEL_ORDER_H
#define ML_PLAN_MODEL_ORDER_H

#include "plan/plan.h"

/* For named tensors that stand in the order of the catalog's. */
bool ml_names_were_sorted(const ml_catalog *catalog, const maploc_tensor *tensors, size_t count);

/* The positions of all of a plan's tensors, with dependents after their owners. The caller frees
 * them. NULL when out of memory. */
size_t *ml_model_order(const ml_plan *plan);

#endif
