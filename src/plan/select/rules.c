/* Matches the rules of one kind with tensors: which rule wins each, and which rules are idle.
 *
 * A plan that takes a part of a checkpoint matches only that part. But a rule for a tensor that was
 * left out is no mistake, so the rules that won nothing there are then tried on the whole listing,
 * for no longer than it takes to see them win. */
#include "plan/draft.h"

#include <stdlib.h>

enum {
    MOST_IDLE_RULES = 10 /* of one kind that are warned of */
};

/* How far a chain of rules has come with any tensor so far. */
typedef enum standing {
    UNMATCHED,
    MATCHED,
    WON
} standing;

typedef struct matcher {
    ml_draft *draft;
    ml_rule_kind kind;
    const ml_rules *rules;
    ml_head_search search;
    unsigned char *standings; /* by position, for the first rule of each chain */
    ml_name *examples;        /* likewise: a name that it matched */
    size_t unwon;             /* chains that have not won yet */
} matcher;

static maploc_status begin(matcher *match, ml_draft *draft, ml_rule_kind kind) {
    const ml_rules *rules = &draft->policy->rules[kind];
    *match = (matcher){.draft = draft, .kind = kind, .rules = rules, .unwon = rules->chains.count};
    match->standings = ML_NEW(&draft->scratch, unsigned char, rules->list.count);
    match->examples = ML_NEW(&draft->scratch, ml_name, rules->list.count);
    return match->standings && match->examples &&
                   ml_head_search_begin(&match->search, &rules->heads, &draft->scratch)
               ? MAPLOC_OK
               : ml_fail_memory(draft->error);
}

static bool beats(const ml_rule *rule, const ml_rule *best) {
    if (best->pattern.of_class != rule->pattern.of_class) return best->pattern.of_class;
    if (best->pattern.weight != rule->pattern.weight)
        return best->pattern.weight < rule->pattern.weight;
    return best->last < rule->last;
}

static void raise_standing(matcher *match, const ml_rule *rule, standing reached) {
    unsigned char *known = &match->standings[rule->first];
    if (*known >= reached) return;
    *known = (unsigned char)reached;
    match->unwon -= reached == WON;
}

static const ml_rule *winner_of(matcher *match, const ml_name *name) {
    const ml_rule *rules = match->rules->list.items, *best = NULL;
    ml_head_search_run(&match->search, name->text, name->length);
    for (size_t i = 0; i < match->search.count; i++) {
        for (size_t at = match->search.found[i]; at != ML_NOT_FOUND; at = rules[at].same_head) {
            if (!ml_pattern_takes(&rules[at].pattern, name)) continue;
            if (match->standings[at] == UNMATCHED) match->examples[at] = *name;
            raise_standing(match, &rules[at], MATCHED);
            if (!best || beats(&rules[at], best)) best = &rules[at];
        }
    }
    if (best) raise_standing(match, best, WON);
    return best;
}

/* The listing's positions in the order of their names, so that each rule looks only at the names
 * that start with its head. NULL if some rule that has yet to win has no head: one pass over all
 * names is then needed anyway. */
static const size_t *sorted_for(const matcher *match, const ml_names *names) {
    for (size_t i = 0; i < match->rules->list.count; i++) {
        const ml_rule *rule = &match->rules->list.items[i];
        if (rule->pattern.head == 0 && match->standings[rule->first] != WON) return NULL;
    }
    return ml_names_sorted(names);
}

static void match_at(matcher *match, const ml_names *names, size_t position) {
    ml_name name = ml_name_at(names, position);
    winner_of(match, &name);
}

static void try_on_listing(matcher *match) {
    if (match->unwon == 0) return;
    ml_names names = ml_listing_names(&match->draft->listing);
    const size_t *sorted = sorted_for(match, &names), *at, *end;
    for (size_t i = 0; !sorted && i < names.count && match->unwon > 0; i++)
        match_at(match, &names, i);
    for (size_t i = 0; sorted && i < match->rules->list.count; i++) {
        const ml_rule *rule = &match->rules->list.items[i];
        if (rule->first != i || match->standings[i] == WON) continue;
        ml_names_starting(&names, sorted, rule->pattern.text, rule->pattern.head, &at, &end);
        for (; at < end && match->standings[i] != WON; at++) match_at(match, &names, *at);
    }
}

/* A device_map also lists modules without weights, so one key that matches is enough. */
static maploc_status require_matches(const matcher *match) {
    const ml_rule *first_key = NULL;
    bool any_key_matched = false;
    for (size_t i = 0; i < match->rules->list.count; i++) {
        const ml_rule *rule = &match->rules->list.items[i];
        bool matched = match->standings[rule->first] != UNMATCHED;
        if (rule->of_device_map) {
            if (!first_key) first_key = rule;
            any_key_matched |= matched;
        } else if (!rule->optional && !matched) {
            return ml_fail_unmatched(match->draft, match->kind, rule);
        }
    }
    return first_key && !any_key_matched ? ml_fail_unmatched(match->draft, match->kind, first_key)
                                         : MAPLOC_OK;
}

