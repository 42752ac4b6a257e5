/* Arithmetic on two doubles at once, which every 64-bit processor has. Compilers do not make it of
 * a plain loop, since they must keep the order of a sum. */
#ifndef CLI_SCAN_LANES_H
#define CLI_SCAN_LANES_H

#include <stdint.h>
#include <string.h>

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

#define LANES ((size_t)2)
#define CHAINS ((size_t)4) /* of sums that do not wait for each other */

typedef double doubles __attribute__((vector_size(16)));
typedef int64_t masks __attribute__((vector_size(16))); /* a comparison gives -1 for true */

static inline doubles doubles_at(const double *first) {
    doubles both;
    memcpy(&both, first, sizeof both);
    return both;
}

static inline doubles greater(doubles a, doubles b) {
#if defined(__SSE2__)
    return _mm_max_pd(a, b);
#else
    masks takes_a = (masks)(a > b);
    return (doubles)(((masks)a & takes_a) | ((masks)b & ~takes_a));
#endif
}

static inline doubles lesser(doubles a, doubles b) {
#if defined(__SSE2__)
    return _mm_min_pd(a, b);
#else
    return -greater(-a, -b);
#endif
}

static inline doubles absolute(doubles both) {
    return (doubles)((masks)both & INT64_MAX);
}

static inline double least_lane(doubles both) {
    return both[0] < both[1] ? both[0] : both[1];
}

static inline double greatest_lane(doubles both) {
    return both[0] > both[1] ? both[0] : both[1];
}

static inline double sum_of_lanes(doubles both) {
    return both[0] + both[1];
}

#endif
