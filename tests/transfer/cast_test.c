/* Casts against PyTorch's answers, and every set of kernels against the portable one. */
#include "base/checked.h"
#include "base/crc32.h"
#include "support/testing.h"
#include "transfer/kernels.h"
#include "transfer/transfer.h"

#include "transfer/cast_answers.h"

#include <fenv.h>
#include <string.h>

enum {
    FLOATS = 65536 * 12,
    MOST_INPUTS = FLOATS + 65536
};

/* Each upper half, with the lower halves around the points where 16-bit rounding turns. */
static uint32_t float_input(size_t i) {
    static const uint16_t low[] = {0,      1,      0x0fff, 0x1000, 0x1001, 0x2000,
                                   0x3000, 0x4000, 0x7fff, 0x8000, 0x8001, 0xffff};
    return (uint32_t)(i / 12) << 16 | low[i % 12];
}

/* Those again, scaled into float32's subnormals and nudged; then each upper quarter. */
static uint64_t double_input(size_t i) {
    static const uint64_t nudges[] = {0, 1, UINT64_MAX, 1 << 28, (1 << 28) + 1};
    if (i >= FLOATS) return (uint64_t)(i - FLOATS) << 48;
    uint64_t bits = float_input(i);
    return ((bits >> 31 << 63) | (((bits & 0x7fffffff) << 29) + ((1023ull - 127 - 24) << 52))) +
           nudges[i % 5];
}

static size_t make_inputs(size_t size, unsigned char *inputs) {
    size_t count = size == 1 ? 256 : size == 2 ? 65536 : size == 4 ? FLOATS : MOST_INPUTS;
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = size == 8 ? double_input(i) : size == 4 ? float_input(i) : i;
        memcpy(inputs + i * size, &bits, size);
    }
    return count;
}

static void blank_nans(maploc_dtype dtype, unsigned char *values, size_t count) {
    size_t size = maploc_dtype_size(dtype);
    uint64_t infinity = dtype == MAPLOC_FLOAT16    ? 0x7c00
                        : dtype == MAPLOC_BFLOAT16 ? 0x7f80
                        : dtype == MAPLOC_FLOAT32  ? 0x7f800000
                                                   : 0x7ffull << 52;
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = 0;
        memcpy(&bits, values + i * size, size);
        if ((bits & ~(1ull << (8 * size - 1))) > infinity) memset(values + i * size, 0xff, size);
    }
}

static void convert(ml_conversion conversion, const void *from, void *to, size_t count) {
    ml_piece run = {.origin = {.memory = from, .device = maploc_cpu()},
                    .conversion = conversion,
                    .count = count};
    ml_buffer buffer = {.pieces = &run,
                        .piece_count = 1,
                        .destination = ML_TO_CALLER,
                        .device = maploc_cpu(),
                        .name = "values"};
    maploc_options options = MAPLOC_OPTIONS_INIT;
    maploc_error error;
    assert_ok(ml_fill(&(ml_work){.buffers = &buffer, .buffer_count = 1},
                      &(ml_buffer_data){.data = to}, &options, &error),
              error);
}

static unsigned char inputs[8 * MOST_INPUTS + 1], outputs[8 * MOST_INPUTS + 1];

static void check_answer(const struct answer *answer) {
    size_t count = make_inputs(maploc_dtype_size(answer->from), inputs);
    convert((ml_conversion){.from = answer->from, .to = answer->to}, inputs, outputs, count);
    blank_nans(answer->to, outputs, count);
    if (ml_crc32(0, outputs, count * maploc_dtype_size(answer->to)) != answer->crc)
        fail_msg("%s to %s", maploc_dtype_name(answer->from), maploc_dtype_name(answer->to));
}

static void casts_round_as_pytorch_does(void **state) {
    for (size_t i = 0; i < ML_COUNT_OF(answers); i++) check_answer(&answers[i]);
}

static void the_callers_rounding_mode_is_ignored_and_kept(void **state) {
    fesetround(FE_UPWARD);
    for (size_t i = 0; i < ML_COUNT_OF(answers); i++)
        if (answers[i].to == MAPLOC_FLOAT32) check_answer(&answers[i]);
    int mode = fegetround();
    fesetround(FE_TONEAREST);
    assert_int_equal(mode, FE_UPWARD);
}

static void same_as_portable(ml_kernel kernel, ml_kernel portable, size_t from_size,
                             size_t to_size) {
    static unsigned char expected[sizeof outputs];
    /* Odd addresses and an odd count reach the unaligned loads and the tail. */
    size_t count = make_inputs(from_size, inputs + 1) - 1;
    outputs[1 + count * to_size] = 0x5a;
    kernel(outputs + 1, inputs + 1, count);
    portable(expected, inputs + 1, count);
    assert_true(memcmp(outputs + 1, expected, count * to_size) == 0);
    assert_int_equal(outputs[1 + count * to_size], 0x5a);
}

static void multiplies_as_portable(ml_multiplier multiply) {
    enum {
        COUNT = 301
    };
    float factors[3 * COUNT], got[COUNT + 1], expected[COUNT + 1];
    for (size_t i = 0; i < ML_COUNT_OF(factors); i++) factors[i] = 1.0f / (float)(i + 3);
    for (size_t block = 1; block < 50; block += 4)
        for (size_t stride = 0; stride < 3; stride++) {
            for (size_t i = 0; i <= COUNT; i++) got[i] = expected[i] = (float)i - 99;
            multiply(got, COUNT, factors, block, stride);
            ml_portable_kernels.multiply(expected, COUNT, factors, block, stride);
            assert_memory_equal(got, expected, sizeof got);
        }
}

