/* The public functions that write a checkpoint. */
#include "api/plan.h"
#include "api/require.h"
#include "background/loading.h"
#include "write/job.h"

/* A job, with the facts that follow from its options. */
typedef struct call {
    ml_write_job job;
    maploc_machine machine;
    ml_facts facts;
    maploc_error spare;
} call;

static maploc_status begin(call *made, const char *out_path, const maploc_output *output,
                           const maploc_options *options, maploc_error *error) {
    ML_TRY(ml_write_begin(&made->job, out_path, output, options, error));
    return ml_facts_from_options(&made->job.options, &made->machine, &made->facts, error);
}

maploc_report *maploc_convert(const maploc_index *index, const char *out_path, maploc_map map,
                              const maploc_output *output, const maploc_options *options,
                              maploc_error *error) {
    call made = {0};
    error = ml_error_begin(error, &made.spare);
    maploc_status status = ml_require_index(index, error);
    if (status == MAPLOC_OK) status = begin(&made, out_path, output, options, error);
    if (status != MAPLOC_OK) return ml_write_end(&made.job, status);
    status = ml_convert_index(&made.job, index, map, &made.facts, error);
    if (status != MAPLOC_OK) ml_error_in_file(error, index->catalog->name);
    return ml_write_end(&made.job, status);
}

maploc_report *maploc_save(const maploc_checkpoint *model, const char *out_path, maploc_map map,
                           const maploc_output *output, const maploc_options *options,
                           maploc_error *error) {
    call made = {0};
    error = ml_error_begin(error, &made.spare);
    maploc_status status = ml_require_model(model, error);
    if (status == MAPLOC_OK) status = begin(&made, out_path, output, options, error);
    if (status == MAPLOC_OK) status = ml_loading_finish(model->loading, error);
    if (status == MAPLOC_OK) status = ml_save_checkpoint(&made.job, model, map, &made.facts, error);
    return ml_write_end(&made.job, status);
}

maploc_report *maploc_save_tensors(const maploc_own_tensor *tensors, size_t count,
                                   const char *out_path, maploc_map map,
                                   const maploc_output *output, const maploc_options *options,
                                   maploc_error *error) {
    call made = {0};
    error = ml_error_begin(error, &made.spare);
    maploc_status status = tensors || count == 0
                               ? begin(&made, out_path, output, options, error)
                               : ml_fail(error, MAPLOC_ERROR_ARGUMENT, "the tensors are NULL");
    if (status == MAPLOC_OK)
        status = ml_save_own(&made.job, tensors, count, map, &made.facts, error);
    return ml_write_end(&made.job, status);
}
