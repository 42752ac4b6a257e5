#include "base/numeral.h"

#include <locale.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

ml_numeral ml_parse_integer(const char *text, size_t length, int64_t *integer) {
    bool negative = length > 0 && text[0] == '-', too_big = false;
    if (length == negative) return ML_NUMERAL_MALFORMED;
    int64_t sum = 0;
    for (size_t i = negative; i < length; i++) {
        int digit = text[i] - '0';
        if (digit < 0 || digit > 9) return ML_NUMERAL_MALFORMED;
        too_big |= __builtin_mul_overflow(sum, 10, &sum);
        too_big |= __builtin_add_overflow(sum, negative ? -digit : digit, &sum);
    }
    *integer = sum;
    return too_big ? ML_NUMERAL_TOO_BIG : ML_NUMERAL_FITS;
}

ml_numeral ml_parse_real(const char *text, size_t length, double *real) {
    char few[64], *copy = length < sizeof few ? few : malloc(length + 1), *end;
    locale_t plain = copy ? newlocale(LC_ALL_MASK, "C", (locale_t)0) : (locale_t)0;
    ml_numeral found = ML_NUMERAL_NO_MEMORY;
    if (plain) {
        memcpy(copy, text, length);
        copy[length] = '\0';
        *real = strtod_l(copy, &end, plain);
        found = length > 0 && end == copy + length ? ML_NUMERAL_FITS : ML_NUMERAL_MALFORMED;
        freelocale(plain);
    }
    if (copy != few) free(copy);
    return found;
}
