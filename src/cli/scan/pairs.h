/* The tensors of two plans, matched by name. */
#ifndef CLI_SCAN_PAIRS_H
#define CLI_SCAN_PAIRS_H

#include "request.h"
#include "scan/difference.h"

typedef struct pair {
    const maploc_tensor *a, *b; /* one is NULL where that side lacks the name */
    size_t position;
    /* The pair whose `found` has its result: itself, or one tied to it. NULL if unread. */
    const struct pair *read_as;
    difference found;
} pair;

/* In the order of A, and then of B. Where a name repeats, the nth goes with the nth. The caller
 * frees the result. */
pair *match_names(const maploc_plan *a, const maploc_plan *b, size_t *count);

/* Reads both sides in step, and compares the pairs that have one shape and have values. */
bool compare_pairs(const request *asked, const maploc_plan *a, const maploc_plan *b, pair *pairs,
                   size_t count, maploc_error *error);

#endif
