/* Whether a use of a device suits an input, and if not, how sure that is and what to do. */
#ifndef ML_CHECK_JUDGE_H
#define ML_CHECK_JUDGE_H

#include "check/use.h"

/* Where a model is to run. */
typedef struct ml_setting {
    maploc_device input;
    int current_gpu; /* what a GPU without an index is; known only if the input is on one */
    int gpu_count;   /* the same, and for a .pt2 archive */
} ml_setting;

/* Adds a finding unless the use suits. */
maploc_status ml_judge_use(const ml_use *use, const ml_setting *setting, maploc_report *report,
                           maploc_error *error);

/* What follows the statement of a use that is wrong on any device, or NULL. */
const char *ml_fault_anywhere(const ml_use *use);

/* What to do about a use that is right only where a model runs on the host, or NULL. */
const char *ml_fault_off_host(const ml_use *use);

#define ML_OTHER_BACK_END                                                                          \
    "export the model again without the step that brought it in, such as quantizing or optimizing"

#endif
