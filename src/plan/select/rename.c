/* The stage that replaces the starts of names. The rules apply one after the other, but the work
 * goes name by name: the earliest rule that fits, then the earliest after that one which fits the
 * result, and so on. */
#include "plan/draft.h"

#include <string.h>

typedef struct renamer {
    ml_draft *draft;
    const ml_rules *rules;
    size_t rule_count; /* that apply */
    bool *matched;
    ml_head_search as_saved, as_renamed; /* apart, so that each sees names that start alike */
} renamer;

/* The earliest rule from `first` on whose text starts the name, or ML_NOT_FOUND. */
static size_t next_rule(const renamer *rename, ml_head_search *search, const ml_listed *listed,
                        size_t first) {
    size_t earliest = ML_NOT_FOUND;
    ml_head_search_run(search, listed->name, listed->length);
    for (size_t i = 0; i < search->count; i++) {
        size_t rule = search->found[i];
        while (rule < first) rule = rename->rules->list.items[rule].next;
        if (rule < earliest && rule < rename->rule_count) earliest = rule;
    }
    return earliest;
}

static bool apply(const ml_rule *rule, ml_listed *listed, ml_arena *arena) {
    size_t to_length = strlen(rule->to);
    listed->name += rule->pattern.length;
    listed->length -= rule->pattern.length;
    if (to_length == 0) return true;
    char *name = ML_NEW(arena, char, to_length + listed->length + 1);
    if (!name) return false;
    memcpy(mempcpy(name, rule->to, to_length), listed->name, listed->length);
    listed->name = name;
    listed->length += to_length;
    return true;
}

/* Gives the listing the catalog's names after the first `rule_count` rules. */
static maploc_status rename_all(renamer *rename, ml_listed *items, bool *renamed) {
    ml_draft *draft = rename->draft;
    draft->listing.items = NULL;
    for (size_t i = 0; i < draft->listing.count; i++) {
        items[i] = ml_listing_at(&draft->listing, i);
        for (size_t rule = next_rule(rename, &rename->as_saved, &items[i], 0); rule != ML_NOT_FOUND;
             rule = next_rule(rename, &rename->as_renamed, &items[i], rule + 1)) {
            *renamed = rename->matched[rule] = true;
            if (!apply(&rename->rules->list.items[rule], &items[i], ml_listing_arena(draft)))
                return ml_fail_memory(draft->error);
        }
    }
    if (*renamed) draft->listing.items = items;
    return MAPLOC_OK;
}

static bool had_one_name(const ml_listed *a, const ml_listed *b) {
    const maploc_tensor *first = &a->entry->tensor, *second = &b->entry->tensor;
    return first->name_length == second->name_length &&
           memcmp(first->name, second->name, first->name_length) == 0;
}

static maploc_status index_new_names(ml_draft *draft) {
    ml_listing *listing = &draft->listing;
    if (!ml_table_reserve(&listing->own_names, listing->count)) return ml_fail_memory(draft->error);
    for (size_t i = 0; i < listing->count; i++) {
        const ml_listed *listed = &listing->items[i];
        size_t first = ml_table_add(&listing->own_names, listed->name, listed->length, i);
        if (first != i && !had_one_name(&listing->items[first], listed))
            return ml_fail(draft->error, MAPLOC_ERROR_MISMATCH,
                           "renaming makes \"%.200s\" and \"%.200s\" clash: both would be "
                           "\"%.200s\"; rename one of them to something else",
                           listing->items[first].entry->tensor.name, listed->entry->tensor.name,
                           listed->name);
    }
    return MAPLOC_OK;
}

maploc_status ml_rename(ml_draft *draft) {
    const ml_rules *rules = &draft->policy->rules[ML_RULE_RENAME];
    if (rules->list.count == 0) return MAPLOC_OK;
    renamer rename = {.draft = draft, .rules = rules, .rule_count = rules->list.count};
    ml_listed *items = ML_NEW(ml_listing_arena(draft), ml_listed, draft->listing.count);
    rename.matched = ML_NEW(&draft->scratch, bool, rules->list.count);
    if (!items || !rename.matched ||
        !ml_head_search_begin(&rename.as_saved, &rules->heads, &draft->scratch) ||
        !ml_head_search_begin(&rename.as_renamed, &rules->heads, &draft->scratch))
        return ml_fail_memory(draft->error);
    bool renamed = false;
    ML_TRY(rename_all(&rename, items, &renamed));
    for (size_t i = 0; i < rules->list.count; i++) {
        if (rename.matched[i] || rules->list.items[i].optional) continue;
        rename.rule_count = i; /* the error shows the names that this rule was given */
        ML_TRY(rename_all(&rename, items, &renamed));
        return ml_fail_unmatched(draft, ML_RULE_RENAME, &rules->list.items[i]);
    }
    return renamed ? index_new_names(draft) : MAPLOC_OK;
}
