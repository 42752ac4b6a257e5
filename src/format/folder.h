/* Chooses the checkpoint in a folder, by the names of its files:
 *
 * 0. The metadata of a distributed checkpoint beats all else.
 * 1. Hidden files, numbered shards and the files with a trainer's state are no candidates.
 * 2. A plain model beats its variants, such as "model.fp16", unless it is an index without shards.
 * 3. Of one model's files, the safetensors ones count; "pytorch_model" is the same as "model".
 * 4. An index beats a single file, and "model" beats other names. A tie is an error,
 *    unless the files may be those of ranks.
 *
 * In the Hub's cache, "models--org--name" stands for the snapshot that its refs/main names. */
#ifndef ML_FORMAT_FOLDER_H
#define ML_FORMAT_FOLDER_H

#include "format/distributed/rank_files.h"
#include "source/store.h"

/* Gives the path of the file to open, from malloc, or says what the folder is. Unless that is an
 * index or metadata, it is the first of `ranks`, which the caller frees, on failure too. */
maploc_status ml_choose_in_folder(ml_store *store, const char *name, char **path,
                                  ml_rank_files *ranks, maploc_error *error);

#endif
