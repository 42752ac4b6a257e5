/* Text: starts and ends, UTF-8, and wording for people. */
#ifndef ML_BASE_TEXT_H
#define ML_BASE_TEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

static inline bool ml_starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

static inline bool ml_ends_with(const char *text, const char *end) {
    size_t length = strlen(text);
    return length >= strlen(end) && strcmp(text + length - strlen(end), end) == 0;
}

/* The length of the well-formed UTF-8 character at the start of `text`, or 0. */
size_t ml_utf8_length(const char *text, size_t available);
bool ml_is_utf8(const char *text, size_t length);

/* Copies `text`, writing control characters and malformed UTF-8 as \xNN, and the marks that
 * reorder text as \uNNNN. Stops at a whole character when `capacity` (at least 1) runs out, and
 * returns the length written. */
size_t ml_printable(char *out, size_t capacity, const char *text);

typedef struct ml_size_text {
    char text[32];
} ml_size_text;

/* "312 bytes", "1.50 GiB". */
ml_size_text ml_size_name(uint64_t nbytes);

#endif
