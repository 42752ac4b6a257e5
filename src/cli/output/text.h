/* Text for a terminal, from bytes that a stranger may have chosen. */
#ifndef CLI_OUTPUT_TEXT_H
#define CLI_OUTPUT_TEXT_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

typedef enum character_kind {
    CHARACTER_PLAIN,
    CHARACTER_UNSAFE,   /* a control, or a mark that reorders text */
    CHARACTER_MALFORMED /* one byte that starts no UTF-8 sequence */
} character_kind;

typedef struct character {
    character_kind kind;
    uint32_t code;
    size_t length; /* in bytes, at least 1 */
} character;

/* The character at the start of `text`, of which at least one byte is available. */
character next_character(const char *text, size_t available);

/* Write all but plain characters as \xNN or \uNNNN. */
void print_text(FILE *out, const char *text, size_t length);
void print_string(FILE *out, const char *text);

/* The columns that escaped text takes. */
size_t text_width(const char *text);

/* Whether `text` ends so, in either case. */
bool has_ending(const char *text, const char *ending);

/* Cuts the spaces off both ends, in place. NULL stays NULL. */
char *trim_spaces(char *text);

typedef struct size_text {
    char text[24];
} size_text;

/* "312 B", "1.50 GiB". */
size_text size_name(uint64_t nbytes);

/* "512", "25.6 M", "8.03 B" for billions. */
size_text count_name(uint64_t count);

/* The ending of a regular plural. */
const char *plural(size_t count);

#endif
