#include "write/builder.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

void ml_put(ml_builder *out, const void *data, size_t nbytes) {
    if (!out->failed) out->failed = !ml_bytes_append(&out->bytes, data, nbytes);
}

void ml_put_text(ml_builder *out, const char *text) {
    ml_put(out, text, strlen(text));
}

void ml_put_decimal(ml_builder *out, uint64_t number) {
    char digits[24];
    snprintf(digits, sizeof digits, "%" PRIu64, number);
    ml_put_text(out, digits);
}

void ml_put_little_endian(ml_builder *out, uint64_t number, size_t width) {
    for (size_t i = 0; i < width; i++)
        ml_put(out, &(unsigned char){(unsigned char)(number >> 8 * i)}, 1);
}

void ml_put_json_string(ml_builder *out, const char *text, size_t length) {
    ml_put_text(out, "\"");
    for (size_t i = 0; i < length; i++) {
        char escape[8];
        if ((unsigned char)text[i] < ' ') {
            snprintf(escape, sizeof escape, "\\u%04x", (unsigned)text[i]);
            ml_put_text(out, escape);
            continue;
        }
        if (text[i] == '"' || text[i] == '\\') ml_put_text(out, "\\");
        ml_put(out, &text[i], 1);
    }
    ml_put_text(out, "\"");
}

maploc_status ml_builder_status(const ml_builder *out, maploc_error *error) {
    return out->failed ? ml_fail_memory(error) : MAPLOC_OK;
}

void ml_builder_free(ml_builder *out) {
    free(out->bytes.items);
    *out = (ml_builder){0};
}
