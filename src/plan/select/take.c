/* The stage that decides which tensors of the listing a plan takes, and makes the draft's arrays
 * for just those. From here on nothing costs more for the tensors that were left out. */
#include "plan/draft.h"

#include "base/checked.h"
#include "base/pages.h"
#include "plan/layout/derive.h"

#include <stdlib.h>

/* Page faults are most of the cost of a large plain plan, so its arrays share huge pages. Every
 * buffer and every storage has a tensor, so they cannot outnumber those. */
static bool allocate_arrays(ml_draft *draft) {
    ml_plan *plan = draft->plan;
    size_t count = draft->count;
    plan->array_bytes = 1 + count * (sizeof(maploc_tensor) + sizeof(ml_item) + sizeof(size_t) +
                                     sizeof(ml_buffer) + sizeof(ml_piece));
    plan->arrays = ml_pages_allocate(plan->array_bytes);
    if (!plan->arrays) return false;
    draft->tensors = plan->arrays;
    draft->items = (ml_item *)(draft->tensors + count);
    draft->first_items = (size_t *)(draft->items + count);
    plan->work.buffers = (ml_buffer *)(draft->first_items + count);
    plan->runs = (ml_piece *)(plan->work.buffers + count);
    return true;
}

static void add_item(ml_draft *draft, size_t position, const ml_entry *entry, size_t owner) {
    draft->tensors[position] = entry->tensor;
    draft->tensors[position].sources = &entry->tensor.saved_name;
    draft->tensors[position].source_count = 1;
    draft->items[position] = (ml_item){.entry = entry, .owner = owner};
}

static ml_listed taken_at(const ml_draft *draft, const ml_positions *taken, size_t position) {
    return ml_listing_at(&draft->listing, draft->partial ? taken->items[position] : position);
}

static bool add_items(ml_draft *draft, const ml_positions *taken) {
    ml_plan *plan = draft->plan;
    bool has_layers = false;
    draft->count = draft->named_count = draft->partial ? taken->count : draft->listing.count;
    for (size_t i = 0; i < draft->named_count; i++) {
        const ml_entry *entry = taken_at(draft, taken, i).entry;
        draft->count += entry->dependent_count;
        has_layers |= entry->layer != NULL;
    }
    if (has_layers) plan->layers = ML_NEW(&plan->arena, const ml_layer *, draft->named_count);
    if (!allocate_arrays(draft) || (has_layers && !plan->layers)) return false;
    bool copies = draft->listing.items && ml_listing_arena(draft) != &plan->arena;
    for (size_t i = 0, next = draft->named_count; i < draft->named_count; i++) {
        ml_listed listed = taken_at(draft, taken, i);
        if (copies) listed.name = ml_arena_text(&plan->arena, listed.name, listed.length);
        if (copies && listed.entry->derived)
            listed.entry = ml_derived_copy(listed.entry, &plan->arena);
        if (!listed.name || !listed.entry) return false;
        add_item(draft, i, listed.entry, i);
        draft->tensors[i].name = listed.name;
        draft->tensors[i].name_length = listed.length;
        if (has_layers) plan->layers[i] = listed.entry->layer;
        draft->items[i].first_dependent = next;
        for (size_t j = 0; j < listed.entry->dependent_count; j++)
            add_item(draft, next++, &listed.entry->dependents[j].entry, i);
    }
    return true;
}

typedef struct storage_key {
    size_t storage, item;
} storage_key;

static int compare_keys(const void *left, const void *right) {
    const storage_key *a = left, *b = right;
    return a->storage != b->storage ? ml_order(a->storage, b->storage) : ml_order(a->item, b->item);
}

/* Chains the items of each storage, and lists the storages in the order of the file. */
static bool link_storages(ml_draft *draft) {
    bool in_order = true;
    for (size_t i = 1; i < draft->count && in_order; i++)
        in_order = draft->tensors[i - 1].storage <= draft->tensors[i].storage;
    storage_key *keys = NULL;
    if (!in_order) {
        keys = ML_NEW(&draft->scratch, storage_key, draft->count);
        if (!keys) return false;
        for (size_t i = 0; i < draft->count; i++)
            keys[i] = (storage_key){draft->tensors[i].storage, i};
        qsort(keys, draft->count, sizeof *keys, compare_keys);
    }
    for (size_t at = 0, before = 0; at < draft->count; at++) {
        size_t item = keys ? keys[at].item : at;
        draft->items[item].next = ML_NOT_FOUND;
        if (at > 0 && draft->tensors[before].storage == draft->tensors[item].storage)
            draft->items[before].next = item;
        else
            draft->first_items[draft->storage_count++] = item;
        before = item;
    }
    return true;
}

/* A plan of all tensors uses the listing's table. */
static bool index_names(ml_draft *draft) {
    ml_plan *plan = draft->plan;
    bool as_saved = !draft->partial && !draft->listing.items;
    draft->taken_names = as_saved ? &plan->catalog->names : &plan->taken_names;
    if (draft->partial)
        return ml_index_names(&plan->taken_names, draft->tensors, draft->named_count);
    plan->taken_names = draft->listing.own_names;
    draft->owns_listing_names = false;
    return true;
}

/* Both lists rise. Without an only rule, all are taken to begin with. */
static maploc_status choose(ml_draft *draft, ml_positions *taken, ml_positions *excluded) {
    const ml_rules *rules = draft->policy->rules;
    bool takes_all = rules[ML_RULE_ONLY].list.count == 0;
    if (!takes_all) ML_TRY(ml_find_matches(draft, ML_RULE_ONLY, taken));
    if (rules[ML_RULE_EXCLUDE].list.count == 0) return MAPLOC_OK;
    ML_TRY(ml_find_matches(draft, ML_RULE_EXCLUDE, excluded));
    size_t count = takes_all ? draft->listing.count : taken->count;
    taken->count = 0;
    if (!ML_RESERVE(taken, count)) return ml_fail_memory(draft->error);
    for (size_t i = 0, next = 0; i < count; i++) {
        size_t position = takes_all ? i : taken->items[i];
        while (next < excluded->count && excluded->items[next] < position) next++;
        if (next == excluded->count || excluded->items[next] != position)
            taken->items[taken->count++] = position;
    }
    return MAPLOC_OK;
}

maploc_status ml_take(ml_draft *draft) {
    ml_positions taken = {0}, excluded = {0};
    maploc_status status = choose(draft, &taken, &excluded);
    if (status == MAPLOC_OK &&
        !(add_items(draft, &taken) && link_storages(draft) && index_names(draft)))
        status = ml_fail_memory(draft->error);
    free(taken.items);
    free(excluded.items);
    return status;
}
