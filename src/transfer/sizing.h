/* How many workers a schedule gets, and how the staging memory is divided among them.
 *
 * Each worker makes one read at a time. From the page cache that takes a CPU, so the CPUs set their
 * number. A read from a disk mostly waits, so the size of the staging sets it: 64 MiB is 31 reads
 * of 2 MiB. A source may also name a number itself. */
#ifndef ML_TRANSFER_SIZING_H
#define ML_TRANSFER_SIZING_H

#include "transfer/schedule.h"

typedef struct ml_sizing {
    size_t workers;
    size_t slot_count, slot_bytes; /* of each worker */
    ml_staging_need staging;
} ml_sizing;

/* `threads` is the call's own wish, or 0. */
ml_sizing ml_sizing_choose(const ml_schedule *schedule, const maploc_workspace *workspace,
                           uint32_t threads);

#endif
