#include "transfer/float8.h"

#include <string.h>

enum {
    FLOAT_INFINITY = 0x7f800000,
    FLOAT_NAN = 0x7fc00000
};

typedef enum specials {
    IEEE,             /* the top exponent holds infinity and NaN */
    NAN_AT_TOP,       /* finite, but for the largest pattern */
    NAN_AT_MINUS_ZERO /* finite, with one zero */
} specials;

typedef struct encoding {
    unsigned exponent_bits, mantissa_bits, bias;
    specials specials;
} encoding;

static encoding encoding_of(maploc_dtype dtype) {
    switch (dtype) {
    case MAPLOC_FLOAT8_E4M3FN: return (encoding){4, 3, 7, NAN_AT_TOP};
    case MAPLOC_FLOAT8_E4M3FNUZ: return (encoding){4, 3, 8, NAN_AT_MINUS_ZERO};
    case MAPLOC_FLOAT8_E5M2: return (encoding){5, 2, 15, IEEE};
    case MAPLOC_FLOAT8_E5M2FNUZ: return (encoding){5, 2, 16, NAN_AT_MINUS_ZERO};
    case MAPLOC_FLOAT8_E5M3FNU: return (encoding){5, 3, 15, NAN_AT_TOP};
    default: return (encoding){8, 0, 127, NAN_AT_TOP};
    }
}

static uint32_t magnitude_of(const encoding *kind, uint32_t exponent, uint32_t mantissa) {
    if (exponent > 0)
        return (exponent + 127 - kind->bias) << 23 | mantissa << (23 - kind->mantissa_bits);
    if (kind->mantissa_bits == 0) return 0x400000; /* e8m0 has no zero: this is 2^-127 */
    float subnormal = (float)mantissa / (float)(1u << (kind->bias - 1 + kind->mantissa_bits));
    uint32_t bits;
    memcpy(&bits, &subnormal, sizeof bits);
    return bits;
}

void ml_float8_table(maploc_dtype dtype, uint32_t table[256]) {
    encoding kind = encoding_of(dtype);
    uint32_t largest = (1u << (kind.exponent_bits + kind.mantissa_bits)) - 1;
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t sign = byte > largest ? 0x80000000 : 0, rest = byte & largest;
        uint32_t exponent = rest >> kind.mantissa_bits;
        uint32_t mantissa = rest & ((1u << kind.mantissa_bits) - 1);
        if (kind.specials == IEEE && exponent == largest >> kind.mantissa_bits)
            table[byte] = sign | (mantissa ? FLOAT_NAN : FLOAT_INFINITY);
        else if (kind.specials == NAN_AT_TOP ? rest == largest
                                             : kind.specials == NAN_AT_MINUS_ZERO && byte == 0x80)
            table[byte] = FLOAT_NAN;
        else
            table[byte] = sign | magnitude_of(&kind, exponent, mantissa);
    }
}
