/* Calls of a store that mostly wait, made at the same time so that their round trips overlap. */
#ifndef ML_SOURCE_TOGETHER_H
#define ML_SOURCE_TOGETHER_H

#include "source/stop.h"

#include <maploc/maploc.h>

enum {
    ML_MOST_TOGETHER = 64
};

typedef maploc_status (*ml_together_fn)(size_t position, const ml_stop *stop, void *user,
                                        maploc_error *error);

/* Calls `run` for each position below `count`, each but the first on a thread of its own. The call
 * that fails first gives the error, and stops the others. */
maploc_status ml_together(size_t count, ml_together_fn run, void *user, maploc_error *error);

#endif
