/* Who uses which part of an allocation, so that the rest can be given back.
 *
 * Each loaded tensor has a hold on its storage, and so has each loan: a kept storage or a DLPack
 * tensor. An allocation is freed with its last hold. Before that, host memory loses the pages that
 * no held storage touches:
 *
 *     storages    |aaaaaaa|bbbbbbbbbbbbbbbbbbb|c|ddddd|       b and c are dropped
 *     pages       |  kept    |  given back  |  kept    |
 *
 * The holds of a checkpoint's tensors are taken and dropped by one thread at a time. Loans start
 * and end on any thread. */
#ifndef ML_MODEL_HOLD_H
#define ML_MODEL_HOLD_H

#include "transfer/memory.h"

typedef struct ml_hold {
    struct ml_usage *usage; /* of the allocation; NULL where the library owns no memory */
    unsigned char *data;    /* the storage's first byte, or NULL */
    size_t nbytes;
} ml_hold;

/* For a tensor; `hold` has its data and size. All holds on one allocation are taken before any is
 * lent or dropped. False when out of memory, and the hold then holds nothing. */
bool ml_hold_take(ml_hold *hold, ml_memory *memory);

/* Drops tensors' holds. The cost follows `count`, and the loans that outlast the last tensor. */
void ml_holds_drop(const ml_hold *holds, size_t count);

/* Starts a loan of the storage that a tensor's hold is on, and gives the loan's own hold. */
ml_hold ml_hold_lend(const ml_hold *hold);
void ml_hold_end_loan(const ml_hold *loan);

#endif
