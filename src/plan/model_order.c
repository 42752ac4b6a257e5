#include "plan/model_order.h"

#include "base/checked.h"
#include "base/natural.h"

#include <stdlib.h>
#include <string.h>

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
bool ml_names_were_sorted(const ml_catalog *catalog, const maploc_tensor *tensors, size_t count) {
    if (catalog->sorted_by_writer) return true;
    for (size_t i = 1, searched = 0; i < count; i++) {
        const char *before = tensors[i - 1].name, *after = tensors[i].name;
        if (strcmp(before, after) >= 0 || ml_natural_order(before, after) <= 0) continue;
        size_t stem = stem_length(before, after);
        while (i > searched && strncmp(tensors[i - 1].name, after, stem) == 0) i--;
        for (; i + 1 < count && strncmp(tensors[i + 1].name, after, stem) == 0; i++)
            if (rises(tensors, i + 1, stem)) return true;
        searched = i;
    }
    return false;
}

typedef struct sort_key {
    const char *name; /* NULL where names do not count */
    size_t owner, position;
} sort_key;

static int compare_keys(const void *left, const void *right) {
    const sort_key *a = left, *b = right;
    int order = a->name ? ml_natural_order(a->name, b->name) : 0;
    if (!order) order = ml_order(a->owner, b->owner);
    return order ? order : ml_order(a->position, b->position);
}

size_t *ml_model_order(const ml_plan *plan) {
    size_t count = plan->tensor_count, named = plan->named_count;
    sort_key *keys = calloc(count + 1, sizeof *keys);
    if (!keys) return NULL;
    bool by_name = ml_names_were_sorted(plan->catalog, plan->tensors, named);
    for (size_t i = 0; i < count; i++) {
        size_t owner = i < named ? i : plan->links[i - named].owner;
        keys[i] = (sort_key){by_name ? plan->tensors[owner].name : NULL, owner, i};
    }
    qsort(keys, count, sizeof *keys, compare_keys);
    size_t *positions = calloc(count + 1, sizeof *positions);
    for (size_t i = 0; positions && i < count; i++) positions[i] = keys[i].position;
    free(keys);
    return positions;
}
