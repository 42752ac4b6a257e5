/* Sizes as people write them: a decimal number and a unit, in powers of 1000 or of 1024. */
#include "base/checked.h"
#include "base/error.h"

#include <string.h>

static const char digits[] = "0123456789";

/* Not toupper, which follows the locale. */
static bool is_letter(char character, char capital) {
    return character == capital || character == capital - 'A' + 'a';
}

/* 0 for what is no unit. */
static uint64_t unit_of(const char *text) {
    uint64_t unit = 1;
    for (size_t power = 0; power < 5; power++) {
        if (!is_letter(*text, "KMGTP"[power])) continue;
        bool binary = is_letter(*++text, 'I');
        text += binary;
        if (!*text) return 0;
        for (size_t i = 0; i <= power; i++) unit *= binary ? 1024 : 1000;
        break;
    }
    return text[is_letter(*text, 'B')] ? 0 : unit;
}

static bool read_size(const char *text, uint64_t *nbytes) {
    size_t whole_digits = strspn(text, digits);
    bool has_point = text[whole_digits] == '.';
    const char *fraction = text + whole_digits + has_point;
    size_t fraction_digits = strspn(fraction, digits);
    const char *rest = fraction + fraction_digits;
    uint64_t unit = unit_of(rest + (*rest == ' ' && rest[1]));
    if (!whole_digits || !unit || (has_point && (!fraction_digits || unit == 1))) return false;

    uint64_t whole = 0, part = 0;
    for (size_t i = 0; i < whole_digits; i++)
        if (!ml_multiply(whole, 10, &whole) || !ml_add(whole, (uint64_t)(text[i] - '0'), &whole))
            return false;
    while (fraction_digits-- > 0)
        part = (part + (uint64_t)(fraction[fraction_digits] - '0') * unit) / 10;
    if (!ml_multiply(whole, unit, &whole) || !ml_add(whole, part, &whole)) return false;
    *nbytes = whole;
    return true;
}

maploc_status maploc_size_parse(const char *text, uint64_t *nbytes, maploc_error *error) {
    maploc_error spare;
    error = ml_error_begin(error, &spare);
    if (text && nbytes && read_size(text, nbytes)) return MAPLOC_OK;
    return ml_fail(error, MAPLOC_ERROR_ARGUMENT,
                   "\"%.100s\" is no size; write bytes, or a number with KB, MB, GB, TB, KiB, MiB, "
                   "GiB or TiB, as in 1.5GiB",
                   text ? text : "");
}
