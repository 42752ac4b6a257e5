/* Keeps a small file from asking for vast work through views that repeat elements or overlap, such
 * as a stride of 0. Copies may take as many bytes from a record as it has, and as many again for
 * each time that a layout can use a tensor anew; what they take beyond that is the expansion, which
 * has a limit. */
#ifndef ML_PLAN_WORK_EXPANSION_H
#define ML_PLAN_WORK_EXPANSION_H

#include "catalog/catalog.h"

/* Set the first two fields, and zero the rest. */
typedef struct ml_expansion {
    uint64_t reuses;   /* a plan's */
    bool shares_reads; /* all pieces are moved in one fill */

    ml_table scales;  /* the ids of those that are counted */
    ml_table records; /* from the address of each to its use */
    ML_VECTOR(struct ml_record_use) uses;
    uint64_t written, spanned; /* beyond the records */
} ml_expansion;

uint64_t ml_expansion_limit(const ml_catalog *catalog, const maploc_options *options);

/* Borrows the pieces, which are of records. `writes` is false where they go to memory that the
 * caller has set aside, so that only their reads count. False when out of memory. */
bool ml_expansion_add(ml_expansion *total, ml_pieces pieces, bool writes);

uint64_t ml_expansion_bytes(const ml_expansion *total);
void ml_expansion_free(ml_expansion *total);

#endif
