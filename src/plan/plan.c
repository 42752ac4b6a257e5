/* Runs the stages of draft.h. */
#include "plan/publish.h"

#include "base/checked.h"
#include "base/pages.h"

#include <stdlib.h>

/* A device that keeps refusing is offered half of the refused slab more than it granted, then
 * what it granted, then nothing. */
enum {
    HOPEFUL_RETRIES = 3,
    RETRIES = 5
};

static maploc_status new_plan(ml_catalog *catalog, ml_plan **plan, maploc_error *error) {
    *plan = calloc(1, sizeof **plan);
    if (!*plan) return ml_fail_memory(error);
    ml_retain(&catalog->shared);
    (*plan)->catalog = catalog;
    (*plan)->names = &catalog->names;
    return MAPLOC_OK;
}

void ml_plan_release(ml_plan *plan) {
    while (plan && ml_release(&plan->shared)) {
        ml_plan *earlier = plan->earlier;
        if (plan->arrays) ml_pages_free(plan->arrays, plan->array_bytes);
        ml_table_free(&plan->own_names);
        ml_arena_free(&plan->arena);
        ml_catalog_release(plan->catalog);
        free(plan);
        plan = earlier;
    }
}

static void add_item(ml_draft *draft, size_t position, const maploc_tensor *saved, size_t owner) {
    draft->tensors[position] = *saved;
    draft->items[position] = (ml_item){.entry = (const ml_entry *)saved, .owner = owner};
}

/* Page faults are most of the cost of a large plain plan, so its arrays share huge pages. Every
 * buffer has a tensor, so the buffers cannot outgrow theirs. */
static bool allocate_arrays(ml_draft *draft) {
    ml_plan *plan = draft->plan;
    size_t count = draft->count, storage_count = draft->catalog->storages.count;
    plan->array_bytes =
        count * (sizeof(maploc_tensor) + sizeof(ml_item) + sizeof(ml_buffer) + sizeof(ml_piece)) +
        (storage_count + 1) * sizeof(size_t);
    plan->arrays = ml_pages_allocate(plan->array_bytes);
    if (!plan->arrays) return false;
    draft->tensors = plan->arrays;
    draft->items = (ml_item *)(draft->tensors + count);
    draft->first_on = (size_t *)(draft->items + count);
    plan->work.buffers = (ml_buffer *)(draft->first_on + storage_count);
    plan->runs = (ml_piece *)(plan->work.buffers + count);
    return true;
}

static maploc_status add_items(ml_draft *draft) {
    const ml_entry *entries = draft->catalog->entries.items;
    ml_plan *plan = draft->plan;
    bool has_layers = false;
    draft->count = draft->named_count = draft->catalog->entries.count;
    for (size_t i = 0; i < draft->named_count; i++) {
        if (ml_is_per_channel(&entries[i].tensor)) draft->count += 2;
        has_layers |= entries[i].layer != NULL;
    }
    if (has_layers) plan->layers = ML_NEW(&plan->arena, const ml_layer *, draft->named_count);
    if (!allocate_arrays(draft) || (has_layers && !plan->layers))
        return ml_fail_memory(draft->error);
    for (size_t i = 0, next = draft->named_count; i < draft->named_count; i++) {
        add_item(draft, i, &entries[i].tensor, i);
        if (has_layers) plan->layers[i] = entries[i].layer;
        if (!ml_is_per_channel(&entries[i].tensor)) continue;
        add_item(draft, next++, entries[i].tensor.quantization->scales, i);
        add_item(draft, next++, entries[i].tensor.quantization->zero_points, i);
    }
    return MAPLOC_OK;
}

static void link_storages(ml_draft *draft) {
    size_t storage_count = draft->catalog->storages.count;
    for (size_t id = 0; id < storage_count; id++) draft->first_on[id] = ML_NOT_FOUND;
    for (size_t i = draft->count; i-- > 0;) {
        size_t *first = &draft->first_on[draft->tensors[i].storage];
        draft->items[i].next = *first;
        *first = i;
    }
}

static maploc_status run_stages(ml_draft *draft, const ml_map *map) {
    ml_rooms_begin(draft);
    ML_TRY(add_items(draft));
    link_storages(draft);
    ML_TRY(ml_rename(draft));
    ML_TRY(ml_keep_only(draft));
    ML_TRY(ml_cast(draft)); /* before the cuts, because a row pitch depends on the dtype */
    ML_TRY(ml_bind(draft));
    ML_TRY(ml_cut_tensors(draft));
    ML_TRY(ml_locate(draft, map));
    ML_TRY(ml_measure(draft));
    ML_TRY(ml_check_bindings(draft));
    ML_TRY(ml_fall_back(draft));
    if (map->form >= ML_MAP_AUTO) {
        ML_TRY(ml_spread(draft, map->form));
        ML_TRY(ml_fall_back(draft));
    }
    ML_TRY(ml_check_expansion(draft));
    ML_TRY(ml_check_budgets(draft));
    return ml_publish(draft);
}

static maploc_status finish(ml_draft *draft, maploc_status status, ml_plan **plan) {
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
    ml_draft draft = {.error = error, .catalog = catalog, .options = *options, .facts = facts};
    draft.policy = options->policy ? options->policy : &no_policy;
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

static uint64_t lower_budget(const ml_work *work, const ml_room *room, uint64_t granted) {
    if (room->refusals >= RETRIES) return 0;
    uint64_t before = 0, refused = 0;
    for (size_t i = 0; i < work->slab_count && before <= granted; i++) {
        if (!maploc_device_equal(work->slabs[i].device, room->device)) continue;
        refused = work->slabs[i].nbytes;
        before = ml_add_saturating(before, refused);
    }
    if (room->refusals < HOPEFUL_RETRIES) granted = ml_add_saturating(granted, refused / 2);
    return ml_min(granted, room->used - 1);
}

/* `*helps` is false where the fallback cannot take what the device has no room for. */
static maploc_status run_again(ml_draft *draft, maploc_device full, uint64_t granted, bool *helps) {
    ml_room *room = ml_room_of(draft, full);
    *helps = room && room->used > 0 && !maploc_device_equal(full, draft->fallback) &&
             (draft->fallback.type == MAPLOC_DEVICE_META || ml_room_of(draft, draft->fallback));
    if (!*helps) return MAPLOC_OK;
    room->budget = lower_budget(&draft->plan->earlier->work, room, granted);
    room->budget_name = "its budget since an allocation failed";
    room->refusals++;
    ML_TRY(ml_measure(draft));
    ML_TRY(ml_fall_back(draft));
    *helps = ml_check_budgets(draft) == MAPLOC_OK;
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
