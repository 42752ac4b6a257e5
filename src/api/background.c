/* Starting a load, waiting for parts of it, and ending it. */
#include "api/plan.h"
#include "api/require.h"
#include "background/loading.h"
#include "base/clock.h"
#include "format/index.h"
#include "plan/component.h"

#include <stdlib.h>

static maploc_status start(const maploc_plan *plan, maploc_checkpoint **model,
                           maploc_error *error) {
    ML_TRY(ml_index_confirm(plan->index, MAPLOC_OK, error));
    maploc_status status = ml_loading_start(plan->plan, plan->index, &plan->options, model, error);
    return status == MAPLOC_OK ? MAPLOC_OK : ml_index_confirm(plan->index, status, error);
}

maploc_checkpoint *maploc_start(const maploc_plan *plan, maploc_error *error) {
    maploc_error spare;
    error = ml_error_begin(error, &spare);
    if (ml_require_plan(plan, error) != MAPLOC_OK) return NULL;
    maploc_checkpoint *model = NULL;
    if (start(plan, &model, error) != MAPLOC_OK) ml_error_in_file(error, plan->plan->catalog->name);
    return model;
}

static maploc_status wait_until(const maploc_checkpoint *model, const char *component,
                                uint64_t deadline, bool *arrived, maploc_error *error) {
    maploc_error spare;
    error = ml_error_begin(error, &spare);
    if (!arrived) return ml_fail(error, MAPLOC_ERROR_ARGUMENT, "the place for the answer is NULL");
    *arrived = false;
    ML_TRY(ml_require_model(model, error));
    ml_positions found = {0};
    maploc_status status = ml_plan_component(model->plan, component, &found, error);
    if (status == MAPLOC_OK)
        status =
            ml_loading_wait(model->loading, found.items, found.count, deadline, arrived, error);
    free(found.items);
    return status;
}

maploc_status maploc_wait(const maploc_checkpoint *model, const char *component,
                          maploc_error *error) {
    bool arrived;
    return wait_until(model, component, ML_NO_DEADLINE, &arrived, error);
}

maploc_status maploc_wait_at_most(const maploc_checkpoint *model, const char *component,
                                  uint32_t milliseconds, bool *arrived, maploc_error *error) {
    return wait_until(model, component, ml_milliseconds_now() + milliseconds, arrived, error);
}

static maploc_status wait_for_tensor(const maploc_checkpoint *model, const maploc_tensor *tensor,
                                     maploc_error *error) {
    ml_positions found = {0};
    bool arrived, is_listed = ML_PUSH(&found, (size_t)(tensor - model->tensors)) &&
                              ml_add_dependents(model->plan, &found);
    maploc_status status = is_listed ? ml_loading_wait(model->loading, found.items, found.count,
                                                       ML_NO_DEADLINE, &arrived, error)
                                     : ml_fail_memory(error);
    free(found.items);
    return status;
}

const maploc_tensor *maploc_wait_tensor(const maploc_checkpoint *model, const char *name,
                                        maploc_error *error) {
    maploc_error spare;
    error = ml_error_begin(error, &spare);
    if (ml_require_model(model, error) != MAPLOC_OK) return NULL;
    const maploc_tensor *tensor = maploc_find(model, name);
    if (tensor) return wait_for_tensor(model, tensor, error) == MAPLOC_OK ? tensor : NULL;
    if (!name)
        ml_error_set(error, MAPLOC_ERROR_ARGUMENT, "the name is NULL");
    else
        ml_error_set(error, MAPLOC_ERROR_NOT_FOUND,
                     "no tensor is named \"%.300s\"; maploc_tensor_at lists them, and maploc_wait "
                     "takes a prefix or a pattern",
                     name);
    return NULL;
}

maploc_status maploc_finish(maploc_checkpoint *model, maploc_error *error) {
    maploc_error spare;
    error = ml_error_begin(error, &spare);
    ML_TRY(ml_require_model(model, error));
    return ml_loading_finish(model->loading, error);
}

void maploc_cancel(maploc_checkpoint *model) {
    if (model) ml_loading_cancel(model->loading);
    maploc_finish(model, NULL);
}
