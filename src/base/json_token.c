#include "base/json_token.h"

#include "base/checked.h"
#include "base/numeral.h"
#include "base/text.h"
#include "base/utf8.h"

#include <math.h>

static const char escape_letters[] = "\"\\/bfnrt", escape_meanings[] = "\"\\/\b\f\n\r\t";

static bool is_digit(char byte) {
    return byte >= '0' && byte <= '9';
}

static bool is_letter(char byte) {
    return (byte | 0x20) >= 'a' && (byte | 0x20) <= 'z';
}

/* NUL past the end. */
static char byte_at(const ml_json_cursor *in, size_t at) {
    return (char)(at < in->input->length ? in->input->text[at] : '\0');
}

static size_t pass_all(const ml_json_cursor *in, size_t at, bool (*is_wanted)(char)) {
    while (is_wanted(byte_at(in, at))) at++;
    return at;
}

static maploc_status fail_at(const ml_json_cursor *in, size_t position, const char *fault) {
    ml_error_set(in->error, MAPLOC_ERROR_CORRUPT, "%s", fault);
    in->error->position = (int64_t)position;
    return MAPLOC_ERROR_CORRUPT;
}

static maploc_status fail_in_string(const ml_json_cursor *in, size_t position, const char *fault) {
    if (position < in->input->length) return fail_at(in, position, fault);
    in->input->fault = ML_JSON_TRUNCATED;
    return fail_at(in, in->input->length, "the end of file lies within a string");
}

/* `at` is the first byte that does not fit. */
static maploc_status fail_escape(const ml_json_cursor *in, size_t at) {
    size_t left = in->input->length - at;
    bool is_character = left > 0 && ml_utf8_length(in->input->text + at, left) > 0;
    return fail_in_string(in, at + is_character,
                          "a malformed escape (a backslash itself is written \\\\)");
}

/* Moves `*at` from a backslash to the byte after its escape. */
static maploc_status pass_escape(const ml_json_cursor *in, size_t *at) {
    char letter = byte_at(in, ++*at);
    if (letter != 'u' && !(letter && strchr(escape_letters, letter))) return fail_escape(in, *at);
    for (int i = 0; letter == 'u' && i < 4; i++)
        if (ml_hex_digit(byte_at(in, ++*at)) > 15) return fail_escape(in, *at);
    ++*at;
    return MAPLOC_OK;
}

/* Judges the string at the cursor, and finds the byte after its closing quote. */
static maploc_status measure_string(const ml_json_cursor *in, size_t *end, bool *has_escapes) {
    const char *text = in->input->text;
    size_t at = in->at + 1, length = in->input->length;
    *has_escapes = false;
    while (at < length && text[at] != '"') {
        unsigned char next = (unsigned char)text[at];
        if (next >= ' ' && next < 0x80 && next != '\\') {
            at++;
        } else if (next == '\\') {
            *has_escapes = true;
            ML_TRY(pass_escape(in, &at));
        } else if (next < ' ') {
            return fail_in_string(in, at, "a string has a line break or another control character");
        } else {
            size_t character = ml_utf8_length(text + at, length - at);
            if (character == 0) return fail_in_string(in, at, "a string is not UTF-8");
            at += character;
        }
    }
    *end = at + 1;
    return at < length ? MAPLOC_OK : fail_in_string(in, at, "");
}

/* The number in the \uXXXX at `escape`. */
static uint32_t code_unit(const char *escape) {
    uint32_t unit = 0;
    for (int i = 2; i < 6; i++) unit = unit << 4 | ml_hex_digit(escape[i]);
    return unit;
}

/* Takes what measure_string has passed. The result is never longer. */
static size_t unescape(char *out, const char *at, const char *end) {
    size_t length = 0;
    while (at < end) {
        if (*at != '\\') {
            out[length++] = *at++;
        } else if (at[1] != 'u') {
            out[length++] = escape_meanings[strchr(escape_letters, at[1]) - escape_letters];
            at += 2;
        } else {
            uint32_t point = code_unit(at);
            at += 6;
            if ((point & 0xfc00) == 0xd800 && at[0] == '\\' && at[1] == 'u' &&
                (code_unit(at) & 0xfc00) == 0xdc00) { /* a surrogate pair */
                point = 0x10000 + ((point & 0x3ff) << 10 | (code_unit(at) & 0x3ff));
                at += 6;
            }
            length += ml_utf8_write(out + length, point);
        }
    }
    return length;
}

static maploc_status read_string(ml_json_cursor *in, ml_arena *arena, ml_json *value) {
    size_t end;
    bool has_escapes;
    ML_TRY(measure_string(in, &end, &has_escapes));
    const char *spelling = in->input->text + in->at + 1;
    size_t length = end - in->at - 2;
    char *text = ml_arena_text(arena, spelling, length);
    if (!text) return ml_fail_memory(in->error);
    if (has_escapes) {
        length = unescape(text, spelling, spelling + length);
        text[length] = '\0';
        if (in->input->refuse_nul && strlen(text) != length)
            return fail_at(in, end, "no string here can hold \\u0000");
    }
    value->kind = ML_JSON_STRING;
    value->text = text;
    value->length = length;
    in->at = end;
    return MAPLOC_OK;
}

