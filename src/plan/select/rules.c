/* Finds the rule that wins each tensor. Plain prefixes are looked up, so a device_map may have any
 * number of keys; only patterns with a star or a class are tried one by one. */
#include "plan/draft.h"

#include "base/checked.h"

#include <string.h>

typedef struct matcher {
    const ml_rules *rules;
    bool *matched; /* by position, for the first rule of each chain */
    const ml_rule **tried;
    size_t tried_count;
    size_t longest_plain;
} matcher;

static bool is_plain(const ml_pattern *pattern) {
    return !pattern->of_class && pattern->length > 0 && pattern->weight == pattern->length &&
           pattern->text[pattern->length - 1] != '.';
}

static const ml_rule *better(matcher *match, const ml_rule *best, const ml_rule *rule) {
    match->matched[rule->first] = true;
    if (!best) return rule;
    if (best->pattern.of_class != rule->pattern.of_class)
        return best->pattern.of_class ? rule : best;
    if (best->pattern.weight != rule->pattern.weight)
        return best->pattern.weight < rule->pattern.weight ? rule : best;
    return best->last < rule->last ? rule : best;
}

static const ml_rule *winner_of(matcher *match, const maploc_tensor *tensor,
                                const ml_layer *layer) {
    const ml_rule *best = NULL;
    size_t reach = ml_min(tensor->name_length, match->longest_plain);
    for (size_t end = 1; end <= reach; end++) {
        if (end < tensor->name_length && tensor->name[end] != '.') continue;
        size_t found = ml_table_find(&match->rules->chains, tensor->name, end);
        if (found != ML_NOT_FOUND && is_plain(&match->rules->list.items[found].pattern))
            best = better(match, best, &match->rules->list.items[found]);
    }
    for (size_t i = 0; i < match->tried_count; i++)
        if (ml_pattern_takes(&match->tried[i]->pattern, tensor, layer))
            best = better(match, best, match->tried[i]);
    return best;
}

/* A device_map also lists modules without weights, so one key that matches is enough. */
static maploc_status check_matched(ml_draft *draft, ml_rule_kind kind, const matcher *match) {
    const ml_rule *first_key = NULL;
    bool any_key_matched = false;
    for (size_t i = 0; i < match->rules->list.count; i++) {
        const ml_rule *rule = &match->rules->list.items[i];
        if (rule->of_device_map) {
            if (!first_key) first_key = rule;
            any_key_matched |= match->matched[rule->first];
        } else if (!rule->optional && !match->matched[rule->first]) {
            return ml_fail_unmatched(draft, kind, rule);
        }
    }
    return first_key && !any_key_matched ? ml_fail_unmatched(draft, kind, first_key) : MAPLOC_OK;
}

maploc_status ml_match_rules(ml_draft *draft, ml_rule_kind kind, const ml_rule ***winners) {
    matcher match = {.rules = &draft->policy->rules[kind]};
    size_t rule_count = match.rules->list.count;
    *winners = NULL;
    if (rule_count == 0) return MAPLOC_OK;
    match.matched = ML_NEW(&draft->scratch, bool, rule_count);
    match.tried = ML_NEW(&draft->scratch, const ml_rule *, rule_count);
    *winners = ML_NEW(&draft->scratch, const ml_rule *, draft->named_count);
    if (!match.matched || !match.tried || !*winners) return ml_fail_memory(draft->error);

    for (size_t i = 0; i < rule_count; i++) {
        const ml_rule *rule = &match.rules->list.items[i];
        if (is_plain(&rule->pattern))
            match.longest_plain = ml_max(match.longest_plain, rule->pattern.length);
        else if (rule->first == i)
            match.tried[match.tried_count++] = rule;
    }
    for (size_t i = 0; i < draft->named_count; i++)
        (*winners)[i] = winner_of(&match, &draft->tensors[i], draft->items[i].entry->layer);
    return check_matched(draft, kind, &match);
}

const ml_rule *ml_last_of_chain(const ml_draft *draft, ml_rule_kind kind, const ml_rule *first) {
    return &draft->policy->rules[kind].list.items[first->last];
}

maploc_status ml_fail_unmatched(ml_draft *draft, ml_rule_kind kind, const ml_rule *rule) {
    static const char *const roles[ML_RULE_KINDS] = {
        [ML_RULE_RENAME] = "the prefix to rename",    [ML_RULE_ONLY] = "the only rule",
        [ML_RULE_RANGE] = "the range rule",           [ML_RULE_SLICE] = "the slice rule",
        [ML_RULE_CONTIGUOUS] = "the contiguous rule", [ML_RULE_CAST] = "the cast rule",
        [ML_RULE_PLACE] = "the place rule",           [ML_RULE_BIND] = "the binding"};
    const char *role =
        rule->of_device_map ? "no key of the device_map fits this checkpoint:" : roles[kind];
    maploc_status status = ml_pattern_fail(&rule->pattern, role, draft->tensors,
                                           draft->plan->layers, draft->named_count, draft->error);
    if (!rule->of_device_map)
        ml_error_append(draft->error, ". Correct the rule, or mark it optional");
    return status;
}
