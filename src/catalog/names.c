#include "catalog/names.h"

#include "base/checked.h"

#include <stdlib.h>
#include <string.h>

typedef struct sort_key {
    const char *text;
    size_t length, position;
} sort_key;

static int compare_keys(const void *left, const void *right) {
    const sort_key *a = left, *b = right;
    int order = memcmp(a->text, b->text, ml_min(a->length, b->length));
    return order ? order : ml_order(a->length, b->length);
}

static size_t *sort_positions(const ml_names *names) {
    sort_key *keys = calloc(names->count + 1, sizeof *keys);
    size_t *positions = keys ? calloc(names->count + 1, sizeof *positions) : NULL;
    for (size_t i = 0; positions && i < names->count; i++) {
        ml_name name = ml_name_at(names, i);
        keys[i] = (sort_key){name.text, name.length, i};
    }
    if (positions) qsort(keys, names->count, sizeof *keys, compare_keys);
    for (size_t i = 0; positions && i < names->count; i++) positions[i] = keys[i].position;
    free(keys);
    return positions;
}

const size_t *ml_names_sorted(const ml_names *names) {
    ml_name_order *order = (ml_name_order *)names->order; /* a cache, in a list that is const */
    if (!order || !atomic_exchange(&order->asked, true)) return NULL;
    size_t *known = atomic_load(&order->positions);
    if (known) return known;
    size_t *made = sort_positions(names);
    if (atomic_compare_exchange_strong(&order->positions, &known, made)) return made;
    free(made);
    return known;
}

/* The first name that sorts after those below `head`, or with `past` after those that start so. */
static const size_t *bound(const ml_names *names, const size_t *sorted, const char *head,
                           size_t length, bool past) {
    size_t low = 0, high = names->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        ml_name name = ml_name_at(names, sorted[middle]);
        int order = compare_keys(&(sort_key){.text = name.text, ml_min(name.length, length)},
                                 &(sort_key){.text = head, length});
        if (order < 0 || (past && order == 0))
            low = middle + 1;
        else
            high = middle;
    }
    return sorted + low;
}

void ml_names_starting(const ml_names *names, const size_t *sorted, const char *head, size_t length,
                       const size_t **first, const size_t **end) {
    *first = bound(names, sorted, head, length, false);
    *end = bound(names, sorted, head, length, true);
}

void ml_name_order_free(ml_name_order *order) {
    free(atomic_load(&order->positions));
}
