/* Changing the listing, for the stages that do. */
#include "plan/draft.h"

#include <string.h>

static bool have_one_name(const ml_listed *a, const ml_listed *b) {
    return a->length == b->length && memcmp(a->name, b->name, a->length) == 0;
}

static maploc_status index_items(const ml_listing *before, ml_listing *after, const size_t *origins,
                                 maploc_error *error) {
    if (!ml_table_reserve(&after->own_names, after->count)) return ml_fail_memory(error);
    for (size_t i = 0; i < after->count; i++) {
        const ml_listed *listed = &after->items[i];
        size_t first = ml_table_add(&after->own_names, listed->name, listed->length, i);
        if (first == i) continue;
        ml_listed a = ml_listing_at(before, origins ? origins[first] : first);
        ml_listed b = ml_listing_at(before, origins ? origins[i] : i);
        if ((origins && origins[first] == origins[i]) || !have_one_name(&a, &b))
            return ml_fail(error, MAPLOC_ERROR_MISMATCH,
                           "renaming makes \"%.200s\" and \"%.200s\" clash: both would be "
                           "\"%.200s\"; rename one of them to something else",
                           a.name, b.name, listed->name);
    }
    return MAPLOC_OK;
}

maploc_status ml_relist(ml_draft *draft, ml_listed *items, const size_t *origins, size_t count) {
    ml_table_free(&draft->listing.own_names);
    ml_listing before = draft->listing;
    draft->listing.items = items;
    draft->listing.count = count;
    return index_items(&before, &draft->listing, origins, draft->error);
}

maploc_status ml_listing_note_gone(ml_draft *draft, const ml_entry *entry) {
    ml_listing *listing = &draft->listing;
    if (!listing->lost_a_tensor)
        listing->lost_a_tensor =
            ML_NEW(ml_listing_arena(draft), bool, listing->catalog->storages.count);
    if (!listing->lost_a_tensor) return ml_fail_memory(draft->error);
    if (!entry->own_storage) listing->lost_a_tensor[entry->tensor.storage] = true;
    return MAPLOC_OK;
}
