/* The error for a pattern that takes nothing: what the user may have meant. */
#include "plan/policy/pattern.h"

#include "base/checked.h"

#include <string.h>

enum {
    SHOWN = 4,
    PATTERN_COMPARED = 80,
    NAME_COMPARED = 200,
    MOST_CLASSES_COMPARED = 20000,
    EDIT = 2,          /* the cost of a wrong, missing or extra character */
    SKIPPED_PREFIX = 1 /* the cost of leaving out leading parts, such as "module." */
};

typedef struct candidate {
    const char *text;
    size_t length;
    uint64_t distance;
} candidate;

typedef struct ranking {
    candidate best[SHOWN + 1];
    size_t count, classes_compared;
} ranking;

static void advance(uint64_t *cost, char wanted, const char *name, size_t length) {
    uint64_t diagonal = cost[0];
    if (wanted != '*') cost[0] += EDIT;
    for (size_t at = 1; at <= length; at++) {
        uint64_t above = cost[at];
        if (wanted == '*')
            cost[at] = ml_min(above, cost[at - 1]);
        else
            cost[at] = ml_min(diagonal + (name[at - 1] == wanted ? 0 : EDIT),
                              ml_min(above, cost[at - 1]) + EDIT);
        diagonal = above;
    }
}

/* The dotted prefix of the name with the least edit distance to the pattern. */
static candidate nearest_prefix(const ml_pattern *pattern, const char *name) {
    uint64_t cost[NAME_COMPARED + 1];
    size_t length = strnlen(name, NAME_COMPARED);
    cost[0] = 0;
    for (size_t at = 1; at <= length; at++)
        cost[at] = name[at - 1] == '.' ? SKIPPED_PREFIX : cost[at - 1] + EDIT;
    for (size_t i = 0; i < ml_min(pattern->length, PATTERN_COMPARED); i++)
        advance(cost, pattern->text[i], name, length);
    candidate found = {name, length, cost[length]};
    for (size_t at = length; at-- > 1;)
        if (name[at] == '.' && cost[at] < found.distance) found = (candidate){name, at, cost[at]};
    return found;
}

static void consider(ranking *ranks, const ml_pattern *pattern, const char *name) {
    candidate next = nearest_prefix(pattern, name);
    for (size_t i = 0; i < ranks->count; i++)
        if (ranks->best[i].length == next.length &&
            memcmp(ranks->best[i].text, next.text, next.length) == 0)
            return;
    size_t at = ranks->count;
    for (; at > 0 && ranks->best[at - 1].distance > next.distance; at--)
        ranks->best[at] = ranks->best[at - 1];
    ranks->best[at] = next;
    ranks->count = ml_min(ranks->count + 1, SHOWN);
}

static void consider_classes(ranking *ranks, const ml_pattern *pattern, const ml_layer *layer) {
    for (; layer && ranks->classes_compared++ < MOST_CLASSES_COMPARED; layer = layer->outer) {
        const char *dot = strrchr(layer->class_name, '.');
        consider(ranks, pattern, dot ? dot + 1 : layer->class_name);
    }
}

void ml_append_nearest(const ml_pattern *pattern, const ml_names *names, maploc_error *error) {
    ranking ranks = {.count = 0};
    const ml_layer *layer = NULL;
    for (size_t i = 0; i < names->count; i++) {
        ml_name name = ml_name_at(names, i);
        if (!pattern->of_class)
            consider(&ranks, pattern, name.text);
        else if (name.layer && name.layer != layer)
            consider_classes(&ranks, pattern, layer = name.layer);
    }
    if (pattern->of_class && !layer)
        ml_error_append(error, ": the file records no layer classes, as only whole pickled modules "
                               "and TorchScript archives do, so choose the tensors by name");
    else if (ranks.count > 0)
        ml_error_append(error, "; the nearest %s are", pattern->of_class ? "classes" : "names");
    for (size_t i = 0; i < ranks.count; i++)
        ml_error_append(error, "%s \"%.*s\"", i ? "," : "", (int)ranks.best[i].length,
                        ranks.best[i].text);
}

maploc_status ml_pattern_fail(const ml_pattern *pattern, const char *role, const ml_names *names,
                              maploc_error *error) {
    ml_error_set(error, MAPLOC_ERROR_NOT_FOUND, "%s \"%s%.200s\" matches no tensor", role,
                 pattern->of_class ? "class:" : "", pattern->text);
    ml_append_nearest(pattern, names, error);
    return MAPLOC_ERROR_NOT_FOUND;
}
