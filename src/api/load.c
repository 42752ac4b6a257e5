/* Loading, and looking at the result. */
#include "api/plan.h"
#include "background/loading.h"
#include "catalog/value.h"
#include "format/index.h"
#include "model/checkpoint.h"

#include <string.h>

static maploc_status carry_out(const maploc_plan *plan, maploc_checkpoint **model,
                               maploc_error *error) {
    ML_TRY(ml_index_confirm(plan->index, MAPLOC_OK, error));
    maploc_status status = ml_checkpoint_load(plan->plan, &plan->options, model, error);
    return ml_index_confirm(plan->index, status, error);
}

maploc_checkpoint *maploc_carry_out(const maploc_plan *plan, maploc_error *error) {
    maploc_error spare;
    error = ml_error_begin(error, &spare);
    if (ml_require_plan(plan, error) != MAPLOC_OK) return NULL;
    maploc_checkpoint *model = NULL;
    if (carry_out(plan, &model, error) == MAPLOC_OK) return model;
    ml_error_in_file(error, plan->plan->catalog->name);
    ml_checkpoint_free(model);
    return NULL;
}

maploc_checkpoint *maploc_load_index(const maploc_index *index, maploc_map map,
                                     const maploc_options *options, maploc_error *error) {
    maploc_plan *plan = maploc_plan_new(index, map, options, error);
    maploc_checkpoint *model = plan ? maploc_carry_out(plan, error) : NULL;
    maploc_plan_free(plan);
    return model;
}

maploc_checkpoint *maploc_load(const char *path, maploc_map map, const maploc_options *options,
                               maploc_error *error) {
    maploc_index *index = maploc_open(path, options, error);
    maploc_checkpoint *model = index ? maploc_load_index(index, map, options, error) : NULL;
    maploc_index_close(index);
    return model;
}

void maploc_close(maploc_checkpoint *model) {
    if (model) ml_loading_free(model->loading);
    ml_checkpoint_free(model);
}

size_t maploc_tensor_count(const maploc_checkpoint *model) {
    return model ? model->plan->named_count : 0;
}

const maploc_tensor *maploc_tensor_at(const maploc_checkpoint *model, size_t position) {
    return position < maploc_tensor_count(model) ? &model->tensors[position] : NULL;
}

const maploc_tensor *maploc_find(const maploc_checkpoint *model, const char *name) {
    if (!model || !name) return NULL;
    return maploc_tensor_at(model, ml_table_find(model->plan->names, name, strlen(name)));
}

const maploc_value *maploc_get(const maploc_checkpoint *model, const char *path) {
    return model && path ? ml_value_find(model->plan->catalog->root, path) : NULL;
}

const maploc_value *maploc_metadata(const maploc_checkpoint *model) {
    return model ? model->plan->catalog->metadata : NULL;
}

const maploc_report *maploc_warnings(const maploc_checkpoint *model) {
    return model ? model->plan->warnings : NULL;
}
