/* A record's CRC, put together from those of the tasks that read it. */
#ifndef ML_TRANSFER_VERIFY_H
#define ML_TRANSFER_VERIFY_H

#include "transfer/memory.h"
#include "transfer/task.h"

/* The part of a record that one task answers for: its last `nbytes`, since another task may have
 * read its first ones too. A record's checks follow each other and cover it once. */
typedef struct ml_crc_share {
    const ml_record *record;
    const char *name; /* of a tensor in it */
    uint64_t nbytes;
    uint32_t crc;
} ml_crc_share;

typedef ML_VECTOR(ml_crc_share) ml_crc_shares;

/* Gives checks to the tasks of each record that is to be verified, adds tasks for what else must
 * be read, and marks the landings. The tasks are sorted by origin before, and not after. */
maploc_status ml_verify_assign(ml_tasks *tasks, ml_crc_shares *checks, maploc_verify verify,
                               const ml_work *work, ml_buffer_data *landings, maploc_error *error);

/* After the tasks have run. */
maploc_status ml_verify_conclude(const ml_crc_shares *checks, maploc_error *error);

#endif
