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

bool ml_lookahead_has(const ml_lookahead *window, size_t nbytes, uint64_t offset) {
    if (window->source->memory) return ml_within(offset, nbytes, window->source->size);
    return window->length > 0 && offset >= window->start &&
           ml_within(offset - window->start, nbytes, window->length);
}

static const unsigned char *bytes_at(const ml_lookahead *window, uint64_t offset) {
    const unsigned char *memory = window->source->memory;
    return memory ? memory + offset : window->buffer + (offset - window->start);
}

maploc_status ml_lookahead_hold(ml_lookahead *window, size_t nbytes, uint64_t offset,
                                const unsigned char **bytes, maploc_error *error) {
    assert(ml_within(offset, nbytes, window->source->size));
    if (!ml_lookahead_has(window, nbytes, offset)) {
        if (!window->buffer || nbytes > window->capacity) {
            ml_lookahead_free(window);
            window->capacity = ml_max(nbytes, MOST_AHEAD);
            window->buffer = malloc(window->capacity);
            if (!window->buffer) return ml_fail_memory(error);
        }
        window->length = 0;
        ML_TRY(ml_source_read(window->source, window->buffer, nbytes, offset, error));
        window->start = offset;
        window->length = nbytes;
    }
    if (bytes) *bytes = bytes_at(window, offset);
    return MAPLOC_OK;
}

maploc_status ml_lookahead_read(ml_lookahead *window, void *buffer, size_t nbytes, uint64_t offset,
                                maploc_error *error) {
    const ml_source *source = window->source;
    if (!ml_lookahead_has(window, nbytes, offset)) {
        if (nbytes == 0 || nbytes > MOST_AHEAD || !ml_within(offset, nbytes, source->size))
            return ml_source_read(source, buffer, nbytes, offset, error);
        bool nearby = offset >= window->start && offset - window->start <= window->length + NEARBY;
        uint64_t ahead = ml_max(nearby ? ml_min(2 * window->length, MOST_AHEAD) : 0, LEAST_AHEAD);
        size_t length = ml_min(ml_max(nbytes, ahead), source->size - offset);
        ML_TRY(ml_lookahead_hold(window, length, offset, NULL, error));
    }
    memcpy(buffer, bytes_at(window, offset), nbytes);
    return MAPLOC_OK;
}

void ml_lookahead_free(ml_lookahead *window) {
    free(window->buffer);
    *window = (ml_lookahead){.source = window->source};
}
