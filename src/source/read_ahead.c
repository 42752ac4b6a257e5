#include "source/read_ahead.h"

#include "base/checked.h"
#include "base/error.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

typedef struct ml_span span;

enum {
    HEAD,
    TAIL,
    MOVING,
    SPANS
};

enum {
    END_BYTES = 128 * ML_KIB, /* holds the pickle, or the zip directory, of 1,000 tensors */
    STRAY_BYTES = 16 * ML_KIB,
    MOST_BYTES = 16 * ML_MIB,
    GROWTH = 4
};

static void empty(ml_read_ahead *ahead) {
    for (size_t i = 0; i < SPANS; i++) {
        free(ahead->spans[i].bytes);
        ahead->spans[i] = (span){0};
    }
    ahead->source = NULL;
}

void ml_read_ahead_start(ml_read_ahead *ahead) {
    ahead->available = true;
}

void ml_read_ahead_end(ml_read_ahead *ahead) {
    ahead->available = false;
    empty(ahead);
}

void ml_read_ahead_forget(ml_read_ahead *ahead, const ml_source *source) {
    if (!atomic_exchange(&ahead->available, false)) return;
    if (ahead->source == source) empty(ahead);
    ahead->available = true;
}

static span *span_at(ml_read_ahead *ahead, uint64_t offset) {
    for (size_t i = 0; i < SPANS; i++)
        if (offset >= ahead->spans[i].start && offset < ahead->spans[i].end)
            return &ahead->spans[i];
    return NULL;
}

/* Which span a read goes into, and its new bounds. */
static span *choose_span(ml_read_ahead *ahead, uint64_t nbytes, uint64_t offset, span *bounds) {
    uint64_t size = ahead->source->size, most = ml_min(ahead->source->read_bytes, MOST_BYTES);
    uint64_t end_bytes = ml_min(ml_min(END_BYTES, most), size);
    if (offset < end_bytes) {
        *bounds = (span){.end = end_bytes};
        return &ahead->spans[HEAD];
    }
    if (offset >= size - end_bytes) {
        *bounds = (span){.start = ml_max(size - end_bytes, end_bytes), .end = size};
        return &ahead->spans[TAIL];
    }
    const span *before = span_at(ahead, offset - 1);
    uint64_t more = before ? GROWTH * (before->end - before->start) : STRAY_BYTES;
    uint64_t length = ml_min(ml_max(nbytes + STRAY_BYTES, more), most);
    uint64_t limit = ahead->spans[TAIL].bytes ? ahead->spans[TAIL].start : size;
    *bounds = (span){.start = offset, .end = ml_min(offset + length, limit)};
    return &ahead->spans[MOVING];
}

static maploc_status read_through(ml_read_ahead *ahead, ml_fetch_fn fetch, unsigned char *buffer,
                                  size_t nbytes, uint64_t offset, const ml_stop *stop,
                                  maploc_error *error) {
    while (nbytes > 0) {
        span *found = span_at(ahead, offset);
        if (!found) {
            if (nbytes >= ml_min(ahead->source->read_bytes, MOST_BYTES))
                return fetch(ahead->source, buffer, nbytes, offset, stop, error);
            span fresh;
            found = choose_span(ahead, nbytes, offset, &fresh);
            size_t length = fresh.end - fresh.start;
            assert(length > 0 && fresh.start <= offset && offset < fresh.end);
            free(found->bytes);
            *found = (span){.bytes = fresh.bytes = malloc(length)};
            if (!found->bytes) return ml_fail_memory(error);
            ML_TRY(fetch(ahead->source, fresh.bytes, length, fresh.start, stop, error));
            *found = fresh;
        }
        size_t part = ml_min(nbytes, found->end - offset);
        memcpy(buffer, found->bytes + (offset - found->start), part);
        buffer += part;
        offset += part;
        nbytes -= part;
    }
    return MAPLOC_OK;
}

maploc_status ml_read_ahead_read(ml_read_ahead *ahead, ml_fetch_fn fetch, const ml_source *source,
                                 void *buffer, size_t nbytes, uint64_t offset, const ml_stop *stop,
                                 maploc_error *error) {
    if (source->read_bytes == 0 || !atomic_exchange(&ahead->available, false))
        return fetch(source, buffer, nbytes, offset, stop, error);
    if (ahead->source != source) empty(ahead);
    ahead->source = source;
    maploc_status status = read_through(ahead, fetch, buffer, nbytes, offset, stop, error);
    if (status != MAPLOC_OK) empty(ahead);
    ahead->available = true;
    return status;
}
