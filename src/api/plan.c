/* Making a plan, and looking at it. */
#include "api/plan.h"

#include "base/sized.h"
#include "format/index.h"

#include <stdlib.h>
#include <string.h>

static maploc_status make(maploc_plan *plan, const maploc_index *index, maploc_map map,
                          const maploc_options *options, maploc_error *error) {
    maploc_machine machine;
    ml_facts facts;
    ML_TRY(ml_index_check_loadable(index, error));
    ML_TRY(ml_options_read(options, &plan->options, error));
    ML_TRY(ml_facts_from_options(&plan->options, &machine, &facts, error));
    ML_TRY(ml_plan_make(index->catalog, map, &plan->options, &facts, &plan->plan, error));
    plan->options.policy = NULL;
    plan->options.machine = NULL;
    ml_retain(&index->shared);
    plan->index = (maploc_index *)index;
    return MAPLOC_OK;
}

maploc_plan *maploc_plan_new(const maploc_index *index, maploc_map map,
                             const maploc_options *options, maploc_error *error) {
    maploc_error spare;
    error = ml_error_begin(error, &spare);
    if (ml_require_index(index, error) != MAPLOC_OK) return NULL;
    maploc_plan *plan = calloc(1, sizeof *plan);
    if ((plan ? make(plan, index, map, options, error) : ml_fail_memory(error)) == MAPLOC_OK)
        return plan;
    ml_error_in_file(error, index->catalog->name);
    free(plan);
    return NULL;
}

void maploc_plan_free(maploc_plan *plan) {
    if (!plan) return;
    ml_plan_release(plan->plan);
    maploc_index_close(plan->index);
    free(plan);
}

size_t maploc_plan_tensor_count(const maploc_plan *plan) {
    return plan ? plan->plan->named_count : 0;
}

const maploc_tensor *maploc_plan_tensor_at(const maploc_plan *plan, size_t position) {
    return position < maploc_plan_tensor_count(plan) ? &plan->plan->tensors[position] : NULL;
}

const maploc_tensor *maploc_plan_find(const maploc_plan *plan, const char *name) {
    if (!plan || !name) return NULL;
    return maploc_plan_tensor_at(plan, ml_table_find(plan->plan->names, name, strlen(name)));
}

size_t maploc_plan_device_count(const maploc_plan *plan) {
    return plan ? plan->plan->device_count : 0;
}

maploc_device maploc_plan_device_at(const maploc_plan *plan, size_t position) {
    return position < maploc_plan_device_count(plan) ? plan->plan->devices[position].device
                                                     : (maploc_device){MAPLOC_DEVICE_UNSET, 0};
}

uint64_t maploc_plan_bytes(const maploc_plan *plan, maploc_device device) {
    for (size_t i = 0; i < maploc_plan_device_count(plan); i++)
        if (maploc_device_equal(plan->plan->devices[i].device, device))
            return plan->plan->devices[i].nbytes;
    return 0;
}

const maploc_report *maploc_plan_warnings(const maploc_plan *plan) {
    return plan ? plan->plan->warnings : NULL;
}
