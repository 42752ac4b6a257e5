/* The files in a folder that may each be one rank's part of a checkpoint, going by their names:
 * those that differ only in numbers, such as "model_rank_0.pt" and "model_rank_1.pt". Whether they
 * are, and not the saves of two epochs, only the contents of the first can tell. */
#ifndef ML_FORMAT_DISTRIBUTED_RANK_FILES_H
#define ML_FORMAT_DISTRIBUTED_RANK_FILES_H

#include "base/arena.h"
#include "base/vector.h"

/* A zeroed one is empty. */
typedef struct ml_rank_files {
    ml_arena arena;
    ML_VECTOR(const char *) names;
    maploc_error otherwise; /* the folder's error if they are no ranks; MAPLOC_OK for one file */
} ml_rank_files;

/* Copies the name. False when out of memory. */
bool ml_rank_files_add(ml_rank_files *files, const char *name);

/* Keeps the names if they are all alike, or else those alike that start with "model", and sorts
 * them by their numbers. False if that leaves no single set. */
bool ml_rank_files_narrow(ml_rank_files *files);

/* Guesses the name of a missing file: that of the first rank that is skipped, which sets
 * `is_between`, or else of the rank after the last. NULL where the names have no numbers. False
 * when out of memory. */
bool ml_rank_files_missing(const ml_rank_files *files, ml_arena *arena, const char **name,
                           bool *is_between);

/* Such as "shard-00001-model-00001-of-00001.safetensors". */
bool ml_is_hugging_face_rank(const char *name);

/* In such a name, "shard-R-model-P-of-N" is part P of the N files of rank R. Gives the name of a
 * part that seems to be missing, or NULL: one that no rank has or, if the ranks split tensors among
 * them (`ranks_share`), one that the last rank lacks and the one before it has. A rank writes no
 * empty part, so that is only a hint. False when out of memory. */
bool ml_rank_files_missing_part(const ml_rank_files *files, bool ranks_share, ml_arena *arena,
                                const char **name);

void ml_rank_files_free(ml_rank_files *files);

#endif
