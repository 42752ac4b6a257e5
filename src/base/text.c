#include "base/text.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

/* Of a UTF-8 sequence of two bytes or more. */
static uint32_t code_point(const unsigned char *bytes, size_t length) {
    uint32_t point = bytes[0] & (0x7fu >> length);
    for (size_t i = 1; i < length; i++) point = point << 6 | (bytes[i] & 0x3fu);
    return point;
}

size_t ml_utf8_length(const char *text, size_t available) {
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;
    if (available == 0) return 0;
    if (bytes[0] < 0x80) return 1;
    size_t length = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;
    if (bytes[0] < 0xc0 || bytes[0] > 0xf4 || length > available) return 0;
    for (size_t i = 1; i < length; i++)
        if ((bytes[i] & 0xc0) != 0x80) return 0;
    uint32_t point = code_point(bytes, length);
    bool surrogate = point >= 0xd800 && point <= 0xdfff;
    return point < smallest[length] || point > 0x10ffff || surrogate ? 0 : length;
}

bool ml_is_utf8(const char *text, size_t length) {
    for (size_t at = 0, step; at < length; at += step)
        if ((step = ml_utf8_length(text + at, length - at)) == 0) return false;
    return true;
}

/* Terminals act on the C1 controls, U+0080 to U+009F, too. */
static bool is_control(const unsigned char *character) {
    return character[0] < 0x20 || character[0] == 0x7f ||
           (character[0] == 0xc2 && character[1] < 0xa0);
}

/* The bidirectional controls and the line separators, with which a name could disguise the rest of
 * a message. */
static bool reorders_text(uint32_t point) {
    return point == 0x61c || point == 0x200e || point == 0x200f ||
           (point >= 0x2028 && point <= 0x202e) || (point >= 0x2066 && point <= 0x2069);
}

size_t ml_printable(char *out, size_t capacity, const char *text) {
    size_t used = 0;
    for (size_t left = strlen(text); left > 0;) {
        const unsigned char *bytes = (const unsigned char *)text;
        size_t length = ml_utf8_length(text, left), written = length;
        char escape[16];
        const char *shown = escape;
        if (length == 0 || is_control(bytes)) {
            length = 1;
            written = (size_t)snprintf(escape, sizeof escape, "\\x%02x", bytes[0]);
        } else if (length > 1 && reorders_text(code_point(bytes, length))) {
            written = (size_t)snprintf(escape, sizeof escape, "\\u%04x",
                                       (unsigned)code_point(bytes, length));
        } else {
            shown = text;
        }
        if (written >= capacity - used) break;
        memcpy(out + used, shown, written);
        used += written;
        text += length;
        left -= length;
    }
    out[used] = '\0';
    return used;
}

ml_size_text ml_size_name(uint64_t nbytes) {
    ml_size_text name;
    if (nbytes < 1024) {
        snprintf(name.text, sizeof name.text, "%u byte%s", (unsigned)nbytes,
                 nbytes == 1 ? "" : "s");
        return name;
    }
    size_t unit = 0;
    for (; nbytes >= 1024 * 1024; unit++) nbytes /= 1024;
    /* Integers only: the caller's locale must not choose the decimal point. */
    unsigned hundredths = (unsigned)((nbytes * 100 + 512) / 1024);
    snprintf(name.text, sizeof name.text, "%u.%02u %ciB", hundredths / 100, hundredths % 100,
             "KMGTPE"[unit]);
    return name;
}
