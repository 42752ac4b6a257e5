/* The contents of one record as a source of their own, for a file that lies inside another. */
#ifndef ML_SOURCE_PART_H
#define ML_SOURCE_PART_H

#include "source/record.h"

/* A stored record is read in place, so its source must outlast the part. A compressed one is
 * inflated into memory, so the caller must have bounded its size. Verifies no CRC. */
maploc_status ml_source_open_part(const ml_record *record, const char *name, ml_source **part,
                                  maploc_error *error);

#endif
