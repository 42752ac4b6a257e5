/* Moves a cursor's tensors to outputs, one after the other, through two windows: while the calling
 * thread and its workers fill one, another thread writes the other. */
#ifndef ML_WRITE_RELAY_H
#define ML_WRITE_RELAY_H

#include "base/os/output.h"
#include "cursor/cursor.h"

/* What a format writes around each tensor's values. Its functions are called in order and one at a
 * time, but not on the calling thread. */
typedef struct ml_framing {
    maploc_status (*before)(void *user, size_t position, ml_output **output, maploc_error *error);
    /* May be NULL, which spares the CRC. */
    maploc_status (*after)(void *user, uint32_t crc, maploc_error *error);
    void *user;
} ml_framing;

/* Takes a cursor from its beginning through its end, so all is verified on return. Reports the
 * tensors that a cast has given infinities. */
maploc_status ml_relay(ml_cursor *cursor, const ml_framing *framing, maploc_report *report,
                       maploc_error *error);

#endif
