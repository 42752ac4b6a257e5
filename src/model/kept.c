#include "model/kept.h"

#include "base/error.h"

#include <stdlib.h>

typedef struct kept {
    maploc_buffer buffer;
    ml_hold loan;
    ml_hold *adopted;
    size_t adopted_count;
} kept;

maploc_status ml_kept_new(const ml_hold *hold, maploc_device device, maploc_buffer **buffer,
                          maploc_error *error) {
    kept *made = malloc(sizeof *made);
    if (!made) return ml_fail_memory(error);
    *made = (kept){.buffer = {hold->data, hold->nbytes, device}, .loan = ml_hold_lend(hold)};
    *buffer = &made->buffer;
    return MAPLOC_OK;
}

void ml_kept_adopt(maploc_buffer *buffer, ml_hold *holds, size_t count) {
    kept *self = (kept *)buffer;
    self->adopted = holds;
    self->adopted_count = count;
}

void ml_kept_free(maploc_buffer *buffer) {
    kept *self = (kept *)buffer;
    if (!self) return;
    ml_hold_end_loan(&self->loan);
    ml_holds_drop(self->adopted, self->adopted_count);
    free(self->adopted);
    free(self);
}
