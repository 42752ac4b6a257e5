/* The tokens of JSON, for base/json.c alone: strings, numbers and words, and the errors that name
 * one. */
#ifndef ML_BASE_JSON_TOKEN_H
#define ML_BASE_JSON_TOKEN_H

#include "base/json.h"

typedef struct ml_json_cursor {
    ml_json_input *input;
    size_t at;
    maploc_error *error;
} ml_json_cursor;

/* Passes white space, and gives the byte after it, or NUL at the end. */
static inline char ml_json_peek(ml_json_cursor *in) {
    for (; in->at < in->input->length; in->at++) {
        char next = in->input->text[in->at];
        if (next != ' ' && next != '\n' && next != '\r' && next != '\t') return next;
    }
    return '\0';
}

/* Reads the string, number or word at the cursor into the kind and the contents of `value`. */
maploc_status ml_json_scalar(ml_json_cursor *in, ml_arena *arena, ml_json *value);

/* Refuses the token at the cursor, in place of which `wanted` should stand. */
maploc_status ml_json_unexpected(ml_json_cursor *in, const char *wanted);

#endif
