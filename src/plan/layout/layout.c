/* The stage that runs a policy's layout. Each step is a pass over the listing, and leaves a new
 * listing for the next. No step reads or moves a byte: each only says which pieces make up a
 * tensor. */
#include "plan/layout/pass.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

static const struct {
    const char *name;
    ml_step_fn take, require_used;
} kinds[ML_STEP_KINDS] = {
    [ML_STEP_RENAME] = {"rename", ml_step_rename, NULL},
    [ML_STEP_ALIAS] = {"alias", ml_step_alias, NULL},
    [ML_STEP_SPLIT] = {"split", ml_step_split, NULL},
    [ML_STEP_JOIN] = {"join", ml_step_join, ml_step_require_joined},
    [ML_STEP_STACK] = {"stack", ml_step_stack, ml_step_require_joined},
    [ML_STEP_REARRANGE] = {"rearrange", ml_step_rearrange, NULL},
    [ML_STEP_SHARD] = {"shard", ml_step_shard, NULL},
    [ML_STEP_DEQUANTIZE] = {"dequantize", ml_step_dequantize, NULL},
};

const char *ml_step_name(ml_step_kind kind) {
    return kinds[kind].name;
}

maploc_status ml_blame_step(ml_draft *draft, size_t position, maploc_status status) {
    const ml_layout_step *step = &draft->policy->steps.items[position];
    if (status != MAPLOC_OK && status != MAPLOC_ERROR_OUT_OF_MEMORY)
        ml_error_prepend(draft->error, "layout[%zu], %s \"%.200s\": ", position,
                         ml_step_name(step->kind), step->from->text);
    return status;
}

static maploc_status fail_unmatched(ml_pass *pass) {
    ml_draft *draft = pass->draft;
    ml_captures stars;
    for (size_t i = 0; i < ML_MOST_CAPTURES; i++) stars.of[i] = (ml_span){"*", 1};
    const char *text = ml_template_fill(pass->step->from, &stars, &draft->scratch).start;
    if (!text) return ml_fail_memory(draft->error);
    ml_pattern pattern = {.text = text, .length = strlen(text)};
    ml_names names = ml_listing_names(&draft->listing);
    ml_error_set(draft->error, MAPLOC_ERROR_NOT_FOUND,
                 "the template matches no tensor's whole name");
    ml_append_nearest(&pattern, &names, draft->error);
    ml_error_append(draft->error, ". Correct the step, or mark it optional");
    return MAPLOC_ERROR_NOT_FOUND;
}

static maploc_status visit_all(ml_pass *pass) {
    const ml_listing *listing = &pass->draft->listing;
    const ml_layout_step *step = pass->step;
    for (pass->position = 0; pass->position < listing->count; pass->position++) {
        ml_listed tensor = ml_listing_at(listing, pass->position);
        if (!ml_template_match(step->from, tensor.name, tensor.length, &pass->captures)) continue;
        pass->matches++;
        ML_TRY(kinds[step->kind].take(pass, &tensor));
    }
    for (size_t i = 0; kinds[step->kind].require_used && i < listing->count; i++) {
        ml_listed tensor = ml_listing_at(listing, i);
        if (!pass->used.items[i]) ML_TRY(kinds[step->kind].require_used(pass, &tensor));
    }
    return pass->matches > 0 || step->optional ? MAPLOC_OK : fail_unmatched(pass);
}

/* The next listing: each tensor that was not used, and after it the results that were put there. */
static maploc_status merge(ml_pass *pass) {
    ml_draft *draft = pass->draft;
    size_t most = draft->listing.count + pass->results.count, count = 0;
    ml_listed *items = calloc(most, sizeof *items);
    size_t *origins = calloc(most, sizeof *origins);
    for (size_t i = 0, result = 0; items && origins && i < draft->listing.count; i++) {
        if (!pass->used.items[i]) {
            origins[count] = i;
            items[count++] = ml_listing_at(&draft->listing, i);
        }
        for (; result < pass->results.count && pass->positions.items[result] == i; result++) {
            origins[count] = i;
            items[count++] = pass->results.items[result];
        }
    }
    maploc_status status =
        items && origins ? ml_relist(draft, items, origins, count) : ml_fail_memory(draft->error);
    free(origins);
    /* The listing now points to `items`, also after a clash. */
    free(pass->listed);
    pass->listed = items;
    return status;
}

static maploc_status run_pass(ml_pass *pass) {
    ml_draft *draft = pass->draft;
    pass->matches = pass->results.count = pass->positions.count = 0;
    if (!ML_RESERVE(&pass->used, draft->listing.count + 1)) return ml_fail_memory(draft->error);
    assert(pass->used.items);
    memset(pass->used.items, 0, draft->listing.count * sizeof *pass->used.items);
    ML_TRY(visit_all(pass));
    if (pass->results.count > 0) return merge(pass);
    if (pass->step->kind != ML_STEP_DEQUANTIZE || pass->step->optional) return MAPLOC_OK;
    return ml_warn(draft, MAPLOC_FINDING_IDLE_RULE, NULL,
                   "the step dequantize \"%.200s\" changes nothing: no weight has a scale "
                   "\"%.200s\"; correct that template, or mark the step optional",
                   pass->step->from[0].text, pass->step->from[1].text);
}

static maploc_status run_all(ml_pass *pass) {
    ml_draft *draft = pass->draft;
    for (size_t i = 0; i < draft->policy->steps.count; i++) {
        pass->step = &draft->policy->steps.items[i];
        pass->derive.step = i;
        ML_TRY(ml_blame_step(draft, i, run_pass(pass)));
    }
    if (!pass->listed) return MAPLOC_OK;
    draft->listing.items = ml_arena_copy(ml_listing_arena(draft), pass->listed,
                                         draft->listing.count * sizeof(ml_listed));
    if (!draft->listing.items) return ml_fail_memory(draft->error);
    return ml_block_scales_require_all(draft, &pass->derive);
}

maploc_status ml_lay_out(ml_draft *draft) {
    ml_pass pass = {.draft = draft,
                    .derive = {.catalog = draft->plan->catalog,
                               .assembler.arena = ml_listing_arena(draft),
                               .scratch = &draft->scratch,
                               .error = draft->error}};
    maploc_status status = run_all(&pass);
    ml_assembler_free(&pass.derive.assembler);
    free(pass.used.items);
    free(pass.results.items);
    free(pass.positions.items);
    free(pass.listed);
    return status;
}
