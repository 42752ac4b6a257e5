/* Arithmetic on sizes that a file controls. The checked functions return false on overflow. */
#ifndef ML_BASE_CHECKED_H
#define ML_BASE_CHECKED_H

#include <stdbool.h>
#include <stdint.h>

#define ML_KIB ((uint64_t)1 << 10)
#define ML_MIB ((uint64_t)1 << 20)
#define ML_GIB ((uint64_t)1 << 30)
#define ML_COUNT_OF(array) (sizeof(array) / sizeof *(array))

_Static_assert(SIZE_MAX == UINT64_MAX, "libmaploc needs a 64-bit address space");

static inline bool ml_add(uint64_t a, uint64_t b, uint64_t *sum) {
    return !__builtin_add_overflow(a, b, sum);
}

static inline bool ml_multiply(uint64_t a, uint64_t b, uint64_t *product) {
    return !__builtin_mul_overflow(a, b, product);
}

static inline uint64_t ml_add_saturating(uint64_t a, uint64_t b) {
    uint64_t sum;
    return ml_add(a, b, &sum) ? sum : UINT64_MAX;
}

/* Whether [offset, offset + length) lies within [0, size). */
static inline bool ml_within(uint64_t offset, uint64_t length, uint64_t size) {
    return offset <= size && length <= size - offset;
}

/* `multiple` is a power of two. Saturates. */
static inline uint64_t ml_round_up(uint64_t value, uint64_t multiple) {
    uint64_t sum;
    return ml_add(value, multiple - 1, &sum) ? sum & ~(multiple - 1) : UINT64_MAX;
}

/* The greatest one. */
static inline uint64_t ml_common_divisor(uint64_t a, uint64_t b) {
    for (uint64_t rest; b != 0; a = b, b = rest) rest = a % b;
    return a;
}

static inline uint64_t ml_min(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static inline uint64_t ml_max(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}

/* The order of two numbers, for qsort. */
static inline int ml_order(uint64_t a, uint64_t b) {
    return (a > b) - (a < b);
}

#endif
