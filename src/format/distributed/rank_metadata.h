/* A save without collectives has no `.metadata`, but `__0.metadata`, `__1.metadata` and so on, each
 * with one rank's chunks. Any of them stands for all. */
#ifndef ML_FORMAT_DISTRIBUTED_RANK_METADATA_H
#define ML_FORMAT_DISTRIBUTED_RANK_METADATA_H

#include "format/distributed/metadata.h"

/* Adds the source's metadata to `metadata`, or that of all ranks if the source is one rank's. Sets
 * `if_gap` for ml_whole_finish. */
maploc_status ml_read_rank_metadata(ml_reading *reading, const ml_source *source,
                                    ml_metadata *metadata, const char **if_gap,
                                    maploc_error *error);

/* Whether a file's name is "__RANK" and then `ending`, or starts so if that is "_". */
bool ml_is_rank_file(const char *name, const char *ending, uint64_t *rank);

#endif
