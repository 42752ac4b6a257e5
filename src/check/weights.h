/* The findings about a checkpoint's tensors. */
#ifndef ML_CHECK_WEIGHTS_H
#define ML_CHECK_WEIGHTS_H

#include "check/script.h"
#include "plan/plan.h"

/* Why PyTorch takes this tensor only on the host, and what to do about it; else NULL. */
const char *ml_why_host_only(const ml_script *script, const maploc_tensor *tensor);

/* Whether the planned tensors are all where the input is, but for those that need the host. */
maploc_status ml_check_weights(const ml_plan *plan, const ml_script *script, maploc_device input,
                               maploc_report *report, maploc_error *error);

/* Points out DataParallel's prefix: in the plan's names, or in the catalog's if `plan` is NULL. */
maploc_status ml_check_prefix(const ml_catalog *catalog, const ml_plan *plan, maploc_report *report,
                              maploc_error *error);

#endif
