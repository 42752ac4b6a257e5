/* Makes a plan by running the stages of draft.h, and makes it again after an allocation failed.
 *
 * A device may have less to give than it said was free. A plan with a fallback therefore keeps its
 * draft, and a retry runs only the last stages on a copy, with a lower limit for that device. If a
 * GPU granted 6 GiB and then refused a slab of 2 GiB, the next limit is 7 GiB, in the hope that
 * smaller slabs still fit. After a few such refusals it is what was granted, and at last nothing.
 */
#include "plan/draft.h"

#include "base/checked.h"
#include "base/pages.h"
#include "base/report.h"

#include <stdlib.h>

enum {
    HOPEFUL_RETRIES = 3,
    RETRIES = 5
};

static maploc_status new_plan(ml_catalog *catalog, ml_plan **plan, maploc_error *error) {
    *plan = calloc(1, sizeof **plan);
    if (!*plan) return ml_fail_memory(error);
    ml_retain(&catalog->shared);
    (*plan)->catalog = catalog;
    return MAPLOC_OK;
}

void ml_plan_release(ml_plan *plan) {
    while (plan && ml_release(&plan->shared)) {
        ml_plan *earlier = plan->earlier;
        if (plan->arrays) ml_pages_free(plan->arrays, plan->array_bytes);
        ml_table_free(&plan->taken_names);
        ml_table_free(&plan->kept_names);
        ml_name_order_free(&plan->order);
        if (!earlier) maploc_report_free(plan->warnings);
        ml_arena_free(&plan->arena);
        ml_catalog_release(plan->catalog);
        free(plan);
        plan = earlier;
    }
}

static maploc_status run_stages(ml_draft *draft, const ml_map *map) {
    ml_budgets_begin(draft);
    ML_TRY(ml_report_new(&draft->plan->warnings, draft->error));
    ML_TRY(ml_take_root(draft));
    ML_TRY(ml_rename(draft));
    ML_TRY(ml_lay_out(draft));
    ML_TRY(ml_take(draft));
    ML_TRY(ml_cast(draft)); /* before the cuts, because a row pitch depends on the dtype */
    ML_TRY(ml_bind(draft));
    ML_TRY(ml_cut_tensors(draft));
    ML_TRY(ml_list_sources(draft));
    ML_TRY(ml_locate(draft, map));
    ML_TRY(ml_measure(draft));
    ML_TRY(ml_validate_bindings(draft));
    ML_TRY(ml_fall_back(draft));
    if (map->form >= ML_MAP_AUTO) {
        ML_TRY(ml_spread(draft, map->form));
        ML_TRY(ml_fall_back(draft));
    }
    ML_TRY(ml_limit_expansion(draft));
    ML_TRY(ml_enforce_budgets(draft));
    ML_TRY(ml_warn_of_draft(draft, map));
    return ml_publish(draft);
}

static maploc_status finish(ml_draft *draft, maploc_status status, ml_plan **plan) {
    if (draft->owns_listing_names) ml_table_free(&draft->listing.own_names);
    ml_arena_free(&draft->scratch);
    if (status == MAPLOC_OK)
        *plan = draft->plan;
    else
        ml_plan_release(draft->plan);
    return status;
}

maploc_status ml_plan_make(ml_catalog *catalog, maploc_map given, const maploc_options *options,
                           const ml_facts *facts, ml_plan **plan, maploc_error *error) {
    static const maploc_policy no_policy;
    ml_draft draft = {.error = error,
                      .listing = {.catalog = catalog, .count = catalog->entries.count},
                      .owns_listing_names = true,
                      .options = *options,
                      .facts = facts};
    draft.policy = options->policy ? options->policy : &no_policy;
    draft.partial = draft.policy->rules[ML_RULE_ONLY].list.count > 0 ||
                    draft.policy->rules[ML_RULE_EXCLUDE].list.count > 0;
    draft.granularities = facts->granularities;
    *plan = NULL;
    ML_TRY(maploc_policy_status(draft.policy, error));
    if (given.kind == MAPLOC_MAP_NONE && draft.policy->map_location)
        given = maploc_map_string(draft.policy->map_location);

    ml_map map;
    maploc_status status = ml_map_read(given, &map, error);
    if (status == MAPLOC_OK) status = new_plan(catalog, &draft.plan, error);
    if (status == MAPLOC_OK) status = run_stages(&draft, &map);
    ml_map_free(&map);
    return finish(&draft, status, plan);
}

static uint64_t lower_limit(const ml_work *work, const ml_budget *budget, uint64_t granted) {
    if (budget->refusals >= RETRIES) return 0;
    uint64_t before = 0, refused = 0;
    for (size_t i = 0; i < work->slab_count && before <= granted; i++) {
        if (!maploc_device_equal(work->slabs[i].device, budget->device)) continue;
        refused = work->slabs[i].nbytes;
        before = ml_add_saturating(before, refused);
    }
    if (budget->refusals < HOPEFUL_RETRIES) granted = ml_add_saturating(granted, refused / 2);
    return ml_min(granted, budget->used - 1);
}

/* `*helps` is false where the fallback cannot take what the device cannot hold. */
static maploc_status run_again(ml_draft *draft, maploc_device full, uint64_t granted, bool *helps) {
    ml_budget *budget = ml_budget_of(draft, full);
    *helps = budget && budget->used > 0 && !maploc_device_equal(full, draft->fallback) &&
             (draft->fallback.type == MAPLOC_DEVICE_META || ml_budget_of(draft, draft->fallback));
    if (!*helps) return MAPLOC_OK;
    budget->limit = lower_limit(&draft->plan->earlier->work, budget, granted);
    budget->limit_name = "its budget since an allocation failed";
    budget->refusals++;
    ML_TRY(ml_measure(draft));
    ML_TRY(ml_fall_back(draft));
    *helps = ml_enforce_budgets(draft) == MAPLOC_OK;
    return *helps ? ml_publish(draft) : MAPLOC_OK;
}

maploc_status ml_plan_retry(const ml_plan *plan, maploc_device full, uint64_t granted,
                            ml_plan **again, maploc_error *error) {
    *again = NULL;
    if (!plan->draft) return MAPLOC_OK;
    ml_plan *next;
    ML_TRY(new_plan(plan->catalog, &next, error));
    ml_retain(&plan->shared);
    next->earlier = (ml_plan *)plan;

    maploc_error own; /* the caller's stays as it is where no retry helps */
    ml_draft draft;
    bool helps = false, copied = ml_draft_copy(plan->draft, &draft, &next->arena);
    next->work.buffers = ML_NEW(&next->arena, ml_buffer, draft.count);
    next->runs = ML_NEW(&next->arena, ml_piece, draft.count);
    copied &= next->work.buffers && next->runs;
    draft.plan = next;
    draft.error = &own;
    maploc_status status = copied ? run_again(&draft, full, granted, &helps) : ml_fail_memory(&own);
    if (status != MAPLOC_OK) *error = own;
    finish(&draft, helps ? status : MAPLOC_ERROR_OUT_OF_MEMORY, again);
    return status;
}
