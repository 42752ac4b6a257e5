/* Part of a text that something else owns. */
#ifndef ML_BASE_SPAN_H
#define ML_BASE_SPAN_H

#include <stdbool.h>
#include <string.h>

typedef struct ml_span {
    const char *start;
    size_t length;
} ml_span;

static inline ml_span ml_span_of(const char *text) {
    return (ml_span){text, strlen(text)};
}

static inline bool ml_span_starts_with(ml_span span, const char *text) {
    return span.length >= strlen(text) && memcmp(span.start, text, strlen(text)) == 0;
}

static inline bool ml_span_is(ml_span span, const char *text) {
    return span.length == strlen(text) && ml_span_starts_with(span, text);
}

static inline bool ml_span_contains(ml_span span, const char *text) {
    return memmem(span.start, span.length, text, strlen(text)) != NULL;
}

static inline ml_span ml_span_after(ml_span span, size_t skipped) {
    return (ml_span){span.start + skipped, span.length - skipped};
}

/* Takes "a" off "a.b.c", which leaves "b.c". */
static inline ml_span ml_span_take_step(ml_span *rest) {
    const char *dot = memchr(rest->start, '.', rest->length);
    ml_span step = {rest->start, dot ? (size_t)(dot - rest->start) : rest->length};
    *rest = ml_span_after(*rest, step.length + (dot != NULL));
    return step;
}

#endif
