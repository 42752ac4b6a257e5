/* The errors for a public call that is given NULL in place of its object. */
#ifndef ML_API_REQUIRE_H
#define ML_API_REQUIRE_H

#include "base/error.h"

static inline maploc_status ml_require_index(const maploc_index *index, maploc_error *error) {
    if (index) return MAPLOC_OK;
    return ml_fail(error, MAPLOC_ERROR_ARGUMENT, "the index is NULL; get one from maploc_open");
}

static inline maploc_status ml_require_plan(const maploc_plan *plan, maploc_error *error) {
    if (plan) return MAPLOC_OK;
    return ml_fail(error, MAPLOC_ERROR_ARGUMENT, "the plan is NULL; get one from maploc_plan_new");
}

static inline maploc_status ml_require_model(const maploc_checkpoint *model, maploc_error *error) {
    return model ? MAPLOC_OK : ml_fail(error, MAPLOC_ERROR_ARGUMENT, "the checkpoint is NULL");
}

#endif
