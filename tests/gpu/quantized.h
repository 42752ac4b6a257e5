/* A checkpoint in memory with the int8 matrices "a" and "b", and for each a scale in blocks that
 * are partial at both edges. Every product is exact in float32. */
#ifndef TESTS_GPU_QUANTIZED_H
#define TESTS_GPU_QUANTIZED_H

#include "gpu/gpu.h"

#include <stdio.h>
#include <string.h>

enum {
    WEIGHT_ROWS = 600,
    WEIGHT_COLUMNS = 2000,
    WEIGHT_BLOCK = 128,
    SCALE_ROWS = 5,
    SCALE_COLUMNS = 16
};

static inline int8_t weight_at(size_t matrix, size_t row, size_t column) {
    return (int8_t)(((matrix * WEIGHT_ROWS + row) * WEIGHT_COLUMNS + column) * 2654435761U >> 15);
}

static inline float factor_at(size_t matrix, size_t row, size_t column) {
    return (float)(1 + matrix + 2 * (row / WEIGHT_BLOCK * SCALE_COLUMNS + column / WEIGHT_BLOCK)) /
           64;
}

static inline maploc_index *open_quantized(void) {
    static struct {
        uint64_t header_bytes;
        char header[504];
        struct saved_matrix {
            float scale[SCALE_ROWS][SCALE_COLUMNS];
            int8_t weight[WEIGHT_ROWS][WEIGHT_COLUMNS];
        } matrices[2];
    } file;
    file.header_bytes = sizeof file.header;
    memset(file.header, ' ', sizeof file.header);
    char *text = file.header;
    for (size_t i = 0; i < 2; i++) {
        struct saved_matrix *saved = &file.matrices[i];
        size_t start = i * sizeof *saved, middle = start + sizeof saved->scale;
        text += snprintf(
            text, sizeof file.header / 2,
            "%c\"%c_factors\":{\"dtype\":\"F32\",\"shape\":[%d,%d],\"data_offsets\":[%zu,%zu]},"
            "\"%c\":{\"dtype\":\"I8\",\"shape\":[%d,%d],\"data_offsets\":[%zu,%zu]}",
            "{,"[i], "ab"[i], SCALE_ROWS, SCALE_COLUMNS, start, middle, "ab"[i], WEIGHT_ROWS,
            WEIGHT_COLUMNS, middle, start + sizeof *saved);
        for (size_t row = 0; row < WEIGHT_ROWS; row++)
            for (size_t column = 0; column < WEIGHT_COLUMNS; column++) {
                saved->weight[row][column] = weight_at(i, row, column);
                saved->scale[row / WEIGHT_BLOCK][column / WEIGHT_BLOCK] = factor_at(i, row, column);
            }
    }
    *text = '}';
    maploc_error error;
    maploc_index *index = maploc_open_memory(&file, sizeof file, NULL, &error);
    assert_made(index, error);
    return index;
}

/* Any of these can be combined. They are applied in this order. */
enum {
    DEQUANTIZED = 1,
    JOINED = 2, /* "a" gets the columns of "b" too */
    TRANSPOSED = 4,
    COMBINATIONS = 8
};

static inline maploc_checkpoint *load_quantized(const maploc_index *index, int steps,
                                                maploc_options options) {
    maploc_policy *policy = maploc_policy_new();
    if (steps & DEQUANTIZED)
        maploc_layout_dequantize(policy, "{x}", "{x}_factors",
                                 (int64_t[]){WEIGHT_BLOCK, WEIGHT_BLOCK}, 2, MAPLOC_FLOAT32, 0);
    if (steps & JOINED) maploc_layout_join(policy, (const char *[]){"a", "b"}, 2, "a", 1, 0);
    if (steps & TRANSPOSED) maploc_layout_rearrange(policy, "a", "o i -> i o", NULL, 0, 0);
    maploc_policy_only(policy, "a", 0);
    options.policy = policy;
    maploc_error error;
    maploc_checkpoint *model =
        maploc_load_index(index, maploc_map_device(maploc_cuda(last_gpu())), &options, &error);
    assert_made(model, error);
    maploc_policy_free(policy);
    return model;
}

#endif
