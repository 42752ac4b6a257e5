/* The usual dtypes of weights, on processors with AVX2: from their bytes to the result in one loop.
 *
 * Each function adds most of the numbers to `total`, and takes them off the front. It does nothing
 * for other dtypes, on other processors, and where a number is not finite. */
#ifndef CLI_SCAN_AVX2_H
#define CLI_SCAN_AVX2_H

#include "scan/difference.h"
#include "scan/summary.h"

void summarize_with_avx2(summary *total, numbers *some);
void compare_with_avx2(difference *total, numbers *a, numbers *b, tolerance allowed);

#endif
