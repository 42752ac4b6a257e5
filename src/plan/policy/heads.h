/* Finds the rules that may take a name without trying them all, so that a policy can have a rule
 * for each of many thousand tensors.
 *
 * A rule's head is the text that a name must start with: "layers.3." for "layers.3.*.weight", and
 * "" for "*.bias" and for a class. Heads are kept in a hash table, and a name is looked up once for
 * each length that some head has. Neighbouring names mostly start alike, so a search remembers what
 * it found for the start of the name before. */
#ifndef ML_PLAN_POLICY_HEADS_H
#define ML_PLAN_POLICY_HEADS_H

#include "base/arena.h"
#include "base/table.h"
#include "base/vector.h"

typedef struct ml_heads {
    ml_table first_rules;
    ML_VECTOR(size_t) lengths; /* rising */
    unsigned char *sieve; /* a bit for each head, by a quick hash: most lookups end at a zero */
} ml_heads;

/* Borrows the head. Gives the first rule that was added with it; ML_NOT_FOUND without memory. */
size_t ml_heads_add(ml_heads *heads, const char *head, size_t length, size_t rule);
void ml_heads_free(ml_heads *heads);

typedef struct ml_head_search {
    const ml_heads *heads;
    const char *name; /* the last, which must last until the next search */
    size_t length;
    size_t *found; /* for each length: the first rule whose head starts the name, or ML_NOT_FOUND */
    size_t count;  /* of the lengths that fit into the name */
} ml_head_search;

/* False when out of memory. */
bool ml_head_search_begin(ml_head_search *search, const ml_heads *heads, ml_arena *arena);
void ml_head_search_run(ml_head_search *search, const char *name, size_t length);

#endif