static void widens_bytes_and_streams_as_portable(const ml_kernels *set) {
    enum {
        COUNT = 256 + 32 + 8 + 3
    };
    ml_byte_values values = {0};
    unsigned char expected[4 * COUNT];
    for (size_t i = 0; i < 256; i++) values.bits[i] = (uint16_t)(i * 40503);
    for (size_t i = 0; i < COUNT; i++) inputs[i] = (unsigned char)(i * 37);
    set->widen_bytes(outputs + 1, inputs, COUNT, &values);
    ml_portable_kernels.widen_bytes(expected, inputs, COUNT, &values);
    assert_memory_equal(outputs + 1, expected, sizeof expected);
    for (size_t count = 0; count < COUNT; count++) {
        size_t start = count * 5 % 64;
        memset(outputs, 0x5a, sizeof expected);
        memset(expected, 0x5a, sizeof expected);
        set->stream(outputs + start, inputs, count);
        ml_end_streaming();
        ml_portable_kernels.stream(expected + start, inputs, count);
        assert_memory_equal(outputs, expected, sizeof expected);
    }
}

static void transposes(ml_transposer transpose, size_t size) {
    enum {
        PITCH = 1001,
        BYTES = 120 * PITCH
    };
    static unsigned char expected[BYTES];
    for (size_t i = 0; i < BYTES; i++) inputs[i] = (unsigned char)(i * 2654435761U >> 11);
    for (size_t rows = 1; rows < 50; rows += 15)
        for (size_t columns = 1; columns < 120; columns += 21) {
            memset(outputs, 0x5a, BYTES);
            memset(expected, 0x5a, BYTES);
            for (size_t i = 0; i < rows * columns; i++)
                memcpy(expected + 1 + i / rows * (PITCH - 2) + i % rows * size,
                       inputs + 1 + i % rows * PITCH + i / rows * size, size);
            transpose(outputs + 1, PITCH - 2, inputs + 1, PITCH, rows, columns);
            assert_true(memcmp(outputs, expected, BYTES) == 0);
        }
}

static void every_set_of_kernels_transposes(void **state) {
    for (size_t position = 0; ml_kernels_at(position); position++)
        for (size_t i = 0; i < ML_COUNT_OF(ml_portable_kernels.transpose); i++)
            transposes(ml_kernels_at(position)->transpose[i], (size_t)1 << i);
}

static void every_set_of_kernels_gives_the_same_bits(void **state) {
    const ml_kernels *portable = &ml_portable_kernels, *set;
    size_t position = 0;
    for (; (set = ml_kernels_at(position)) != portable; position++) {
        assert_non_null(set);
        same_as_portable(set->widen_float16, portable->widen_float16, 2, 4);
        same_as_portable(set->narrow_float16, portable->narrow_float16, 4, 2);
        same_as_portable(set->widen_bfloat16, portable->widen_bfloat16, 2, 4);
        same_as_portable(set->narrow_bfloat16, portable->narrow_bfloat16, 4, 2);
        same_as_portable(set->from_float64, portable->from_float64, 8, 4);
        same_as_portable(set->from_float64_for_16_bits, portable->from_float64_for_16_bits, 8, 4);
        same_as_portable(set->to_float64, portable->to_float64, 4, 8);
        same_as_portable(set->swap16, portable->swap16, 2, 2);
        same_as_portable(set->swap32, portable->swap32, 4, 4);
        same_as_portable(set->swap64, portable->swap64, 8, 8);
        multiplies_as_portable(set->multiply);
        widens_bytes_and_streams_as_portable(set);
    }
    assert_null(ml_kernels_at(position + 1));
    print_message("%zu vector sets on this CPU\n", position);
}

static void signs_change_after_the_swap_and_before_the_cast(void **state) {
    const unsigned char big_endian[] = {0x3f, 0xc0, 0, 0, 0xc0, 0, 0, 0}; /* 1.5f, -2.0f */
    for (int bits = 1; bits < 4; bits++) {
        bool conjugate = bits & 1, negate = bits & 2;
        float z[2];
        convert(
            (ml_conversion){MAPLOC_COMPLEX64, MAPLOC_COMPLEX64, true, conjugate, .negate = negate},
            big_endian, z, 1);
        assert_true(z[0] == (negate ? -1.5f : 1.5f) &&
                    z[1] == (negate != conjugate ? 2.0f : -2.0f));
    }
    double doubles[2];
    convert((ml_conversion){MAPLOC_FLOAT32, MAPLOC_FLOAT64, .swap = true, .negate = true},
            big_endian, doubles, 2);
    assert_true(doubles[0] == -1.5 && doubles[1] == 2.0);

    int32_t integers[] = {0, 256, -7, INT32_MIN}, negated[4];
    convert((ml_conversion){MAPLOC_INT32, MAPLOC_INT32, .negate = true}, integers, negated, 4);
    assert_memory_equal(negated, ((int32_t[]){0, -256, 7, INT32_MIN}), sizeof negated);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(casts_round_as_pytorch_does),
        cmocka_unit_test(the_callers_rounding_mode_is_ignored_and_kept),
        cmocka_unit_test(every_set_of_kernels_gives_the_same_bits),
        cmocka_unit_test(every_set_of_kernels_transposes),
        cmocka_unit_test(signs_change_after_the_swap_and_before_the_cast),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
