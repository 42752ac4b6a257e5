/* The stage that gives floating tensors another dtype. Their strides stay. */
#include "plan/draft.h"

#include "base/dtype.h"
#include "base/geometry.h"

bool ml_can_cast(maploc_dtype from) {
    return ml_dtype_kind_of(from) == ML_KIND_FLOAT || ml_dtype_kind_of(from) == ML_KIND_FLOAT8;
}

maploc_status ml_remeasure(ml_draft *draft, maploc_tensor *tensor) {
    if (ml_tensor_measure(tensor)) return MAPLOC_OK;
    return ml_fail(draft->error, MAPLOC_ERROR_LIMIT,
                   "tensor \"%.200s\" would take more than 2^63 bytes; leave it out of the rule",
                   tensor->name);
}

maploc_status ml_cast(ml_draft *draft) {
    const ml_rule **winners;
    ML_TRY(ml_match_rules(draft, ML_RULE_CAST, &winners));
    for (size_t i = 0; winners && i < draft->named_count; i++) {
        maploc_tensor *tensor = &draft->tensors[i];
        if (!winners[i] || !ml_can_cast(tensor->dtype)) continue;
        tensor->dtype = ml_last_of_chain(draft, ML_RULE_CAST, winners[i])->dtype;
        ML_TRY(ml_remeasure(draft, tensor));
    }
    return MAPLOC_OK;
}
