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
    ml_kernel to_float32, from_float32; /* NULL where that side is float32 or float8 */
    uint32_t float8[256];
} ml_converter;

/* Cheap when the conversion is the one before. */
void ml_converter_prepare(ml_converter *converter, const ml_conversion *conversion);

/* Converts `count` elements that stand `stride` elements apart into a run without gaps. Neither
 * side need be aligned. Casts with float64 need the default floating-point environment. */
void ml_convert(const ml_converter *converter, unsigned char *to, const unsigned char *from,
                size_t stride, size_t count);

#endif
