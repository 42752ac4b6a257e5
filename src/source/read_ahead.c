#include "source/read_ahead.h"

#include "base/checked.h"
#include "base/error.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

typedef struct ml_read_ahead_span span;

enum {
    HEAD,
    TAIL,
    MOVING,
    SPANS
};

enum {
    END_BYTES = 128 * ML_KIB,  /* holds the pickle, or the zip directory, of 1,000 tensors */
    STRAY_BYTES = 16 * ML_KIB, /* is read beyond a read that follows no other */
    MOST_BYTES = 16 * ML_MIB,
    GROWTH = 4 /* of the moving span, each time that reading runs past its end */
};

static void empty(ml_read_ahead *ahead) {
    for (size_t i = 0; i < SPANS; i++) {
        free(ahead->spans[i].bytes);
        ahead->spans[i] = (span){0};
    }
    ahead->source = NULL;
}

/* With NULL, of every source. */
static void drop_prepared(ml_read_ahead *ahead, const ml_source *source) {
    for (struct ml_prepared *one = ahead->prepared; one < ahead->prepared + ML_MOST_TOGETHER;
         one++) {
        if (!one->source || (source && one->source != source)) continue;
        free(one->spans[HEAD].bytes);
        free(one->spans[TAIL].bytes);
        *one = (struct ml_prepared){0};
    }
}

/* Drops the spans of the last source, and takes any that were prepared for this one. */
static void turn_to(ml_read_ahead *ahead, const ml_source *source) {
    empty(ahead);
    ahead->source = source;
    for (struct ml_prepared *one = ahead->prepared; one < ahead->prepared + ML_MOST_TOGETHER;
         one++) {
        if (one->source != source) continue;
        memcpy(ahead->spans, one->spans, sizeof one->spans);
        *one = (struct ml_prepared){0};
        return;
    }
}

void ml_read_ahead_start(ml_read_ahead *ahead) {
    ahead->available = true;
}

void ml_read_ahead_end(ml_read_ahead *ahead) {
    ahead->available = false;
    empty(ahead);
    drop_prepared(ahead, NULL);
}

void ml_read_ahead_forget(ml_read_ahead *ahead, const ml_source *source) {
    if (!atomic_exchange(&ahead->available, false)) return;
    if (ahead->source == source) empty(ahead);
    drop_prepared(ahead, source);
    ahead->available = true;
}

static span *span_at(ml_read_ahead *ahead, uint64_t offset) {
    for (size_t i = 0; i < SPANS; i++)
        if (offset >= ahead->spans[i].start && offset < ahead->spans[i].end)
            return &ahead->spans[i];
    return NULL;
}

/* The bounds of the HEAD or the TAIL. They do not overlap, so the tail may be empty. */
static span end_of(const ml_source *source, size_t which) {
    uint64_t size = source->size, nbytes = ml_min(ml_min(END_BYTES, source->read_bytes), size);
    if (which == HEAD) return (span){.end = nbytes};
    return (span){.start = ml_max(size - nbytes, nbytes), .end = size};
}

/* `into` stays empty after a failure, but its bytes are to be freed. */
static maploc_status fill(span *into, span bounds, ml_fetch_fn fetch, const ml_source *source,
                          const ml_stop *stop, maploc_error *error) {
    size_t length = bounds.end - bounds.start;
    if (length == 0) return MAPLOC_OK;
    free(into->bytes);
    *into = (span){.bytes = bounds.bytes = malloc(length)};
    if (!into->bytes) return ml_fail_memory(error);
    ML_TRY(fetch(source, bounds.bytes, length, bounds.start, stop, error));
    *into = bounds;
    return MAPLOC_OK;
}

/* Which span a read goes into, and its new bounds. */
static span *choose_span(ml_read_ahead *ahead, uint64_t nbytes, uint64_t offset, span *bounds) {
    uint64_t size = ahead->source->size, most = ml_min(ahead->source->read_bytes, MOST_BYTES);
    for (size_t which = HEAD; which <= TAIL; which++) {
        *bounds = end_of(ahead->source, which);
        if (offset >= bounds->start && offset < bounds->end) return &ahead->spans[which];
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
            assert(fresh.start <= offset && offset < fresh.end);
            ML_TRY(fill(found, fresh, fetch, ahead->source, stop, error));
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
    if (ahead->source != source) turn_to(ahead, source);
    maploc_status status = read_through(ahead, fetch, buffer, nbytes, offset, stop, error);
    if (status != MAPLOC_OK) empty(ahead);
    ahead->available = true;
    return status;
}

typedef struct preparation {
    ml_read_ahead *ahead;
    ml_fetch_fn fetch;
} preparation;

static maploc_status prepare_one(size_t position, const ml_stop *stop, void *user,
                                 maploc_error *error) {
    const preparation *all = user;
    const ml_source *source = all->ahead->prepared[position].source;
    span *spans = all->ahead->prepared[position].spans;
    if (!source) return MAPLOC_OK;
    maploc_status status =
        fill(&spans[HEAD], end_of(source, HEAD), all->fetch, source, stop, error);
    /* Only a zip archive is read from its end. */
    if (status == MAPLOC_OK && spans[HEAD].end >= 2 && memcmp(spans[HEAD].bytes, "PK", 2) == 0)
        status = fill(&spans[TAIL], end_of(source, TAIL), all->fetch, source, stop, error);
    if (status != MAPLOC_OK) ml_error_in_file(error, source->name);
    return status;
}

maploc_status ml_read_ahead_prepare(ml_read_ahead *ahead, ml_fetch_fn fetch,
                                    const ml_source *const *sources, size_t count,
                                    maploc_error *error) {
    assert(count <= ML_MOST_TOGETHER);
    if (count < 2 || !atomic_exchange(&ahead->available, false)) return MAPLOC_OK;
    drop_prepared(ahead, NULL);
    for (size_t i = 0; i < count; i++) ahead->prepared[i].source = sources[i];
    maploc_status status = ml_together(count, prepare_one, &(preparation){ahead, fetch}, error);
    ahead->available = true;
    return status;
}
