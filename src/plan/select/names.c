/* The stages that decide which names there are: rename and only. */
#include "plan/draft.h"

#include <string.h>

static maploc_status apply_rename(ml_draft *draft, const ml_rule *rule, bool *renamed) {
    size_t from_length = rule->pattern.length, to_length = strlen(rule->to);
    bool matched = false;
    for (size_t i = 0; i < draft->named_count; i++) {
        maploc_tensor *tensor = &draft->tensors[i];
        if (tensor->name_length < from_length ||
            memcmp(tensor->name, rule->pattern.text, from_length) != 0)
            continue;
        matched = true;
        tensor->name += from_length;
        tensor->name_length -= from_length;
        if (to_length == 0) continue;
        char *name = ML_NEW(&draft->plan->arena, char, to_length + tensor->name_length + 1);
        if (!name) return ml_fail_memory(draft->error);
        memcpy(mempcpy(name, rule->to, to_length), tensor->name, tensor->name_length);
        tensor->name = name;
        tensor->name_length += to_length;
    }
    *renamed |= matched;
    return matched || rule->optional ? MAPLOC_OK : ml_fail_unmatched(draft, ML_RULE_RENAME, rule);
}

static bool had_one_name(const ml_item *a, const ml_item *b) {
    const maploc_tensor *first = &a->entry->tensor, *second = &b->entry->tensor;
    return first->name_length == second->name_length &&
           memcmp(first->name, second->name, first->name_length) == 0;
}

static maploc_status index_new_names(ml_draft *draft) {
    ml_table *names = &draft->plan->own_names;
    if (!ml_table_reserve(names, draft->named_count)) return ml_fail_memory(draft->error);
    draft->plan->names = names;
    for (size_t i = 0; i < draft->named_count; i++) {
        const maploc_tensor *tensor = &draft->tensors[i];
        size_t first = ml_table_add(names, tensor->name, tensor->name_length, i);
        if (first != i && !had_one_name(&draft->items[first], &draft->items[i]))
            return ml_fail(draft->error, MAPLOC_ERROR_MISMATCH,
                           "renaming makes \"%.200s\" and \"%.200s\" clash: both would be "
                           "\"%.200s\"; rename one of them to something else",
                           draft->tensors[first].saved_name, tensor->saved_name, tensor->name);
    }
    return MAPLOC_OK;
}

maploc_status ml_rename(ml_draft *draft) {
    const ml_rules *rules = &draft->policy->rules[ML_RULE_RENAME];
    bool renamed = false;
    for (size_t i = 0; i < rules->list.count; i++)
        ML_TRY(apply_rename(draft, &rules->list.items[i], &renamed));
    return renamed ? index_new_names(draft) : MAPLOC_OK;
}

maploc_status ml_keep_only(ml_draft *draft) {
    const ml_rule **winners;
    ML_TRY(ml_match_rules(draft, ML_RULE_ONLY, &winners));
    draft->partial = winners != NULL;
    for (size_t i = 0; winners && i < draft->count; i++)
        draft->items[i].dropped = !winners[draft->items[i].owner];
    return MAPLOC_OK;
}
