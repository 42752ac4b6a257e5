/* Checkpoints of any size, made by the test: `count` float32 matrices named layers.N.weight, in
 * which nearly every element differs from every other. */
#ifndef TESTS_SUPPORT_SAMPLE_H
#define TESTS_SUPPORT_SAMPLE_H

#include "support/testing.h"

typedef enum sample_format {
    SAMPLE_SAFETENSORS,
    SAMPLE_ZIP,
    SAMPLE_DEFLATED
} sample_format;

typedef struct sample {
    sample_format format;
    size_t count, rows, columns;
    bool big_endian, transposed; /* how a zip archive stores them */
    bool first_is_int8;          /* in a zip archive, a weight to dequantize, on the same bytes */

    /* Set by sample_make. The file has no name but this one, so a failed test leaves nothing. */
    int descriptor;
    uint64_t nbytes;
    char path[32];
} sample;

void sample_make(sample *file);
void sample_close(sample *file);

typedef struct sample_name {
    char text[40];
} sample_name;

sample_name sample_name_of(size_t layer);

/* `values` are those of `tensor` in row-major order: the window of a layer that starts at this row
 * and column, as float32, float64 or bfloat16. */
void assert_sample_window(const sample *file, size_t layer, size_t first_row, size_t first_column,
                          const maploc_tensor *tensor, const void *values);

#endif
