#include "base/arena.h"

#include "base/checked.h"
#include "base/pages.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

struct ml_arena_segment {
    struct ml_arena_segment *previous;
    size_t nbytes;
    uint64_t data[];
};

static unsigned char *add_segment(ml_arena *arena, uint64_t nbytes) {
    uint64_t total = ml_add_saturating(nbytes, sizeof(struct ml_arena_segment));
    struct ml_arena_segment *segment = ml_zeroed_allocate(total);
    if (!segment) return NULL;
    segment->nbytes = total;
    segment->previous = arena->segments;
    arena->segments = segment;
    arena->nbytes += total;
    return (unsigned char *)segment->data;
}

void *ml_arena_array(ml_arena *arena, size_t count, size_t item_size) {
    uint64_t exact;
    if (!ml_multiply(count, item_size, &exact)) return NULL;
    uint64_t nbytes = ml_round_up(ml_max(exact, 1), 8);
    if (nbytes > arena->left) {
        uint64_t segment_bytes = arena->nbytes < ML_MIB
                                     ? ml_max(arena->nbytes, 4 * ML_KIB)
                                     : ML_HUGE_PAGE_BYTES - sizeof(struct ml_arena_segment);
        if (ML_ADDRESS_SANITIZER || nbytes > segment_bytes / 4) return add_segment(arena, exact);
        unsigned char *segment = add_segment(arena, segment_bytes);
        if (!segment) return NULL;
        arena->next = segment;
        arena->left = segment_bytes;
    }
    void *memory = arena->next;
    arena->next += nbytes;
    arena->left -= nbytes;
    return memory;
}

void *ml_arena_copy(ml_arena *arena, const void *data, size_t nbytes) {
    void *copy = ml_arena_array(arena, nbytes, 1);
    if (copy && nbytes) memcpy(copy, data, nbytes);
    return copy;
}

char *ml_arena_text(ml_arena *arena, const char *text, size_t length) {
    char *copy = ml_arena_array(arena, ml_add_saturating(length, 1), 1);
    if (copy && length) memcpy(copy, text, length);
    return copy;
}

char *ml_arena_format(ml_arena *arena, const char *format, ...) {
    char usual[256]; /* spares most texts a second formatting */
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(usual, sizeof usual, format, arguments);
    va_end(arguments);
    if ((size_t)length < sizeof usual) return ml_arena_text(arena, usual, (size_t)length);
    char *text = length < 0 ? NULL : ml_arena_array(arena, (size_t)length + 1, 1);
    if (!text) return NULL;
    va_start(arguments, format);
    vsnprintf(text, (size_t)length + 1, format, arguments);
    va_end(arguments);
    return text;
}

void ml_arena_attach(ml_arena *arena, ml_attachment *attachment, void (*release)(ml_attachment *)) {
    *attachment = (ml_attachment){arena->attachments, release};
    arena->attachments = attachment;
}

void ml_arena_clear(ml_arena *arena) {
    if (!arena->next || arena->segments->previous || arena->attachments) {
        ml_arena_free(arena);
        return;
    }
    unsigned char *first = (unsigned char *)arena->segments->data;
    size_t used = (size_t)(arena->next - first);
    memset(first, 0, used);
    arena->next = first;
    arena->left += used;
}

void ml_arena_free(ml_arena *arena) {
    for (ml_attachment *one = arena->attachments; one; one = one->previous) one->release(one);
    for (struct ml_arena_segment *segment = arena->segments, *previous; segment;
         segment = previous) {
        previous = segment->previous;
        ml_zeroed_free(segment, segment->nbytes);
    }
    *arena = (ml_arena){0};
}
