#include "model/kept.h"

#include "base/error.h"

#include <stdlib.h>

typedef struct kept {
    maploc_buffer buffer;
    ml_hold loan;
} kept;

maploc_status ml_kept_new(const ml_hold *hold, maploc_device device, maploc_buffer **buffer,
                          maploc_error *error) {
    kept *made = malloc(sizeof *made);
    if (!made) return ml_fail_memory(error);
    *made = (kept){{hold->data, hold->nbytes, device}, ml_hold_lend(hold)};
    *buffer = &made->buffer;
    return MAPLOC_OK;
}

void ml_kept_free(maploc_buffer *buffer) {
    if (buffer) ml_hold_end_loan(&((kept *)buffer)->loan);
    free(buffer);
}
