/* Reads whole records for their CRCs, and goes on past damage: see maploc/proof.h. */
#ifndef ML_CURSOR_PROOF_H
#define ML_CURSOR_PROOF_H

#include "format/index.h"
#include "plan/plan.h"

/* Adds to `proof` and `damage`. The caller confirms the index before and after. */
maploc_status ml_prove(const maploc_index *index, const ml_plan *plan, bool whole_file,
                       const maploc_options *options, maploc_proof *proof, maploc_report *damage,
                       maploc_error *error);

#endif
