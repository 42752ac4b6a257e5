/* The stages that replace the starts of names: root and rename. Renames apply one after the other,
 * but the work goes name by name: the earliest rule that fits, then the earliest after that one
 * which fits the result, and so on. */
#include "plan/draft.h"

#include "base/checked.h"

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

/* Gives `items` the listing's names after the first `rule_count` rules. */
static maploc_status rename_all(renamer *rename, ml_listed *items, bool *renamed) {
    ml_draft *draft = rename->draft;
    for (size_t i = 0; i < draft->listing.count; i++) {
        items[i] = ml_listing_at(&draft->listing, i);
        for (size_t rule = next_rule(rename, &rename->as_saved, &items[i], 0); rule != ML_NOT_FOUND;
             rule = next_rule(rename, &rename->as_renamed, &items[i], rule + 1)) {
            *renamed = rename->matched[rule] = true;
            if (!apply(&rename->rules->list.items[rule], &items[i], ml_listing_arena(draft)))
                return ml_fail_memory(draft->error);
        }
    }
    return MAPLOC_OK;
}

maploc_status ml_take_root(ml_draft *draft) {
    const char *root = draft->policy->root;
    if (!root) return MAPLOC_OK;
    size_t length = strlen(root), count = 0;
    ml_listed *items = ML_NEW(ml_listing_arena(draft), ml_listed, draft->listing.count);
    size_t *origins = ML_NEW(&draft->scratch, size_t, draft->listing.count);
    if (!items || !origins) return ml_fail_memory(draft->error);
    for (size_t i = 0; i < draft->listing.count; i++) {
        ml_listed listed = ml_listing_at(&draft->listing, i);
        if (listed.length < length || memcmp(listed.name, root, length) != 0) {
            ML_TRY(ml_listing_note_gone(draft, listed.entry));
            continue;
        }
        origins[count] = i;
        items[count++] = (ml_listed){listed.name + length, listed.length - length, listed.entry};
    }
    if (count > 0) return ml_relist(draft, items, origins, count);
    ml_names names = ml_listing_names(&draft->listing);
    ml_error_set(draft->error, MAPLOC_ERROR_NOT_FOUND, "no tensor lies below the root \"%.*s\"",
                 (int)ml_min(length - 1, 200), root);
    ml_append_nearest(&(ml_pattern){.text = root, .length = length - 1}, &names, draft->error);
    return MAPLOC_ERROR_NOT_FOUND;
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
        draft->listing.items = items;
        return ml_fail_unmatched(draft, ML_RULE_RENAME, &rules->list.items[i]);
    }
    return renamed ? ml_relist(draft, items, NULL, draft->listing.count) : MAPLOC_OK;
}
