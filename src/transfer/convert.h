/* Carries out an ml_conversion on runs of elements. */
#ifndef ML_TRANSFER_CONVERT_H
#define ML_TRANSFER_CONVERT_H

#include "piece/piece.h"
#include "transfer/kernels.h"

/* A zeroed one is ready to be prepared. */
typedef struct ml_converter {
    ml_conversion conversion;
    size_t from_size, to_size;
    size_t part_size; /* of a number in an element: half of a complex one */
    ml_kernel swap;
    ml_kernel to_float32, from_float32; /* NULL where that side is float32, or has one byte */
    ml_kernel to_product, from_product; /* NULL unless a product is rounded before its cast */
    const ml_kernels *kernels;
    ml_byte_values byte_values; /* for float8 and int8 */

    /* Unless NULL, it counts the finite values that casts make infinite. The user sets it. */
    _Atomic uint64_t *overflows;
} ml_converter;

/* Cheap when the conversion is the one before. */
void ml_converter_prepare(ml_converter *converter, const ml_conversion *conversion);

/* Element i of a line is multiplied by first[(skipped + i) / block * stride]. */
typedef struct ml_factors {
    const float *first; /* NULL for a conversion without a product */
    uint64_t block, stride, skipped;
} ml_factors;

/* Elements that stand `stride` elements apart. */
typedef struct ml_line {
    const unsigned char *from;
    size_t stride, count;
    ml_factors factors;
} ml_line;

/* Converts a line into a run without gaps. Neither side need be aligned. */
void ml_convert(const ml_converter *converter, unsigned char *to, const ml_line *line);

/* The same, for a short line without gaps that lies far from those before and after it. See
 * `stream` in kernels.h. */
void ml_convert_streaming(const ml_converter *converter, unsigned char *to, const ml_line *line);

/* Whether ml_convert needs the default floating-point environment. */
static inline bool ml_rounds_in_hardware(const ml_conversion *conversion) {
    return conversion->product ||
           (conversion->from == MAPLOC_FLOAT64) != (conversion->to == MAPLOC_FLOAT64);
}

#endif
