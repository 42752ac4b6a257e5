#include "plan/policy/heads.h"

#include "base/checked.h"

#include <stdlib.h>
#include <string.h>

enum {
    SIEVE_ORDER = 17
};

/* This hash is weak, which is safe: names that are made to collide only go on to the table, whose
 * hash they cannot foresee. */
static size_t sieve_bit(const char *text, size_t length) {
    const uint64_t golden = 0x9e3779b97f4a7c15;
    uint64_t hash = length, word = 0;
    for (size_t at = 0; at + 8 < length; at += 8) {
        memcpy(&word, text + at, 8);
        hash = ((hash >> 32 | hash << 32) ^ word) * golden;
    }
    if (length >= 8)
        memcpy(&word, text + length - 8, 8);
    else
        memcpy(&word, text, length);
    return ((hash >> 32 | hash << 32) ^ word) * golden >> (64 - SIEVE_ORDER);
}

static size_t find(const ml_heads *heads, const char *text, size_t length) {
    size_t bit = sieve_bit(text, length);
    return heads->sieve[bit / 8] >> bit % 8 & 1 ? ml_table_find(&heads->first_rules, text, length)
                                                : ML_NOT_FOUND;
}

size_t ml_heads_add(ml_heads *heads, const char *head, size_t length, size_t rule) {
    if (!heads->sieve) heads->sieve = calloc(1 << SIEVE_ORDER >> 3, 1);
    if (!heads->sieve || !ML_RESERVE(&heads->lengths, 1)) return ML_NOT_FOUND;
    size_t bit = sieve_bit(head, length);
    heads->sieve[bit / 8] |= (unsigned char)(1 << bit % 8);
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
    free(heads->sieve);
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
        search->found[at] = find(heads, name, lengths[at]);
    search->name = name;
    search->length = length;
    search->count = at;
}
