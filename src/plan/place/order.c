/* Puts units in the order in which an input passes them. That is the file's order, unless the
 * writer sorted the names: "layers.10" then stands before "layers.2", and safetensors sorts by
 * dtype too. The next best is the natural order of names, which compares numbers by their values.
 */
#include "plan/place/units.h"

#include "base/natural.h"

#include <stdlib.h>
#include <string.h>

typedef struct sort_key {
    const maploc_tensor *first;
    size_t unit;
} sort_key;

/* The length of what two names share before the number in which they differ. */
static size_t stem_length(const char *a, const char *b) {
    size_t length = 0;
    while (a[length] && a[length] == b[length]) length++;
    while (length > 0 && a[length - 1] >= '0' && a[length - 1] <= '9') length--;
    return length;
}

/* Whether the number after that stem grows from the name before `position` to the one there. */
static bool rises(const maploc_tensor *tensors, size_t position, size_t stem) {
    const char *before = tensors[position - 1].name, *after = tensors[position].name;
    return stem_length(before, after) == stem && ml_natural_order(before, after) < 0;
}

/* Also a pickle may hold a dict that was sorted: then a larger number comes before a smaller, among
 * numbers that otherwise rise. Those that only fall, as in "b256, b128, b64", are in model order.
 */
static bool names_were_sorted(const ml_draft *draft) {
    if (draft->plan->catalog->sorted_by_writer) return true;
    const maploc_tensor *tensors = draft->tensors;
    for (size_t i = 1, searched = 0; i < draft->named_count; i++) {
        const char *before = tensors[i - 1].name, *after = tensors[i].name;
        if (strcmp(before, after) >= 0 || ml_natural_order(before, after) <= 0) continue;
        size_t stem = stem_length(before, after);
        while (i > searched && strncmp(tensors[i - 1].name, after, stem) == 0) i--;
        for (; i + 1 < draft->named_count && strncmp(tensors[i + 1].name, after, stem) == 0; i++)
            if (rises(tensors, i + 1, stem)) return true;
        searched = i;
    }
    return false;
}

static int compare_names(const void *left, const void *right) {
    const sort_key *a = left, *b = right;
    int order = ml_natural_order(a->first->name, b->first->name);
    return order ? order : (a->unit > b->unit) - (a->unit < b->unit);
}

maploc_status ml_units_order(ml_draft *draft, ml_units *units) {
    if (!names_were_sorted(draft)) return MAPLOC_OK;
    sort_key *keys = ML_NEW(&draft->scratch, sort_key, units->count);
    size_t *places = ML_NEW(&draft->scratch, size_t, units->count);
    ml_unit *sorted = ML_NEW(&draft->scratch, ml_unit, units->count);
    if (!keys || !places || !sorted) return ml_fail_memory(draft->error);
    for (size_t i = draft->count; i-- > 0;) {
        size_t unit = units->of_item[i];
        if (unit != ML_NOT_FOUND) keys[unit] = (sort_key){&draft->tensors[i], unit};
    }
    qsort(keys, units->count, sizeof *keys, compare_names);
    for (size_t i = 0; i < units->count; i++) {
        sorted[i] = units->list[keys[i].unit];
        places[keys[i].unit] = i;
    }
    for (size_t i = 0; i < draft->count; i++)
        if (units->of_item[i] != ML_NOT_FOUND) units->of_item[i] = places[units->of_item[i]];
    units->list = sorted;
    return MAPLOC_OK;
}
