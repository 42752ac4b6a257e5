/* The numbers that a tensor's bytes stand for. A quantized tensor gives its real values, as
 * Tensor.dequantize() does. A byte of float4_e2m1fn_x2 is two numbers, the lower half first. */
#ifndef CLI_SCAN_DECODE_H
#define CLI_SCAN_DECODE_H

#include <maploc/maploc.h>

typedef enum number_kind {
    NO_NUMBER, /* the bits dtypes, whose elements are decoded as unsigned integers */
    TRUTH,
    INTEGER,
    REAL,
    COMPLEX
} number_kind;

number_kind kind_of(maploc_dtype dtype);

/* Whether a double cannot hold each of its numbers. */
bool is_wide_integer(maploc_dtype dtype);

typedef struct decoder {
    const maploc_tensor *tensor;
    double *scales, *zero_points; /* for each channel, if it is quantized by channel; else NULL */
} decoder;

uint64_t number_count(const maploc_tensor *tensor);

/* Consecutive numbers of one tensor. */
typedef struct numbers {
    const decoder *of;
    const void *data;
    uint64_t first; /* how many of the tensor's come before */
    size_t count;
} numbers;

numbers numbers_of_part(const decoder *of, const maploc_part *part);

/* Takes at most `count` numbers off the front. For a packed dtype, `count` must fill whole bytes,
 * unless it takes all. */
numbers take_numbers(numbers *from, size_t count);

size_t bytes_of_numbers(const numbers *some);

/* What fits a core's nearest cache as doubles. */
enum {
    BATCH = 512
};

/* A complex number gives two doubles. */
void decode(const numbers *some, double *restrict out);

/* For the TRUTH, INTEGER and REAL kinds: as decode, but exact for wide integers too. */
void decode_exactly(const numbers *some, long double *restrict out);

#endif
