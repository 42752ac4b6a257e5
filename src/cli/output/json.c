#include "output/json.h"

#include "output/text.h"

#include <assert.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static void print_escape(FILE *out, character escaped) {
    if (escaped.kind == CHARACTER_PLAIN)
        fprintf(out, "\\%c", (char)escaped.code);
    else if (escaped.kind == CHARACTER_MALFORMED)
        fputs("\\ufffd", out);
    else if (escaped.code == '\n')
        fputs("\\n", out);
    else
        fprintf(out, "\\u%04x", (unsigned)escaped.code);
}

void print_json_text(FILE *out, const char *text, size_t length) {
    size_t written = 0;
    fputc('"', out);
    for (size_t at = 0; at < length;) {
        character next = next_character(text + at, length - at);
        if (next.kind != CHARACTER_PLAIN || next.code == '"' || next.code == '\\') {
            fwrite(text + written, 1, at - written, out);
            print_escape(out, next);
            written = at + next.length;
        }
        at += next.length;
    }
    fwrite(text + written, 1, length - written, out);
    fputc('"', out);
}

void print_json_string(FILE *out, const char *text) {
    print_json_text(out, text, strlen(text));
}

/* 32 would do, but gcc cannot tell that the digits are few, and warns. */
enum {
    FLOAT_TEXT_BYTES = DBL_MAX_10_EXP + 12
};

/* %g drops trailing zeros, so DBL_DIG digits find every shorter form of a normal number. */
static int fewest_digits(double number) {
    int least = fpclassify(number) == FP_SUBNORMAL ? 1 : DBL_DIG, enough = DBL_DECIMAL_DIG;
    while (least < enough) {
        int digits = (least + enough - 1) / 2;
        assert(digits > 0 && digits < DBL_DECIMAL_DIG);
        char text[FLOAT_TEXT_BYTES];
        snprintf(text, sizeof text, "%.*g", digits, number);
        if (strtod(text, NULL) == number)
            enough = digits;
        else
            least = digits + 1;
    }
    return enough;
}

void print_json_float(FILE *out, double number) {
    if (!isfinite(number)) {
        print_json_string(out, isnan(number) ? "NaN" : number > 0 ? "Infinity" : "-Infinity");
        return;
    }
    char text[FLOAT_TEXT_BYTES];
    snprintf(text, sizeof text, "%.*g", fewest_digits(number), number);
    fputs(text, out);
    if (!strpbrk(text, ".e")) fputs(".0", out);
}

void print_json_integers(FILE *out, const int64_t *numbers, size_t count) {
    fputc('[', out);
    for (size_t i = 0; i < count; i++) fprintf(out, i ? ", %" PRId64 : "%" PRId64, numbers[i]);
    fputc(']', out);
}

const char *bool_name(bool truth) {
    return truth ? "true" : "false";
}

void print_json_member(FILE *out, const char *key, const char *text) {
    if (!text) return;
    fprintf(out, ", \"%s\": ", key);
    print_json_string(out, text);
}

void print_json_next_line(FILE *out, size_t position) {
    fputs(position ? ",\n  " : "\n  ", out);
}
