/* Rows of a transpose that lie far apart in the file are read one at a time, and each would put
 * single elements all over the result. A band collects them, to be turned together as one tile. */
#ifndef ML_TRANSFER_BAND_H
#define ML_TRANSFER_BAND_H

#include "transfer/task.h"

#define ML_BAND_BYTES (512 * ML_KIB)

enum {
    ML_BANDS = 4 /* of a worker, for pieces whose rows alternate */
};

/* A zeroed one is empty. */
typedef struct ml_band {
    const ml_task *first;
    uint64_t rows;        /* 0 once it is written */
    unsigned char *bytes; /* the rows without gaps; NULL before its first use */
} ml_band;

bool ml_belongs_in_band(const ml_task *task);

/* The band for such a task. Unless the task continues it, it must be written first. */
ml_band *ml_band_choose(ml_band bands[ML_BANDS], const ml_task *task);
bool ml_band_is_continued_by(const ml_band *band, const ml_task *task);

/* Adds the task's row, and gives the place for its bytes. NULL without memory. */
unsigned char *ml_band_add(ml_band *band, const ml_task *task);

#endif
