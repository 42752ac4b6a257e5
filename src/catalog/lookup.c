#include "catalog/lookup.h"

#include "base/checked.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum {
    FEW_KEYS = 16,  /* are scanned */
    LONG_STEP = 256 /* is hashed only once, however often the pickle's memo repeats it */
};

typedef struct step_table {
    ml_table first;  /* from a step to the first child that has it */
    size_t *next;    /* for each child, the next with the same step, as the keys 1 and "1" have */
    bool *is_length; /* up to `longest`: whether any step is that long */
    size_t longest;
    ml_arena arena;
} step_table;

struct ml_lookup {
    ml_attachment attachment;
    _Atomic(step_table *) table;
};

static size_t child_count(const maploc_value *parent) {
    return (size_t)parent->count + parent->hidden;
}

/* A list's items have no keys, but attributes may follow them. */
static size_t first_keyed(const maploc_value *parent) {
    return parent->count > 0 && !parent->children[0].key ? parent->count : 0;
}

static void free_table(step_table *table) {
    if (!table) return;
    ml_table_free(&table->first);
    ml_arena_free(&table->arena);
    free(table);
}

static void release(ml_attachment *attachment) {
    free_table(atomic_load(&((struct ml_lookup *)attachment)->table));
}

bool ml_lookup_allow(ml_arena *arena, maploc_value *parent) {
    if (child_count(parent) <= FEW_KEYS || parent->type == MAPLOC_VALUE_TENSOR) return true;
    parent->lookup = ML_NEW(arena, struct ml_lookup, 1);
    if (!parent->lookup) return false;
    ml_arena_attach(arena, &parent->lookup->attachment, release);
    return true;
}

/* The first child that has the step of this one, which is entered if it is that child itself.
 * ML_NOT_FOUND when out of memory. */
static size_t enter_step(step_table *table, ml_table *long_steps, const maploc_value *parent,
                         size_t position) {
    ml_step step;
    ml_value_step(parent, position, &step);
    table->longest = ml_max(table->longest, step.length);
    if (step.text == step.spare) step.text = ml_arena_copy(&table->arena, step.spare, step.length);
    if (!step.text) return ML_NOT_FOUND;
    if (step.length < LONG_STEP)
        return ml_table_add(&table->first, step.text, step.length, position);
    const void *address = &parent->children[position].key->text;
    size_t first = ml_table_find(long_steps, address, sizeof step.text);
    if (first != ML_NOT_FOUND) return first;
    first = ml_table_add(&table->first, step.text, step.length, position);
    return first == ML_NOT_FOUND ? first
                                 : ml_table_add(long_steps, address, sizeof step.text, first);
}

/* `last` has, for each child that is the first with its step, the last so far with that step. */
static bool fill_table(step_table *table, const maploc_value *parent, size_t *last) {
    size_t start = first_keyed(parent), count = child_count(parent), at = start;
    table->next = ML_NEW(&table->arena, size_t, count);
    if (!table->next || !ml_table_reserve(&table->first, count - start)) return false;
    ml_table long_steps = {0}; /* from the address of a text */
    for (; at < count; at++) {
        size_t first = enter_step(table, &long_steps, parent, at);
        if (first == ML_NOT_FOUND) break;
        table->next[at] = ML_NOT_FOUND;
        if (first != at) table->next[last[first]] = at;
        last[first] = at;
    }
    ml_table_free(&long_steps);
    table->is_length = at == count ? ML_NEW(&table->arena, bool, table->longest + 1) : NULL;
    for (at = start; table->is_length && at < count; at++) {
        ml_step step;
        ml_value_step(parent, at, &step);
        table->is_length[step.length] = true;
    }
    return table->is_length != NULL;
}

/* NULL where a scan has to do: for few keys, and when out of memory. */
static const step_table *table_of(const maploc_value *parent) {
    if (child_count(parent) - first_keyed(parent) <= FEW_KEYS ||
        parent->type == MAPLOC_VALUE_TENSOR || !parent->lookup)
        return NULL;
    step_table *known = atomic_load(&parent->lookup->table);
    if (known) return known;
    step_table *made = calloc(1, sizeof *made);
    size_t *last = calloc(child_count(parent), sizeof *last);
    bool whole = made && last && fill_table(made, parent, last);
    free(last);
    if (whole && atomic_compare_exchange_strong(&parent->lookup->table, &known, made)) return made;
    free_table(made);
    return known;
}

static bool ends_a_step(const char *path, size_t length, size_t at) {
    return at == length || (at < length && path[at] == '.');
}

static size_t scan(const maploc_value *parent, const char *path, size_t length, size_t from) {
    for (size_t at = ml_max(from, first_keyed(parent)); at < child_count(parent); at++) {
        ml_step step;
        ml_value_step(parent, at, &step);
        if (ends_a_step(path, length, step.length) && memcmp(step.text, path, step.length) == 0)
            return at;
    }
    return ML_NOT_FOUND;
}

size_t ml_lookup_child(const maploc_value *parent, const char *path, size_t length, size_t from) {
    const step_table *table = table_of(parent);
    if (!table) return scan(parent, path, length, from);
    size_t found = ML_NOT_FOUND;
    for (size_t end = 0; end <= ml_min(length, table->longest); end++) {
        if (!ends_a_step(path, length, end) || !table->is_length[end]) continue;
        size_t at = ml_table_find(&table->first, path, end);
        while (at < from) at = table->next[at];
        found = ml_min(found, at);
    }
    return found;
}
