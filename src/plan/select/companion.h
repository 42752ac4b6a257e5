/* Tensors that belong to a weight and have names of their own, as quantizers save them:
 * "fc.weight_scale_inv" and "fc.weight.absmax" beside "fc.weight", "fc.scales" beside "fc.qweight".
 * No format marks them, so they are known by these names alone. */
#ifndef ML_PLAN_SELECT_COMPANION_H
#define ML_PLAN_SELECT_COMPANION_H

#include "base/table.h"

/* Each looks in a table of names, and gives the value found there, or ML_NOT_FOUND. */
size_t ml_find_weight_of(const ml_table *names, const char *companion, size_t length);
size_t ml_find_scale_of(const ml_table *names, const char *weight, size_t length);

#endif
