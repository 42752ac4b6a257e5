#include "texts.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct ml_texts_item {
    struct ml_texts_item *before;
    char text[];
};

void ml_texts_free(ml_texts *texts) {
    while (texts->last) {
        struct ml_texts_item *item = texts->last;
        texts->last = item->before;
        free(item);
    }
}

char *ml_texts_reserve(ml_texts *texts, size_t length) {
    struct ml_texts_item *item = calloc(1, sizeof *item + length + 1);
    if (!item) {
        texts->failed = true;
        return NULL;
    }
    item->before = texts->last;
    texts->last = item;
    return item->text;
}

const char *ml_texts_copy(ml_texts *texts, const char *start, size_t length) {
    char *text = ml_texts_reserve(texts, length);
    return text ? memcpy(text, start, length) : "";
}

const char *ml_texts_format(ml_texts *texts, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    texts->failed |= length < 0;
    char *text = length < 0 ? NULL : ml_texts_reserve(texts, (size_t)length);
    if (!text) return "";
    va_start(arguments, format);
    vsnprintf(text, (size_t)length + 1, format, arguments);
    va_end(arguments);
    return text;
}

const char *ml_texts_trim(ml_texts *texts, const char *start, size_t length) {
    for (; length > 0 && strchr(" \t\r\n", *start); length--) start++;
    while (length > 0 && strchr(" \t\r\n", start[length - 1])) length--;
    return ml_texts_copy(texts, start, length);
}

const char *ml_texts_encode(ml_texts *texts, const char *text, const char *kept) {
    char *encoded = ml_texts_reserve(texts, 3 * strlen(text)), *to = encoded;
    if (!encoded) return "";
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        if ((*at < 128 && isalnum(*at)) || strchr("-._~", *at) || strchr(kept, *at))
            *to++ = (char)*at;
        else
            to += snprintf(to, 4, "%%%02X", *at);
    }
    return encoded;
}

const char *ml_texts_decode(ml_texts *texts, const char *text) {
    char *decoded = ml_texts_reserve(texts, strlen(text)), *to = decoded;
    if (!decoded) return "";
    for (; *text; text++) {
        long byte = 0;
        if (*text == '%' && isxdigit((unsigned char)text[1]) && isxdigit((unsigned char)text[2]))
            byte = strtol((char[]){text[1], text[2], '\0'}, NULL, 16);
        *to++ = (char)(byte ? byte : *text);
        if (byte) text += 2;
    }
    return decoded;
}

const char *ml_texts_after(const char *text, const char *prefix) {
    size_t length = strlen(prefix);
    return strncmp(text, prefix, length) == 0 ? text + length : NULL;
}
