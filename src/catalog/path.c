/* Follows a path, such as "optimizer.state.0.exp_avg", to a value. Keys may hold dots themselves,
 * so this is a search: in {"a": {"c": 1}, "a.b": 2}, the path "a.b" tries "a" first, and comes
 * back. */
#include "base/checked.h"
#include "catalog/lookup.h"

#include <stdlib.h>
#include <string.h>

/* A value on the way down, and the rest of the path below it. */
typedef struct attempt {
    const maploc_value *value;
    const char *path;
    size_t next; /* the first turn that is left. Each child has two: its value, then its key */
} attempt;

/* A file can make ever more paths spell the same start, so the search gives up at some point. */
enum {
    MOST_DEAD_ENDS = 256
};

/* The position that the path starts with, as "%zu" spells it, if `suffix` and the end of a step
 * follow it. Else ML_NOT_FOUND. */
static size_t position_in(const char *path, const char *suffix) {
    size_t position = 0, digits = 0;
    for (; digits < 11 && path[digits] >= '0' && path[digits] <= '9'; digits++)
        position = position * 10 + (size_t)(path[digits] - '0');
    if (digits == 0 || (digits > 1 && path[0] == '0')) return ML_NOT_FOUND;
    size_t length = strlen(suffix);
    if (strncmp(path + digits, suffix, length) != 0) return ML_NOT_FOUND;
    char after = path[digits + length];
    return after == '.' || after == '\0' ? position : ML_NOT_FOUND;
}

/* Takes the next turn whose step starts the attempt's path, which is `length` long. */
static const maploc_value *next_match(attempt *from, size_t length, size_t *step_length) {
    const maploc_value *parent = from->value;
    size_t item = position_in(from->path, "");
    bool has_item = item < ml_value_count(parent) && !ml_value_key(parent, item);
    if (has_item && 2 * item >= from->next) {
        from->next = 2 * item + 1;
        *step_length = strcspn(from->path, ".");
        return ml_value_at(parent, item);
    }
    size_t child = ml_lookup_child(parent, from->path, length, (from->next + 1) / 2);
    size_t key = from->path[0] == '#' ? position_in(from->path + 1, ":key") : ML_NOT_FOUND;
    if (key < ml_min(child, (size_t)parent->count + parent->hidden) && 2 * key + 1 >= from->next &&
        parent->children[key].key) {
        from->next = 2 * key + 2;
        *step_length = strcspn(from->path, ".");
        return parent->children[key].key;
    }
    if (child == ML_NOT_FOUND) return NULL;
    ml_step step;
    ml_value_step(parent, child, &step);
    from->next = 2 * child + 1;
    *step_length = step.length;
    return parent->children[child].value;
}

static const maploc_value *search(attempt *stack, const char *end) {
    for (size_t depth = 1, dead_ends = 0, taken; depth > 0 && dead_ends < MOST_DEAD_ENDS;) {
        attempt *from = &stack[depth - 1];
        const maploc_value *child = next_match(from, (size_t)(end - from->path), &taken);
        if (child && from->path + taken == end) return child;
        if (child) {
            stack[depth++] = (attempt){child, from->path + taken + 1, 0};
        } else {
            depth--;
            dead_ends++;
        }
    }
    return NULL;
}

const maploc_value *ml_value_find(const maploc_value *root, const char *path) {
    if (!root || !path) return NULL;
    if (!*path) return root;
    size_t length = 0, steps = 1;
    while (path[length]) steps += path[length++] == '.';
    attempt few[32], *stack = steps <= ML_COUNT_OF(few) ? few : malloc(steps * sizeof *stack);
    if (!stack) return NULL;
    stack[0] = (attempt){root, path, 0};
    const maploc_value *found = search(stack, path + length);
    if (stack != few) free(stack);
    return found;
}
