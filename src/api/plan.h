/* What stands behind a public plan. */
#ifndef ML_API_PLAN_H
#define ML_API_PLAN_H

#include "api/require.h"
#include "plan/plan.h"

struct maploc_plan {
    ml_plan *plan;
    maploc_index *index;    /* a reference, which keeps the files open */
    maploc_options options; /* without the policy and the machine */
};

/* The facts about options->machine, which is copied into `machine`, or about the real devices. */
maploc_status ml_facts_from_options(const maploc_options *options, maploc_machine *machine,
                                    ml_facts *facts, maploc_error *error);

#endif
