/* For json_against_python.py. Each line of input is a text in hexadecimal, and each line of output
 * is what it parses to, or "refused". */
#include "base/json.h"
#include "base/numeral.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static void dump_text(const char *text, size_t length) {
    putchar('s');
    for (size_t i = 0; i < length; i++) printf("%02x", (unsigned char)text[i]);
}

/* NOLINTNEXTLINE(misc-no-recursion): the depth is limited */
static void dump(const ml_json *json) {
    if (json->key) dump_text(json->key, json->key_length);
    if (json->key) putchar(':');
    switch (json->kind) {
    case ML_JSON_NULL: printf("None"); break;
    case ML_JSON_BOOL: printf("%s", json->integer ? "True" : "False"); break;
    case ML_JSON_INT: printf("%" PRId64, json->integer); break;
    case ML_JSON_BIG_INT: printf("big%s", json->text); break;
    case ML_JSON_FLOAT: printf("f%" PRIx64, isnan(json->real) ? 1 : (uint64_t)json->integer); break;
    case ML_JSON_STRING: dump_text(json->text, json->length); break;
    default:
        putchar(json->kind == ML_JSON_LIST ? '[' : '{');
        for (size_t i = 0; i < json->count; i++) dump(&json->items[i]);
        putchar(')');
    }
    putchar(' ');
}

int main(void) {
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t digits; (digits = getline(&line, &capacity, stdin)) > 0; putchar('\n')) {
        ml_json_input input = {line, (size_t)digits / 2, .most_depth = 99, .most_values = 9999};
        for (size_t i = 0; i < input.length; i++)
            line[i] = (char)(ml_hex_digit(line[2 * i]) << 4 | ml_hex_digit(line[2 * i + 1]));
        ml_arena arena = {0};
        const ml_json *root;
        maploc_error error;
        if (ml_json_parse(&input, &arena, &root, &error) == MAPLOC_OK)
            dump(root);
        else
            printf("refused");
        ml_arena_free(&arena);
    }
    free(line);
    return 0;
}
