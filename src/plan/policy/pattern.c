#include "plan/policy/pattern.h"

#include "base/checked.h"

#include <stdlib.h>
#include <string.h>

static bool skip_prefix(const char **text, const char *prefix) {
    size_t length = strlen(prefix);
    if (strncmp(*text, prefix, length) != 0) return false;
    *text += length;
    return true;
}

ml_pattern ml_pattern_read(const char *text) {
    ml_pattern pattern = {.text = text};
    pattern.of_class = skip_prefix(&pattern.text, "class:");
    for (; pattern.text[pattern.length]; pattern.length++)
        pattern.weight += pattern.text[pattern.length] != '*';
    pattern.head = pattern.of_class ? 0 : strcspn(pattern.text, "*");
    return pattern;
}

/* Whether a match may end here: at the end of the text or, for a prefix, beside a dot. */
static bool may_end(const char *at, const char *end, bool prefix, bool after_dot) {
    return at == end || (prefix && (after_dot || *at == '.'));
}

/* The text between two stars is taken where it first occurs, so there is no backtracking. */
static bool glob(const char *pattern, const char *text, size_t text_length, bool prefix) {
    const char *end = text + text_length;
    size_t length = strcspn(pattern, "*");
    if (length > text_length || memcmp(text, pattern, length) != 0) return false;
    text += length;
    if (!pattern[length])
        return may_end(text, end, prefix, length == 0 || pattern[length - 1] == '.');
    for (;;) {
        pattern += length + 1;
        length = strcspn(pattern, "*");
        if (!pattern[length]) break;
        text = memmem(text, (size_t)(end - text), pattern, length);
        if (!text) return false;
        text += length;
    }
    if (length == 0) return true;
    for (; (text = memmem(text, (size_t)(end - text), pattern, length)) != NULL; text++)
        if (may_end(text + length, end, prefix, pattern[length - 1] == '.')) return true;
    return false;
}

/* People write nn.Linear for the class that pickles as torch.nn.modules.linear.Linear. */
static bool takes_class(const char *pattern, const char *name) {
    if (glob(pattern, name, strlen(name), false)) return true;
    const char *dot = strrchr(name, '.');
    if (!dot) return false;
    if (skip_prefix(&name, "torch.nn.") && !skip_prefix(&pattern, "torch.nn."))
        skip_prefix(&pattern, "nn.");
    return glob(pattern, dot + 1, strlen(dot + 1), false);
}

bool ml_pattern_takes(const ml_pattern *pattern, const ml_name *name) {
    if (!pattern->of_class) return glob(pattern->text, name->text, name->length, true);
    for (const ml_layer *layer = name->layer; layer; layer = layer->outer)
        if (takes_class(pattern->text, layer->class_name)) return true;
    return false;
}

bool ml_pattern_find(const ml_pattern *pattern, const ml_names *names, const size_t *sorted,
                     ml_positions *found) {
    const size_t *first = NULL, *end = NULL;
    if (sorted) ml_names_starting(names, sorted, pattern->text, pattern->head, &first, &end);
    for (size_t i = 0, count = sorted ? (size_t)(end - first) : names->count; i < count; i++) {
        size_t position = sorted ? first[i] : i;
        ml_name name = ml_name_at(names, position);
        if (ml_pattern_takes(pattern, &name) && !ML_PUSH(found, position)) return false;
    }
    return true;
}

static int compare_positions(const void *left, const void *right) {
    return ml_order(*(const size_t *)left, *(const size_t *)right);
}

void ml_positions_sort(ml_positions *positions) {
    size_t *items = positions->items, kept = 1;
    while (kept < positions->count && items[kept - 1] < items[kept]) kept++;
    if (kept >= positions->count) return;
    qsort(items, positions->count, sizeof *items, compare_positions);
    kept = 1;
    for (size_t i = 1; i < positions->count; i++)
        if (items[i] != items[kept - 1]) items[kept++] = items[i];
    positions->count = kept;
}
