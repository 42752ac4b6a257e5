#include "plan/select/companion.h"

#include "base/checked.h"

#include <string.h>

enum {
    LONGEST_NAME = 1024 /* a longer one has no companion */
};

/* How the two names end, where they start alike. */
static const struct pair {
    const char *weight, *companion;
    bool scales;
} pairs[] = {
    {"", "_scale_inv", true},
    {"", "_scale", true},
    {"", "_scales", true},
    {"", "_scale_2", true},
    {"", ".absmax", true},
    {"", ".scale", true},
    {"", "._scale", true},
    {"", "_zero_point", false},
    {"._data", "._scale", true},
    {"._data", "._shift", false},
    {".qdata", ".scale", true},
    {"_blocks", "_scales", true},
    {"weight", "scale", true},
    {"weight", "scales", true},
    {"weight", "scale_inv", true},
    {"weight", "scale_weight", true},
    {"weight", "w_scale", true},
    {"weight", "SCB", true},
    {"weight", "zero_point", false},
    {"weight", "biases", false},
    {"weight", "input_scale", false},
    {"weight", "scale_input", false},
    {"weight_v", "weight_g", false},
    {"qweight", "scales", true},
    {"qweight", "qzeros", false},
    {"qweight", "g_idx", false},
    {"weight_packed", "weight_scale", true},
    {"weight_packed", "weight_zero_point", false},
    {"weight_packed", "weight_shape", false},
    {"weight_packed", "weight_g_idx", false},
};

/* If the name ends in `end`, looks it up with `other_end` in place of that. An `end` that starts
 * with a letter must follow a dot or be the whole name, so that "weight" does not match
 * "qweight". */
static size_t find_twin(const ml_table *names, const char *name, size_t length, const char *end,
                        const char *other_end) {
    size_t end_length = strlen(end), other_length = strlen(other_end), kept = length - end_length;
    char twin[LONGEST_NAME];
    if (end_length > length || kept + other_length >= sizeof twin ||
        memcmp(name + kept, end, end_length) != 0)
        return ML_NOT_FOUND;
    if (!strchr("._", *end) && kept > 0 && name[kept - 1] != '.') return ML_NOT_FOUND;
    memcpy(mempcpy(twin, name, kept), other_end, other_length + 1);
    return ml_table_find(names, twin, kept + other_length);
}

/* Whatever continues the name of a "weight", as "weight.quant_state.nf4" does, is a part of it. */
static size_t find_continued(const ml_table *names, const char *name, size_t length) {
    static const char word[] = "weight";
    const char *found = memmem(name, ml_min(length, LONGEST_NAME), word, sizeof word - 1);
    size_t end = found ? (size_t)(found - name) + sizeof word - 1 : length;
    bool continues = end < length && (name[end] == '.' || name[end] == '_');
    return continues ? ml_table_find(names, name, end) : ML_NOT_FOUND;
}

size_t ml_find_weight_of(const ml_table *names, const char *companion, size_t length) {
    size_t found = find_continued(names, companion, length);
    for (size_t i = 0; found == ML_NOT_FOUND && i < ML_COUNT_OF(pairs); i++)
        found = find_twin(names, companion, length, pairs[i].companion, pairs[i].weight);
    return found;
}

size_t ml_find_scale_of(const ml_table *names, const char *weight, size_t length) {
    size_t found = ML_NOT_FOUND;
    for (size_t i = 0; found == ML_NOT_FOUND && i < ML_COUNT_OF(pairs); i++)
        if (pairs[i].scales)
            found = find_twin(names, weight, length, pairs[i].weight, pairs[i].companion);
    return found;
}
