/* The portable kernels. Rounding is to nearest even; a NaN keeps its sign and becomes quiet. */
#include "transfer/kernels.h"

#include <stdint.h>
#include <string.h>

static uint32_t float_of_half(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, rest = half & 0x7fffu;
    if (rest >= 0x7c00) return sign | 0x7f800000 | rest << 13 | (rest > 0x7c00 ? 0x400000 : 0);
    if (rest >= 0x400) return sign | ((rest << 13) + ((127 - 15) << 23));
    float subnormal = (float)rest * 0x1p-24f;
    memcpy(&rest, &subnormal, sizeof rest);
    return sign | rest;
}

static uint32_t shift_to_nearest_even(uint32_t value, unsigned by) {
    return (value + (1u << (by - 1)) - 1 + (value >> by & 1)) >> by;
}

static uint16_t half_of_float(uint32_t bits) {
    uint32_t sign = bits >> 16 & 0x8000, rest = bits & 0x7fffffff, exponent = rest >> 23;
    if (rest > 0x7f800000) return (uint16_t)(sign | 0x7e00 | (rest >> 13 & 0x3ff));
    if (exponent > 127 + 15) return (uint16_t)(sign | 0x7c00);
    if (exponent > 127 - 15)
        return (uint16_t)(sign | shift_to_nearest_even(rest - ((127 - 15) << 23), 13));
    if (exponent < 127 - 25) return (uint16_t)sign;
    return (uint16_t)(sign | shift_to_nearest_even((rest & 0x7fffff) | 0x800000, 126 - exponent));
}

static uint32_t float_of_bfloat(uint16_t bfloat) {
    return (uint32_t)bfloat << 16;
}

static uint16_t bfloat_of_float(uint32_t bits) {
    if ((bits & 0x7fffffff) > 0x7f800000) return (uint16_t)(bits >> 16 | 0x40);
    return (uint16_t)shift_to_nearest_even(bits, 16);
}

static float odd_float_of_double(uint64_t bits) {
    double odd;
    bits = ML_ROUND_TO_ODD(bits);
    memcpy(&odd, &bits, sizeof odd);
    return (float)odd;
}

#define KERNEL(name, from_type, to_type, convert)                                                  \
    static void name(unsigned char *to, const unsigned char *from, size_t count) {                 \
        for (size_t i = 0; i < count; i++) {                                                       \
            from_type value;                                                                       \
            memcpy(&value, from + i * sizeof value, sizeof value);                                 \
            to_type result = convert(value);                                                       \
            memcpy(to + i * sizeof result, &result, sizeof result);                                \
        }                                                                                          \
    }

KERNEL(widen_float16, uint16_t, uint32_t, float_of_half)
KERNEL(narrow_float16, uint32_t, uint16_t, half_of_float)
KERNEL(widen_bfloat16, uint16_t, uint32_t, float_of_bfloat)
KERNEL(narrow_bfloat16, uint32_t, uint16_t, bfloat_of_float)
KERNEL(from_float64, double, float, (float))
KERNEL(to_float64, float, double, (double))
KERNEL(from_float64_for_16_bits, uint64_t, float, odd_float_of_double)
KERNEL(swap16, uint16_t, uint16_t, __builtin_bswap16)
KERNEL(swap32, uint32_t, uint32_t, __builtin_bswap32)
KERNEL(swap64, uint64_t, uint64_t, __builtin_bswap64)

static void widen_bytes(unsigned char *to, const unsigned char *from, size_t count,
                        const ml_byte_values *values) {
    for (size_t i = 0; i < count; i++)
        memcpy(to + 4 * i, &(uint32_t){float_of_bfloat(values->bits[from[i]])}, 4);
}

static void stream(unsigned char *to, const unsigned char *from, size_t count) {
    memcpy(to, from, count);
}

static void multiply(float *values, size_t count, const float *factors, size_t block,
                     size_t stride) {
    for (size_t i = 0, at = 0; i < count; at += stride)
        for (size_t left = block; left > 0 && i < count; left--) values[i++] *= factors[at];
}

#define TRANSPOSER(name, size)                                                                     \
    static void name(unsigned char *to, size_t to_pitch, const unsigned char *from,                \
                     size_t from_pitch, size_t rows, size_t columns) {                             \
        for (size_t row = 0; row < rows; row++)                                                    \
            for (size_t column = 0; column < columns; column++)                                    \
                memcpy(to + column * to_pitch + row * (size),                                      \
                       from + row * from_pitch + column * (size), size);                           \
    }

TRANSPOSER(transpose8, 1)
TRANSPOSER(transpose16, 2)
TRANSPOSER(transpose32, 4)
TRANSPOSER(transpose64, 8)

const ml_kernels ml_portable_kernels = {widen_float16,
                                        narrow_float16,
                                        widen_bfloat16,
                                        narrow_bfloat16,
                                        from_float64,
                                        to_float64,
                                        from_float64_for_16_bits,
                                        swap16,
                                        swap32,
                                        swap64,
                                        widen_bytes,
                                        multiply,
                                        stream,
                                        {transpose8, transpose16, transpose32, transpose64}};
