/* What lasts from one window of a tensor to the next: for each record, its CRC so far and the place
 * in its compressed stream. A tensor that is too large to hold is filled like this:
 *
 *     ml_windows windows = {0};
 *     for (each consecutive part) ml_fill_window(&windows, &part, &data, options, error);
 *     ml_fill_windows_end(&windows, options, &verified, error);
 *     ml_windows_free(&windows);
 */
#ifndef ML_TRANSFER_WINDOWS_H
#define ML_TRANSFER_WINDOWS_H

#include "base/arena.h"
#include "base/table.h"
#include "base/vector.h"
#include "plan/work/buffer.h"

/* The CRC of a record's first bytes. */
typedef struct ml_crc_prefix {
    uint64_t nbytes;
    uint32_t crc;
} ml_crc_prefix;

typedef struct ml_record_progress {
    const ml_record *record;
    const char *name; /* of a tensor in it */
    ml_crc_prefix prefix;
    uint64_t read_bytes; /* by all windows; what two have read counts twice */
    ml_record_reader reader;
} ml_record_progress;

/* A zeroed one is empty. */
typedef struct ml_windows {
    ml_arena arena;
    ML_VECTOR(ml_record_progress *) records;
    ml_table positions; /* in `records`, by the record's address */
    bool ending;        /* no window follows */
} ml_windows;

/* Adds the records of the work that are new. */
maploc_status ml_windows_add(ml_windows *windows, const ml_work *work, maploc_error *error);

/* Of a record that was added. Threads may call it at once. */
ml_record_progress *ml_windows_find(const ml_windows *windows, const ml_record *record);

/* Work that writes nothing, and names the records whose CRC is still to be completed: those that
 * windows read whole but out of order, as for a transpose, and with MAPLOC_VERIFY_ALWAYS all. */
maploc_status ml_windows_rest(ml_windows *windows, maploc_verify verify, ml_work *rest,
                              maploc_error *error);

/* Whether there were records, and each matched its CRC. */
bool ml_windows_are_verified(const ml_windows *windows);

void ml_windows_free(ml_windows *windows);

#endif
