/* Moves what a device cannot hold to the fallback device. */
#include "plan/place/units.h"

#include "base/text.h"

/* Units that a place rule sent to this device get its memory first. */
static void keep_what_fits(const ml_draft *draft, ml_filling *filling, const ml_units *units) {
    filling->load = 0;
    for (int placed = 1; placed >= 0; placed--) {
        for (size_t i = 0; i < units->count; i++) {
            ml_unit *unit = &units->list[i];
            if (unit->placed != placed) continue;
            bool fits = ml_filling_take(filling, unit->nbytes);
            unit->device = fits ? filling->budget->device : draft->fallback;
        }
    }
}

static maploc_status relieve(ml_draft *draft, ml_budget *budget) {
    if (budget->used == 0 || maploc_device_equal(budget->device, draft->fallback)) return MAPLOC_OK;
    ML_TRY(ml_ask_free_memory(draft, budget));
    if (budget->used <= budget->limit) return MAPLOC_OK;
    const char *reason = ml_arena_format(&draft->plan->arena, "%s is full: %s is %s",
                                         maploc_device_name(budget->device).text,
                                         budget->limit_name, ml_size_name(budget->limit).text);
    if (!reason) return ml_fail_memory(draft->error);
    if (draft->fallback.type != MAPLOC_DEVICE_META && !ml_budget_of(draft, draft->fallback))
        return ml_fail_absent_fallback(draft, reason);

    ml_units units;
    ML_TRY(ml_units_make(draft, budget->device, true, budget->limit, &units));
    ml_filling filling = {.budget = budget, .allowed = budget->limit};
    do {
        keep_what_fits(draft, &filling, &units);
        ML_TRY(ml_units_apply(draft, &units));
    } while (ml_filling_tighten(draft, &filling));

    for (size_t i = 0; i < draft->count; i++) {
        maploc_tensor *tensor = &draft->tensors[i];
        if (units.of_item[i] == ML_NOT_FOUND || maploc_device_equal(tensor->device, budget->device))
            continue;
        tensor->rule = "fallback";
        tensor->fallback_reason = reason;
    }
    return MAPLOC_OK;
}

maploc_status ml_fall_back(ml_draft *draft) {
    if (draft->fallback.type == MAPLOC_DEVICE_UNSET) return MAPLOC_OK;
    bool present;
    if (draft->facts) ML_TRY(ml_resolve(draft, &draft->fallback, &present));
    for (size_t i = 0; i < draft->gpu_count; i++) ML_TRY(relieve(draft, &draft->gpus[i]));
    ML_TRY(relieve(draft, &draft->cpu));
    ml_budget *budget = ml_budget_of(draft, draft->fallback);
    return budget && budget->used > 0 ? ml_ask_free_memory(draft, budget) : MAPLOC_OK;
}
