/* How far the numbers of two tensors are apart, by the rule of torch.isclose(a, b, equal_nan=True):
 * equal, both NaN, or |a - b| <= atol + rtol * |b|. It is worked out in float64 or better. */
#ifndef CLI_SCAN_DIFFERENCE_H
#define CLI_SCAN_DIFFERENCE_H

#include "scan/decode.h"

typedef struct tolerance {
    double absolute, relative;
} tolerance;

/* Zeroed, it says that all are equal. */
typedef struct difference {
    double largest;  /* NaN if a NaN stands against a number */
    uint64_t beyond; /* how many are not close */
} difference;

/* Both have the same count. */
difference compare_numbers(numbers a, numbers b, tolerance allowed);
void add_difference(difference *total, difference more);

#endif