typedef struct token {
    size_t end; /* of as much as is well-formed */
    enum {
        OTHER,
        INTEGER,
        FRACTION, /* a number with a point or an exponent */
        WORD
    } kind;
} token;

static token measure_number(const ml_json_cursor *in, size_t digits) {
    size_t at = pass_all(in, digits, is_digit);
    if (at == digits) return (token){at, OTHER};
    if (at > digits + 1 && byte_at(in, digits) == '0') return (token){digits + 1, OTHER};
    size_t integer_end = at;
    if (byte_at(in, at) == '.') {
        if (!is_digit(byte_at(in, ++at))) return (token){at, OTHER};
        at = pass_all(in, at, is_digit);
    }
    if (byte_at(in, at) == 'e' || byte_at(in, at) == 'E') {
        at += byte_at(in, at + 1) == '+' || byte_at(in, at + 1) == '-' ? 2 : 1;
        if (!is_digit(byte_at(in, at))) return (token){at, OTHER};
        at = pass_all(in, at, is_digit);
    }
    return (token){at, at == integer_end ? INTEGER : FRACTION};
}

/* The token at the cursor, which is no string. */
static token measure(const ml_json_cursor *in) {
    size_t left = in->input->length - in->at;
    char first = byte_at(in, in->at);
    size_t digits = in->at + (first == '-');
    if (is_letter(first) || byte_at(in, digits) == 'I')
        return (token){pass_all(in, digits, is_letter), WORD};
    if (first == '-' || is_digit(first)) return measure_number(in, digits);
    if (left == 0) return (token){in->at, OTHER};
    return (token){in->at + ml_utf8_length(in->input->text + in->at, left), OTHER};
}

/* For what people type by habit. */
static const char *hint(const ml_json_cursor *in) {
    char first = byte_at(in, in->at);
    size_t before = in->at;
    while (before > 0 && strchr(" \t\r\n", byte_at(in, before - 1))) before--;
    if ((first == '}' || first == ']') && before > 0 && byte_at(in, before - 1) == ',')
        return " (no comma may follow the last item)";
    if (first == '/' || first == '#') return " (JSON has no comments)";
    return first == '\'' ? " (strings take double quotes)" : "";
}

maploc_status ml_json_unexpected(ml_json_cursor *in, const char *wanted) {
    char first = byte_at(in, in->at);
    size_t end = measure(in).end;
    bool has_escapes;
    if (first == '"') ML_TRY(measure_string(in, &end, &has_escapes));
    fail_at(in, end, wanted);
    ml_error_append(in->error, " is expected, not ");
    if (in->at == in->input->length) {
        in->input->fault = ML_JSON_TRUNCATED;
        ml_error_append(in->error, "the end of file");
    } else if (first == '\0' || end == in->at) {
        ml_error_append(in->error, "the byte 0x%02x", (unsigned char)first);
    } else {
        ml_error_append(in->error, "'%.*s'%s", (int)ml_min(end - in->at, 40),
                        in->input->text + in->at, hint(in));
    }
    return MAPLOC_ERROR_CORRUPT;
}

static bool read_word(const char *text, size_t length, ml_json *value) {
    static const struct {
        const char *spelling;
        ml_json_kind kind;
        double number;
    } words[] = {{"null", ML_JSON_NULL, 0},
                 {"true", ML_JSON_BOOL, 1},
                 {"false", ML_JSON_BOOL, 0},
                 {"NaN", ML_JSON_FLOAT, NAN},
                 {"Infinity", ML_JSON_FLOAT, INFINITY},
                 {"-Infinity", ML_JSON_FLOAT, -INFINITY}};
    for (size_t i = 0; i < ML_COUNT_OF(words); i++) {
        if (strlen(words[i].spelling) != length || memcmp(words[i].spelling, text, length) != 0)
            continue;
        value->kind = words[i].kind;
        if (value->kind == ML_JSON_FLOAT)
            value->real = words[i].number;
        else
            value->integer = words[i].number != 0;
        return true;
    }
    return false;
}

/* False when out of memory. */
static bool read_number(const char *text, size_t length, bool is_integer, ml_arena *arena,
                        ml_json *value) {
    value->kind = ML_JSON_INT;
    if (is_integer && ml_parse_integer(text, length, &value->integer) == ML_NUMERAL_FITS)
        return true;
    value->kind = is_integer ? ML_JSON_BIG_INT : ML_JSON_FLOAT;
    if (!is_integer) return ml_parse_real(text, length, &value->real) == ML_NUMERAL_FITS;
    value->text = ml_arena_text(arena, text, length);
    value->length = length;
    return value->text != NULL;
}

maploc_status ml_json_scalar(ml_json_cursor *in, ml_arena *arena, ml_json *value) {
    if (byte_at(in, in->at) == '"') return read_string(in, arena, value);
    token next = measure(in);
    const char *text = in->input->text + in->at;
    size_t length = next.end - in->at;
    if (next.kind == INTEGER || next.kind == FRACTION) {
        if (!read_number(text, length, next.kind == INTEGER, arena, value))
            return ml_fail_memory(in->error);
    } else if (next.kind == OTHER || !read_word(text, length, value)) {
        return ml_json_unexpected(in, "a value");
    }
    in->at = next.end;
    return MAPLOC_OK;
}
