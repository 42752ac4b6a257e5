/* The inner loops of conversions. Every set gives the same bits. */
#ifndef ML_TRANSFER_KERNELS_H
#define ML_TRANSFER_KERNELS_H

#include <stddef.h>
#include <stdint.h>

/* Converts `count` elements. Neither side need be aligned, and they do not overlap. */
typedef void (*ml_kernel)(unsigned char *to, const unsigned char *from, size_t count);

/* For each byte, the bfloat16 that it stands for. That is exact for float8 and int8. */
typedef struct ml_byte_values {
    uint16_t bits[256 + 1]; /* the last is only there to be loaded with its neighbour */
} ml_byte_values;

/* Gives float32. */
typedef void (*ml_byte_widener)(unsigned char *to, const unsigned char *from, size_t count,
                                const ml_byte_values *values);

/* Multiplies float32 values in place. Each `block` of them has the next factor, `stride` apart. */
typedef void (*ml_multiplier)(float *values, size_t count, const float *factors, size_t block,
                              size_t stride);

/* Makes each of the columns of `from` a row of `to`. Pitches are in bytes. */
typedef void (*ml_transposer)(unsigned char *to, size_t to_pitch, const unsigned char *from,
                              size_t from_pitch, size_t rows, size_t columns);

/* "widen" gives float32, and "narrow" takes it. */
typedef struct ml_kernels {
    ml_kernel widen_float16, narrow_float16;
    ml_kernel widen_bfloat16, narrow_bfloat16;
    ml_kernel from_float64, to_float64;
    ml_kernel from_float64_for_16_bits; /* such that narrowing the result rounds only once */
    ml_kernel swap16, swap32, swap64;
    ml_byte_widener widen_bytes;
    ml_multiplier multiply;
    /* Copies bytes past the cache where it can, which spares reading what they replace. Other
     * threads see them only after ml_end_streaming. */
    ml_kernel stream;
    ml_transposer transpose[4]; /* for elements of 1, 2, 4 and 8 bytes */
} ml_kernels;

/* Rounds a float64's bits to odd at 14 significant bits. That is two more than float16 has, so
 * it decides no tie, and few enough to be exact in float32 wherever bfloat16 is not yet zero. */
#define ML_DROPPED_BITS 0x7fffffffffu
#define ML_ROUND_TO_ODD(bits)                                                                      \
    (((bits) | (((bits)&ML_DROPPED_BITS) + ML_DROPPED_BITS)) & ~ML_DROPPED_BITS)

void ml_end_streaming(void);

extern const ml_kernels ml_portable_kernels;

/* The sets that this CPU can run, fastest first, then NULL. The last is the portable one. */
const ml_kernels *ml_kernels_at(size_t position);

#endif
