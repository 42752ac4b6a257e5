/* A record's CRC, put together from those of the tasks that read it, in any order and on any
 * thread. The thread that reads a record's last share judges the record.
 *
 * Two tasks that read bytes 0 to 600 and 400 to 1000 of a record have shares of 600 and 400. */
#ifndef ML_TRANSFER_VERIFY_H
#define ML_TRANSFER_VERIFY_H

#include "transfer/memory.h"
#include "transfer/task.h"
#include "transfer/windows.h"

/* The part of a record that one task answers for: its last `nbytes`, since another task may have
 * read its first ones too. A record's shares follow each other without a gap. */
typedef struct ml_crc_share {
    size_t tally;
    uint64_t nbytes;
    uint32_t crc;
} ml_crc_share;

/* The shares of one record. */
typedef struct ml_crc_tally {
    const ml_record *record;
    const char *name; /* of a tensor in it */
    size_t first_share, share_count;
    atomic_size_t unread;
} ml_crc_tally;

/* Set the first two fields, and zero the rest. */
typedef struct ml_verifier {
    maploc_verify verify;
    ml_windows *windows; /* NULL outside ml_fill_window */
    ML_VECTOR(ml_crc_share) shares;
    ML_VECTOR(ml_crc_tally) tallies;
} ml_verifier;

/* Gives shares to the tasks of each record that is to be verified, adds tasks for what else must
 * be read, and marks the buffers' data. The tasks are sorted by origin before, and not after. */
maploc_status ml_verifier_assign(ml_verifier *verifier, ml_tasks *tasks, const ml_work *work,
                                 ml_buffer_data *data, maploc_error *error);

/* Takes a task's bytes from `start` on, in order. With the last of a record's, it may fail. */
maploc_status ml_verifier_add(const ml_verifier *verifier, const ml_task *task, uint64_t start,
                              const unsigned char *bytes, size_t nbytes, maploc_error *error);

void ml_verifier_free(ml_verifier *verifier);

#endif
