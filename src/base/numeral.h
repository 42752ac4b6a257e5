/* Numbers that a file spells out, read the same in every locale. The text needs no NUL after it. */
#ifndef ML_BASE_NUMERAL_H
#define ML_BASE_NUMERAL_H

#include <stddef.h>
#include <stdint.h>

typedef enum ml_numeral {
    ML_NUMERAL_FITS,
    ML_NUMERAL_MALFORMED,
    ML_NUMERAL_TOO_BIG,  /* only an integer */
    ML_NUMERAL_NO_MEMORY /* only a real */
} ml_numeral;

/* Decimal digits, with or without a minus before them. */
ml_numeral ml_parse_integer(const char *text, size_t length, int64_t *integer);

/* What strtod takes, rounded to the nearest double or to an infinity. */
ml_numeral ml_parse_real(const char *text, size_t length, double *real);

/* 16 for anything but a hexadecimal digit. */
static inline unsigned ml_hex_digit(char byte) {
    unsigned digit = (unsigned)(byte - '0'), letter = (unsigned)((byte | 0x20) - 'a');
    return digit < 10 ? digit : letter < 6 ? letter + 10 : 16;
}

#endif
