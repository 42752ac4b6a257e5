#include "scan.h"

#include <stdlib.h>
#include <string.h>

/* Writes UTF-8. What cannot stand in a C string becomes "?". */
static char *put_character(char *to, unsigned long code) {
    if (code == 0 || code > 0x10FFFF) code = '?';
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    static const unsigned char leads[] = {0, 0xC0, 0xE0, 0xF0};
    *to++ = (char)(leads[more] | code >> 6 * more);
    while (more-- > 0) *to++ = (char)(0x80 | (code >> 6 * more & 0x3F));
    return to;
}

/* Reads the entity at `at`. An "&" that starts none stands for itself. */
static unsigned long read_entity(const char **at) {
    static const char *const names[] = {"&amp;", "&lt;", "&gt;", "&quot;", "&apos;"};
    for (size_t i = 0; i < ML_REMOTE_COUNT(names); i++) {
        const char *rest = ml_texts_after(*at, names[i]);
        if (!rest) continue;
        *at = rest;
        return (unsigned char)"&<>\"'"[i];
    }
    const char *start = (*at)++;
    if (start[1] != '#') return '&';
    char *end;
    bool is_hex = start[2] == 'x';
    unsigned long code = strtoul(start + 2 + is_hex, &end, is_hex ? 16 : 10);
    if (*end != ';') return '&';
    *at = end + 1;
    return code;
}

const char *ml_scan_xml(const char **at, const char *name, ml_texts *texts) {
    const char *start = NULL;
    for (const char *tag = *at; !start && (tag = strchr(tag, '<'));) {
        const char *rest = ml_texts_after(++tag, name);
        if (rest && *rest == '>') start = rest + 1;
    }
    if (!start) return NULL;
    const char *end = start + strcspn(start, "<");
    char *text = ml_texts_reserve(texts, (size_t)(end - start)), *to = text;
    if (!text) return NULL;
    while (start < end) {
        if (*start == '&')
            to = put_character(to, read_entity(&start));
        else
            *to++ = *start++;
    }
    *at = end;
    return text;
}

/* The closing quote of the string that `quote` opens, or the end of the input. */
static const char *string_end(const char *quote) {
    const char *at = quote + 1;
    while (*at && *at != '"') at += at[0] == '\\' && at[1] ? 2 : 1;
    return at;
}

/* The value of "\uXXXX", or -1. */
static long read_code_unit(const char *at) {
    char digits[5] = {0};
    if (!ml_texts_after(at, "\\u") || strnlen(at, 6) < 6) return -1;
    memcpy(digits, at + 2, 4);
    return strspn(digits, "0123456789abcdefABCDEF") == 4 ? strtol(digits, NULL, 16) : -1;
}

static const char *read_string(const char *quote, ml_texts *texts) {
    static const char letters[] = "bfnrt", controls[] = "\b\f\n\r\t";
    const char *end = string_end(quote), *at = quote + 1;
    char *text = ml_texts_reserve(texts, (size_t)(end - at)), *to = text;
    while (text && at < end) {
        long code = read_code_unit(at);
        if (code >= 0) {
            at += 6;
            long low = (code & 0xFC00) == 0xD800 ? read_code_unit(at) : -1;
            if (low >= 0xDC00 && low < 0xE000) {
                code = 0x10000 + ((code & 0x3FF) << 10) + (low & 0x3FF);
                at += 6;
            }
            to = put_character(to, (unsigned long)code);
        } else if (at[0] == '\\' && at[1]) {
            const char *letter = strchr(letters, at[1]);
            *to++ = *(letter ? controls + (letter - letters) : at + 1);
            at += 2;
        } else {
            *to++ = *at++;
        }
    }
    return text;
}

static const char *skip_space(const char *at) {
    return at + strspn(at, " \t\r\n");
}

const char *ml_scan_json(ml_json_scan *scan, const char *key, long depth, ml_texts *texts) {
    while (*scan->at) {
        const char *start = scan->at++;
        scan->depth += (*start == '{' || *start == '[') - (*start == '}' || *start == ']');
        if (*start != '"') continue;
        const char *end = string_end(start);
        scan->at = skip_space(*end ? end + 1 : end);
        if (*scan->at != ':') continue;
        scan->at = skip_space(scan->at + 1);
        if (scan->depth == 1) scan->section = start;
        if (scan->depth == depth && *scan->at == '"' && ml_texts_after(start + 1, key) == end)
            return read_string(scan->at, texts);
    }
    return NULL;
}
