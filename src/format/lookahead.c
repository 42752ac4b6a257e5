#include "format/lookahead.h"

#include "base/checked.h"
#include "base/error.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

enum {
    LEAST_AHEAD = 256,
    NEARBY = 2048, /* a gap that costs less to read than a further call does */
    MOST_AHEAD = 64 * 1024
};

bool ml_lookahead_has(const ml_lookahead *lookahead, size_t nbytes, uint64_t offset) {
    if (lookahead->source->memory) return ml_within(offset, nbytes, lookahead->source->size);
    return lookahead->length > 0 && offset >= lookahead->start &&
           ml_within(offset - lookahead->start, nbytes, lookahead->length);
}

static const unsigned char *bytes_at(const ml_lookahead *lookahead, uint64_t offset) {
    const unsigned char *memory = lookahead->source->memory;
    return memory ? memory + offset : lookahead->buffer + (offset - lookahead->start);
}

maploc_status ml_lookahead_hold(ml_lookahead *lookahead, size_t nbytes, uint64_t offset,
                                const unsigned char **bytes, maploc_error *error) {
    assert(ml_within(offset, nbytes, lookahead->source->size));
    if (!ml_lookahead_has(lookahead, nbytes, offset)) {
        if (!lookahead->buffer || nbytes > lookahead->capacity) {
            ml_lookahead_free(lookahead);
            lookahead->capacity = ml_max(nbytes, MOST_AHEAD);
            lookahead->buffer = malloc(lookahead->capacity);
            if (!lookahead->buffer) return ml_fail_memory(error);
        }
        lookahead->length = 0;
        ML_TRY(ml_source_read(lookahead->source, lookahead->buffer, nbytes, offset, error));
        lookahead->start = offset;
        lookahead->length = nbytes;
    }
    if (bytes) *bytes = bytes_at(lookahead, offset);
    return MAPLOC_OK;
}

maploc_status ml_lookahead_read(ml_lookahead *lookahead, void *buffer, size_t nbytes,
                                uint64_t offset, maploc_error *error) {
    const ml_source *source = lookahead->source;
    if (!ml_lookahead_has(lookahead, nbytes, offset)) {
        if (nbytes == 0 || nbytes > MOST_AHEAD || !ml_within(offset, nbytes, source->size))
            return ml_source_read(source, buffer, nbytes, offset, error);
        bool nearby =
            offset >= lookahead->start && offset - lookahead->start <= lookahead->length + NEARBY;
        uint64_t ahead =
            ml_max(nearby ? ml_min(2 * lookahead->length, MOST_AHEAD) : 0, LEAST_AHEAD);
        size_t length = ml_min(ml_max(nbytes, ahead), source->size - offset);
        ML_TRY(ml_lookahead_hold(lookahead, length, offset, NULL, error));
    }
    memcpy(buffer, bytes_at(lookahead, offset), nbytes);
    return MAPLOC_OK;
}

void ml_lookahead_free(ml_lookahead *lookahead) {
    free(lookahead->buffer);
    *lookahead = (ml_lookahead){.source = lookahead->source};
}
