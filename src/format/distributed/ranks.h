/* A checkpoint of which each rank saved its part as a file of its own, with no metadata beside
 * them: by torch.save, as DTensors or ShardedTensors, or by Hugging Face's distributed writer.
 * The files' trees are merged. Of any other value that several have, the first rank's counts. */
#ifndef ML_FORMAT_DISTRIBUTED_RANKS_H
#define ML_FORMAT_DISTRIBUTED_RANKS_H

#include "format/distributed/rank_files.h"
#include "format/reading.h"

/* Reads `first`, which is the first of the files, and the others too if it holds a rank's shards.
 */
maploc_status ml_read_ranks(ml_reading *reading, const ml_source *first, const ml_rank_files *files,
                            ml_contents *contents, maploc_error *error);

#endif
