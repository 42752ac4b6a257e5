/* Finds the tasks that want the same bytes of a record, so that one read can serve them all: those
 * of a matrix that is split by columns, say, or of a tensor that goes to two devices. */
#ifndef ML_TRANSFER_OVERLAP_H
#define ML_TRANSFER_OVERLAP_H

#include "transfer/task.h"

/* Sets `overlaps`, cuts long runs that have it so that each is small enough to hold, and gives
 * tasks that one thread must take the same `gpu`. They are sorted by origin, before and after. */
maploc_status ml_tasks_find_overlaps(ml_tasks *tasks, maploc_error *error);

#endif
