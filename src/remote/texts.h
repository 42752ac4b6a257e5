/* Texts that are freed together. Where memory runs out, a function gives "" and sets `failed`, so
 * that a run of them needs one test, before anything is sent. */
#ifndef ML_REMOTE_TEXTS_H
#define ML_REMOTE_TEXTS_H

#include <stdbool.h>
#include <stddef.h>

#define ML_REMOTE_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))
#define ML_REMOTE_COUNT(array) (sizeof(array) / sizeof *(array))

/* A zeroed one is empty. */
typedef struct ml_texts {
    struct ml_texts_item *last;
    bool failed;
} ml_texts;

void ml_texts_free(ml_texts *texts);

/* Zeroed memory for `length` characters and their end, or NULL. */
char *ml_texts_reserve(ml_texts *texts, size_t length);

const char *ml_texts_copy(ml_texts *texts, const char *start, size_t length);
const char *ml_texts_format(ml_texts *texts, const char *format, ...) ML_REMOTE_PRINTF(2);

/* Without the white space at both ends. */
const char *ml_texts_trim(ml_texts *texts, const char *start, size_t length);

/* Percent-encodes all but letters, digits, "-._~" and the characters in `kept`. That is also the
 * canonical form of AWS's signatures. */
const char *ml_texts_encode(ml_texts *texts, const char *text, const char *kept);

/* Undoes percent-encoding, except of NUL. */
const char *ml_texts_decode(ml_texts *texts, const char *text);

/* What follows `prefix` in `text`; NULL if that starts otherwise. */
const char *ml_texts_after(const char *text, const char *prefix);

#endif
