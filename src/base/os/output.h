/* A file that appears whole or not at all. It is written without a name where the file system
 * allows, so that a killed process leaves nothing; else under a temporary name beside its own. */
#ifndef ML_BASE_OS_OUTPUT_H
#define ML_BASE_OS_OUTPUT_H

#include "base/byte_vector.h"
#include "base/os/output_path.h"

typedef struct ml_output ml_output;

/* Follows a symbolic link, so that the link stays. Borrows `path`. */
maploc_status ml_output_open(const char *path, ml_output **output, maploc_error *error);

/* An output that appends to `bytes` in place of a file, and is not committed. */
maploc_status ml_output_open_memory(ml_bytes *bytes, ml_output **output, maploc_error *error);

maploc_status ml_output_write(ml_output *output, const void *data, size_t nbytes,
                              maploc_error *error);

/* The bytes written so far. */
uint64_t ml_output_size(const ml_output *output);

/* Syncs the file and puts it in place, with the permissions of the one that it replaces. */
maploc_status ml_output_commit(ml_output *output, maploc_error *error);

/* Discards the file unless it was committed. */
void ml_output_close(ml_output *output);

/* ---- For a file of an output folder ---- */

/* It stands beside the folder's destination, which it borrows, until it is moved. */
maploc_status ml_output_open_beside(const ml_output_path *to, ml_output **output,
                                    maploc_error *error);

/* After its last write. Sends it on its way to the disk, without waiting. */
maploc_status ml_output_complete(ml_output *output, maploc_error *error);

/* The same, and waits. */
maploc_status ml_output_sync(ml_output *output, maploc_error *error);

/* Whether it has no name, and the process can spare its descriptor. */
bool ml_output_can_wait(const ml_output *output);

/* Syncs it, and gives it a name in an open folder. */
maploc_status ml_output_move_into(ml_output *output, int folder, const char *name,
                                  maploc_error *error);

#endif
