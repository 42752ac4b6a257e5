#include "output/text.h"

#include "arithmetic.h"

#include <string.h>
#include <strings.h>
#include <wchar.h>

static bool is_unsafe(uint32_t code) {
    static const uint32_t ranges[][2] = {{0, 0x1f},        {0x7f, 0x9f},     {0x61c, 0x61c},
                                         {0x200e, 0x200f}, {0x2028, 0x202e}, {0x2066, 0x2069}};
    for (size_t i = 0; i < COUNT(ranges) && code >= ranges[i][0]; i++)
        if (code <= ranges[i][1]) return true;
    return false;
}

character next_character(const char *text, size_t available) {
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;
    uint32_t code = bytes[0];
    const character malformed = {CHARACTER_MALFORMED, code, 1};
    size_t length = 1;
    if (code >= 0x80) {
        length = code >= 0xf0 ? 4 : code >= 0xe0 ? 3 : 2;
        if (code < 0xc0 || code > 0xf4 || length > available) return malformed;
        code &= 0x7fu >> length;
        for (size_t i = 1; i < length; i++) {
            if ((bytes[i] & 0xc0) != 0x80) return malformed;
            code = code << 6 | (bytes[i] & 0x3fu);
        }
        bool surrogate = code >= 0xd800 && code <= 0xdfff;
        if (code < least[length] || code > 0x10ffff || surrogate) return malformed;
    }
    return (character){is_unsafe(code) ? CHARACTER_UNSAFE : CHARACTER_PLAIN, code, length};
}

void print_text(FILE *out, const char *text, size_t length) {
    size_t written = 0;
    for (size_t at = 0; at < length;) {
        character next = next_character(text + at, length - at);
        if (next.kind != CHARACTER_PLAIN) {
            fwrite(text + written, 1, at - written, out);
            fprintf(out, next.length == 1 ? "\\x%02x" : "\\u%04x", (unsigned)next.code);
            written = at + next.length;
        }
        at += next.length;
    }
    fwrite(text + written, 1, length - written, out);
}

void print_string(FILE *out, const char *text) {
    print_text(out, text, strlen(text));
}

size_t text_width(const char *text) {
    size_t width = 0, length = strlen(text);
    for (size_t at = 0; at < length;) {
        character next = next_character(text + at, length - at);
        int columns = next.length == 1 ? 1 : wcwidth((wchar_t)next.code);
        width += columns < 0 ? 1 : (size_t)columns;
        at += next.length;
    }
    return width;
}

bool has_ending(const char *text, const char *ending) {
    size_t length = strlen(text), wanted = strlen(ending);
    return length >= wanted && strcasecmp(text + length - wanted, ending) == 0;
}

char *trim_spaces(char *text) {
    if (!text) return NULL;
    text += strspn(text, " \t");
    size_t length = strlen(text);
    while (length > 0 && strchr(" \t", text[length - 1])) text[--length] = '\0';
    return text;
}

size_text size_name(uint64_t nbytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double amount = (double)nbytes;
    size_t unit = 0;
    while (amount >= 1024) {
        amount /= 1024;
        unit++;
    }
    size_text name;
    snprintf(name.text, sizeof name.text, "%.*f %s", unit ? 2 : 0, amount, units[unit]);
    return name;
}

size_text count_name(uint64_t count) {
    static const char *const units[] = {"", " K", " M", " B", " T"};
    double amount = (double)count;
    size_t unit = 0;
    while (count >= 10000 && amount >= 999.5 && unit + 1 < COUNT(units)) {
        amount /= 1000;
        unit++;
    }
    int decimals = unit == 0 || amount >= 99.95 ? 0 : amount >= 9.995 ? 1 : 2;
    size_text name;
    snprintf(name.text, sizeof name.text, "%.*f%s", decimals, amount, units[unit]);
    return name;
}

const char *plural(size_t count) {
    return count == 1 ? "" : "s";
}
