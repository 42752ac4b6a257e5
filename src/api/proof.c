/* The public way to have every record verified. */
#include "cursor/proof.h"

#include "api/plan.h"
#include "base/report.h"
#include "base/sized.h"

static maploc_status prove(const maploc_plan *plan, unsigned flags, maploc_proof *proof,
                           maploc_report **report, maploc_error *error) {
    ML_TRY(ml_require_plan(plan, error));
    if (flags & ~MAPLOC_WHOLE_FILE)
        return ml_fail(error, MAPLOC_ERROR_ARGUMENT, "the flags are 0 or MAPLOC_WHOLE_FILE");
    maploc_proof ours = {0};
    ML_TRY(ml_report_new(report, error));
    ML_TRY(ml_index_confirm(plan->index, MAPLOC_OK, error));
    maploc_status status = ml_prove(plan->index, plan->plan, flags & MAPLOC_WHOLE_FILE,
                                    &plan->options, &ours, *report, error);
    ML_TRY(ml_index_confirm(plan->index, status, error));
    return proof ? ml_sized_write(proof, &ours, sizeof ours, ML_SIZE_THROUGH(maploc_proof, damaged),
                                  "maploc_proof", error)
                 : MAPLOC_OK;
}

maploc_report *maploc_prove(const maploc_plan *plan, unsigned flags, maploc_proof *proof,
                            maploc_error *error) {
    maploc_error spare;
    error = ml_error_begin(error, &spare);
    maploc_report *report = NULL;
    if (prove(plan, flags, proof, &report, error) == MAPLOC_OK) return report;
    if (plan) ml_error_in_file(error, plan->plan->catalog->name);
    maploc_report_free(report);
    return NULL;
}
