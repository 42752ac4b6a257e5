/* A checkpoint of torch.distributed.checkpoint: the metadata, and the ranks' files that it names.
 * A file is opened here only for the values that are no tensors, or for a safetensors header. */
#ifndef ML_FORMAT_DISTRIBUTED_CHECKPOINT_H
#define ML_FORMAT_DISTRIBUTED_CHECKPOINT_H

#include "format/reading.h"

/* Whether the file is such metadata. */
bool ml_is_distributed(const ml_input *input);

maploc_status ml_read_distributed(ml_reading *reading, const ml_input *input, ml_contents *contents,
                                  maploc_error *error);

#endif
