#include "plan/policy/heads.h"

#include "base/checked.h"

#include <stdlib.h>
#include <string.h>

size_t ml_heads_add(ml_heads *heads, const char *head, size_t length, size_t rule) {
    if (!ML_RESERVE(&heads->lengths, 1)) return ML_NOT_FOUND;
    size_t *lengths = heads->lengths.items, at = 0;
    while (at < heads->lengths.count && lengths[at] < length) at++;
    if (at == heads->lengths.count || lengths[at] != length) {
        memmove(lengths + at + 1, lengths + at, (heads->lengths.count++ - at) * sizeof *lengths);
        lengths[at] = length;
    }
    return ml_table_add(&heads->first_rules, head, length, rule);
}

void ml_heads_free(ml_heads *heads) {
    ml_table_free(&heads->first_rules);
    free(heads->lengths.items);
}

bool ml_head_search_begin(ml_head_search *search, const ml_heads *heads, ml_arena *arena) {
    *search = (ml_head_search){
        .heads = heads, .name = "", .found = ML_NEW(arena, size_t, heads->lengths.count)};
    return search->found != NULL;
}

static size_t common_start(const char *a, const char *b, size_t length) {
    size_t at = 0;
    while (length - at >= 8 && memcmp(a + at, b + at, 8) == 0) at += 8;
    while (at < length && a[at] == b[at]) at++;
    return at;
}

void ml_head_search_run(ml_head_search *search, const char *name, size_t length) {
    const ml_heads *heads = search->heads;
    const size_t *lengths = heads->lengths.items;
    size_t common = common_start(search->name, name, ml_min(search->length, length));
    size_t at = search->count;
    while (at > 0 && lengths[at - 1] > common) at--;
    for (; at < heads->lengths.count && lengths[at] <= length; at++)
        search->found[at] = ml_table_find(&heads->first_rules, name, lengths[at]);
    search->name = name;
    search->length = length;
    search->count = at;
}
