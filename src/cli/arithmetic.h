/* Small arithmetic that the program's files share. */
#ifndef CLI_ARITHMETIC_H
#define CLI_ARITHMETIC_H

#include <stdint.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* The order of two numbers, for qsort. */
#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

/* These stop at UINT64_MAX, which shapes without data can reach. */
static inline uint64_t add_capped(uint64_t a, uint64_t b) {
    return a > UINT64_MAX - b ? UINT64_MAX : a + b;
}

static inline uint64_t multiply_capped(uint64_t a, uint64_t b) {
    return b && a > UINT64_MAX / b ? UINT64_MAX : a * b;
}

#endif