static bool does_the_same(const ml_rule *a, const ml_rule *b) {
    return maploc_device_equal(a->device, b->device) && a->dtype == b->dtype && a->dim == b->dim;
}

static maploc_status warn_of_idle_rules(matcher *match) {
    const ml_rule *rules = match->rules->list.items;
    const char *role = ml_rule_role(match->kind);
    for (size_t i = 0, told = 0; i < match->rules->list.count && told < MOST_IDLE_RULES; i++) {
        const ml_rule *rule = &rules[i], *last = &rules[rules[rule->first].last];
        const ml_name *example = &match->examples[rule->first];
        const char *kind = rule->pattern.of_class ? "class:" : "";
        standing reached = match->standings[rule->first];
        if (reached == MATCHED && rule == last) {
            const ml_pattern *winner = &winner_of(match, example)->pattern;
            ML_TRY(
                ml_warn(match->draft, MAPLOC_FINDING_IDLE_RULE, example->text,
                        "%s \"%s%.200s\" matches but never wins: \"%.200s\" goes by \"%s%.200s\". "
                        "Names beat classes, then the longer pattern wins, then the later; "
                        "remove one of the two, or narrow the other",
                        role, kind, rule->pattern.text, example->text,
                        winner->of_class ? "class:" : "", winner->text));
            told++;
        } else if (reached == WON && match->kind != ML_RULE_RANGE && !does_the_same(rule, last)) {
            ML_TRY(ml_warn(match->draft, MAPLOC_FINDING_IDLE_RULE, example->text,
                           "%s \"%s%.200s\" is given twice, and the first never wins; remove it",
                           role, kind, rule->pattern.text));
            told++;
        }
    }
    return MAPLOC_OK;
}

maploc_status ml_match_rules(ml_draft *draft, ml_rule_kind kind, const ml_rule ***winners) {
    *winners = NULL;
    if (draft->policy->rules[kind].list.count == 0) return MAPLOC_OK;
    matcher match;
    ML_TRY(begin(&match, draft, kind));
    *winners = ML_NEW(&draft->scratch, const ml_rule *, draft->named_count);
    if (!*winners) return ml_fail_memory(draft->error);
    for (size_t i = 0; i < draft->named_count; i++) {
        const maploc_tensor *tensor = &draft->tensors[i];
        ml_name name = {tensor->name, tensor->name_length, draft->items[i].entry->layer};
        (*winners)[i] = winner_of(&match, &name);
    }
    if (draft->partial) try_on_listing(&match);
    ML_TRY(require_matches(&match));
    /* All contiguous rules do the same, so it does not matter which wins. */
    return kind == ML_RULE_CONTIGUOUS ? MAPLOC_OK : warn_of_idle_rules(&match);
}

static bool find_by_rule(matcher *match, const ml_names *names, const size_t *sorted,
                         ml_positions *found) {
    for (size_t i = 0; i < match->rules->list.count; i++) {
        const ml_rule *rule = &match->rules->list.items[i];
        size_t before = found->count;
        if (rule->first == i && !ml_pattern_find(&rule->pattern, names, sorted, found))
            return false;
        if (found->count > before) raise_standing(match, rule, MATCHED);
    }
    ml_positions_sort(found);
    return true;
}

static bool find_by_name(matcher *match, const ml_names *names, ml_positions *found) {
    for (size_t i = 0; i < names->count; i++) {
        ml_name name = ml_name_at(names, i);
        if (winner_of(match, &name) && !ML_PUSH(found, i)) return false;
    }
    return true;
}

maploc_status ml_find_matches(ml_draft *draft, ml_rule_kind kind, ml_positions *found) {
    matcher match;
    ML_TRY(begin(&match, draft, kind));
    ml_names names = ml_listing_names(&draft->listing);
    const size_t *sorted = sorted_for(&match, &names);
    if (!(sorted ? find_by_rule(&match, &names, sorted, found)
                 : find_by_name(&match, &names, found)))
        return ml_fail_memory(draft->error);
    return require_matches(&match);
}

const ml_rule *ml_last_of_chain(const ml_draft *draft, ml_rule_kind kind, const ml_rule *first) {
    return &draft->policy->rules[kind].list.items[first->last];
}

maploc_status ml_fail_unmatched(ml_draft *draft, ml_rule_kind kind, const ml_rule *rule) {
    const char *role =
        rule->of_device_map ? "no key of the device_map fits this checkpoint:" : ml_rule_role(kind);
    ml_names names = ml_listing_names(&draft->listing);
    maploc_status status = ml_pattern_fail(&rule->pattern, role, &names, draft->error);
    if (!rule->of_device_map)
        ml_error_append(draft->error, ". Correct the rule, or mark it optional");
    return status;
}
