/* Where the local tensor of a DTensor lies in the whole. It records no offsets: they follow from
 * the rank's place in the mesh, and from a placement for each axis of the mesh.
 *
 * On a 2x2 mesh with [Shard(0), Shard(0)], 10 rows are halved as torch.chunk does it, and each half
 * again: the rank at (1, 0) has rows 5 to 7. With [_StridedShard(0, split_factor=2), Shard(0)], the
 * first axis takes its share of each half instead, so a rank may have several stretches of rows. */
#ifndef ML_FORMAT_DISTRIBUTED_DTENSOR_H
#define ML_FORMAT_DISTRIBUTED_DTENSOR_H

#include "format/distributed/whole.h"

/* Adds the rank's shards, if it is in the mesh. `place` is set to its place there, which is a list
 * of integers, or else to NULL. */
maploc_status ml_add_dtensor(ml_reading *reading, const maploc_value *dtensor, const char *file,
                             ml_whole *whole, const maploc_value **place, maploc_error *error);

#endif
