/* The leaves of JSON output, also for names that are not UTF-8 and for integers past 64 bits. */
#ifndef CLI_OUTPUT_JSON_H
#define CLI_OUTPUT_JSON_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

/* A quoted string that is safe on a terminal. A malformed byte becomes U+FFFD. */
void print_json_text(FILE *out, const char *text, size_t length);
void print_json_string(FILE *out, const char *text);

/* Reads back as the same float, never as an integer. NaN and the infinities are strings. */
void print_json_float(FILE *out, double number);

void print_json_integers(FILE *out, const int64_t *numbers, size_t count);
const char *bool_name(bool truth);

/* A further member of an object: `, "key": "text"`. Nothing if `text` is NULL. */
void print_json_member(FILE *out, const char *key, const char *text);

/* What precedes an element of a list that has a line for each. */
void print_json_next_line(FILE *out, size_t position);

#endif
