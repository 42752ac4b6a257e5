/* A folder of files that appears whole or not at all, where there is none yet or an empty one.
 *
 * Its files wait without names, so that a killed process leaves nothing. The commit links them into
 * a hidden folder beside the destination, and renames that. They go there earlier where the file
 * system has no such files, or the process too few descriptors. */
#ifndef ML_BASE_OS_OUTPUT_FOLDER_H
#define ML_BASE_OS_OUTPUT_FOLDER_H

#include "base/os/output.h"

typedef struct ml_output_folder ml_output_folder;

/* Borrows `path`. Close the folder after a failure too. */
maploc_status ml_output_folder_open(const char *path, ml_output_folder **folder,
                                    maploc_error *error);

/* Ends the file before, and starts one that belongs to the folder. Each has another name. */
maploc_status ml_output_folder_add(ml_output_folder *folder, const char *name, ml_output **output,
                                   maploc_error *error);

/* Syncs everything, and puts the folder in place. */
maploc_status ml_output_folder_commit(ml_output_folder *folder, maploc_error *error);

/* Discards the folder unless it was committed. NULL is fine. */
void ml_output_folder_close(ml_output_folder *folder);

#endif
