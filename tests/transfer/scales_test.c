/* Weights that are multiplied by a scale from another file: their values, their CRCs, and how much
 * of the scale is read and held. */
#include "base/checked.h"
#include "base/crc32.h"
#include "piece/box.h"
#include "transfer/float8.h"
#include "transfer/kernels.h"
#include "transfer/scales.h"
#include "transfer/targets.h"
#include "transfer/transfer.h"

#include <fenv.h>
#include <string.h>

enum {
    ROWS = 96,
    COLUMNS = 1440,
    COUNT = ROWS * COLUMNS
};

static unsigned char weights[COUNT];
static float factors[COUNT];

static struct file {
    const void *bytes;
    ml_record record;
    atomic_ullong read;
} weight_file = {.bytes = weights}, scale_file = {.bytes = factors};

static int64_t read_file(void *buffer, size_t nbytes, uint64_t offset, void *user) {
    struct file *file = user;
    file->read += nbytes;
    memcpy(buffer, (const char *)file->bytes + offset, nbytes);
    return (int64_t)nbytes;
}

static void open_file(struct file *file, const char *name, size_t nbytes) {
    maploc_reader reader = {sizeof reader, name, nbytes, read_file, NULL, file};
    maploc_error error;
    ml_source *source;
    assert_ok(ml_source_open_reader(&reader, &source, &error), error);
    file->record = (ml_record){source, 0, nbytes, nbytes, .crc = ml_crc32(0, file->bytes, nbytes)};
}

/* Every seventh factor is subnormal. */
static int make_files(void **state) {
    for (size_t i = 0; i < COUNT; i++) {
        weights[i] = (unsigned char)(i * 2654435761U >> 13);
        factors[i] = (float)(i + 1) * (i % 7 == 3 ? 0x1p-148f : 0.00123f);
    }
    open_file(&weight_file, "weights", sizeof weights);
    open_file(&scale_file, "scales", sizeof factors);
    return 0;
}

static int close_files(void **state) {
    ml_source_close((ml_source *)weight_file.record.source);
    ml_source_close((ml_source *)scale_file.record.source);
    return 0;
}

/* Some rows of the weights, in blocks of `height` by `width`. */
typedef struct product {
    ml_conversion conversion;
    uint64_t height, width;
    bool transposed;
    uint64_t first_row, rows;

    ml_axis axes[4];
    ml_piece piece, of_scale;
    ml_scale scale;
} product;

static void make_piece(product *of) {
    uint64_t down = of->transposed ? 1 : COLUMNS, across = of->transposed ? of->rows : 1;
    uint64_t blocks = COLUMNS / of->width;
    of->axes[0] = (ml_axis){of->rows / of->height, of->height * COLUMNS, of->height * down, blocks};
    of->axes[1] = (ml_axis){of->height, COLUMNS, down, 0};
    of->axes[2] = (ml_axis){blocks, of->width, of->width * across, 1};
    of->axes[3] = (ml_axis){of->width, 1, across, 0};
    of->of_scale = (ml_piece){.origin.record = &scale_file.record,
                              .conversion = {.from = MAPLOC_FLOAT32, .to = MAPLOC_FLOAT32},
                              .count = COUNT,
                              .name = "saved_scale"};
    of->scale = (ml_scale){{&of->of_scale, 1}, COUNT, 1};
    of->piece = (ml_piece){.origin.record = &weight_file.record,
                           .conversion = of->conversion,
                           .axis_count = 4,
                           .axes = of->axes,
                           .count = of->rows * COLUMNS,
                           .from = of->first_row * COLUMNS,
                           .scale = &of->scale,
                           .scale_at = of->first_row / of->height * blocks};
}

/* The portable kernels and the table are held to PyTorch's answers by the tests of casts. */
static float rounded(float value, maploc_dtype dtype, unsigned char *stored) {
    const ml_kernels *kernels = &ml_portable_kernels;
    unsigned char *bytes = (unsigned char *)&value;
    if (dtype == MAPLOC_FLOAT32) memcpy(stored, &value, sizeof value);
    if (dtype == MAPLOC_FLOAT64) memcpy(stored, &(double){value}, sizeof(double));
    if (maploc_dtype_size(dtype) > 2) return value;
    bool half = dtype == MAPLOC_FLOAT16;
    (half ? kernels->narrow_float16 : kernels->narrow_bfloat16)(stored, bytes, 1);
    (half ? kernels->widen_float16 : kernels->widen_bfloat16)(bytes, stored, 1);
    return value;
}

static void assert_values(const product *of, const unsigned char *values) {
    uint32_t table[256];
    ml_float8_table(of->conversion.from, table);
    size_t size = maploc_dtype_size(of->conversion.to);
    for (size_t i = 0; i < of->rows * COLUMNS; i++) {
        size_t row = of->first_row + i / COLUMNS, column = i % COLUMNS;
        unsigned char byte = weights[row * COLUMNS + column], expected[8];
        float value = (int8_t)byte;
        if (of->conversion.from != MAPLOC_INT8) memcpy(&value, &table[byte], sizeof value);
        value *= factors[row / of->height * (COLUMNS / of->width) + column / of->width];
        rounded(rounded(value, of->conversion.product, expected), of->conversion.to, expected);
        size_t at = of->transposed ? column * of->rows + i / COLUMNS : i;
        if (memcmp(values + at * size, expected, size) != 0)
            fail_msg("row %zu, column %zu", row, column);
    }
}

/* Gives whether the result is verified, and compares it unless there is an error. */
static bool fill(product *of, ml_windows *windows, maploc_device device, maploc_options options,
                 maploc_error *error) {
    make_piece(of);
    ml_buffer buffer = {.pieces = &of->piece,
                        .piece_count = 1,
                        .destination = ML_TO_SLAB,
                        .device = device,
                        .nbytes = of->piece.count * maploc_dtype_size(of->conversion.to),
                        .name = "result"};
    ml_work work = {&buffer, 1, &(ml_slab){device, buffer.nbytes}, 1};
    ml_allocation allocation;
    assert_ok(ml_allocate(&work, &options, &allocation, error), *error);
    fesetround(FE_UPWARD);
    error->code = ml_fill_window(windows, &work, allocation.buffers, &options, error);
    int mode = fegetround();
    fesetround(FE_TONEAREST);
    assert_int_equal(mode, FE_UPWARD);
    if (error->code == MAPLOC_OK) {
        unsigned char *values = read_bytes(allocation.buffers->data, device, buffer.nbytes);
        assert_values(of, values);
        free(values);
    }
    bool verified = allocation.buffers->verified;
    ml_allocation_free(&allocation);
    return verified;
}

static const ml_conversion conversions[] = {
    {MAPLOC_FLOAT8_E4M3FN, MAPLOC_BFLOAT16, .product = MAPLOC_BFLOAT16},
    {MAPLOC_FLOAT8_E5M2, MAPLOC_FLOAT32, .product = MAPLOC_FLOAT32},
    {MAPLOC_INT8, MAPLOC_FLOAT16, .product = MAPLOC_BFLOAT16},
    {MAPLOC_INT8, MAPLOC_FLOAT64, .product = MAPLOC_FLOAT16},
    {MAPLOC_FLOAT8_E4M3FN, MAPLOC_FLOAT16, .product = MAPLOC_FLOAT64}};

static void products_are_rounded_twice_in_any_rounding_mode(void **state) {
    const uint64_t blocks[][2] = {{ROWS, COLUMNS}, {1, COLUMNS}, {ROWS, 1}, {1, 1},
                                  {1, 32},         {48, 120},    {3, 5}};
    for (size_t i = 0; i < 4 * ML_COUNT_OF(blocks); i++) {
        product of = {conversions[i % ML_COUNT_OF(conversions)], blocks[i / 4][0], blocks[i / 4][1],
                      i % 2, .rows = ROWS};
        maploc_error error;
        fill(&of, NULL, target((int)(i / 2 % TARGET_COUNT)), (maploc_options){0}, &error);
        assert_ok(error.code, error);
    }
}

static maploc_status note_progress(uint64_t done, uint64_t total, void *last) {
    assert_in_range(done, *(uint64_t *)last, total);
    *(uint64_t *)last = done;
    return MAPLOC_OK;
}

static void only_the_needed_span_of_a_scale_is_read(void **state) {
    product of = {conversions[0], 1, 32, .first_row = 10, .rows = 20};
    maploc_error error;
    uint64_t done = 0;
    weight_file.read = scale_file.read = 0;
    fill(&of, NULL, maploc_cpu(),
         (maploc_options){.progress = note_progress, .progress_user = &done}, &error);
    assert_ok(error.code, error);
    assert_int_equal(scale_file.read, of.piece.count / 32 * sizeof(float));
    assert_int_equal(done, of.piece.count + scale_file.read);
}

static void partial_blocks_at_the_edge_share_the_reads_of_the_others(void **state) {
    enum {
        WIDTH = 128,
        WHOLE = COLUMNS / WIDTH * WIDTH
    };
    static uint16_t values[COUNT];
    product of = {conversions[0], 48, WIDTH, .rows = ROWS};
    make_piece(&of);
    ml_piece pieces[] = {of.piece, of.piece};
    const ml_axis edge[] = {of.axes[0], of.axes[1], ml_run_axis(COLUMNS - WHOLE)};
    pieces[0].count = (uint64_t)ROWS * WHOLE;
    pieces[1].count -= pieces[0].count;
    pieces[1].from = pieces[1].to = WHOLE;
    pieces[1].axes = edge;
    pieces[1].axis_count = ML_COUNT_OF(edge);
    ml_buffer buffer = {pieces, 2, ML_TO_CALLER, maploc_cpu(), sizeof values, .name = "result"};
    maploc_error error;
    weight_file.read = 0;
    assert_ok(ml_fill(&(ml_work){.buffers = &buffer, .buffer_count = 1},
                      &(ml_buffer_data){.data = (unsigned char *)values}, &(maploc_options){0},
                      &error),
              error);
    assert_int_equal(weight_file.read, sizeof weights);
}

static void a_result_is_verified_only_with_its_scale(void **state) {
    product whole = {conversions[0], 1, 1, .rows = ROWS},
            part = {conversions[0], 1, 2, .rows = ROWS};
    maploc_error error;
    assert_true(fill(&whole, NULL, maploc_cpu(), (maploc_options){0}, &error));
    assert_false(fill(&part, NULL, maploc_cpu(), (maploc_options){0}, &error));
    assert_true(
        fill(&part, NULL, maploc_cpu(), (maploc_options){.verify = MAPLOC_VERIFY_ALWAYS}, &error));
    scale_file.record.crc ^= 1;
    fill(&whole, NULL, maploc_cpu(), (maploc_options){0}, &error);
    scale_file.record.crc ^= 1;
    assert_error(error, MAPLOC_ERROR_CHECKSUM, "scales", "\"saved_scale\"");
}

static void windows_read_and_verify_their_part_of_the_scale(void **state) {
    for (int i = 0; i < TARGET_COUNT; i++) {
        ml_windows windows = {0};
        maploc_options options = {0};
        maploc_error error;
        scale_file.read = 0;
        for (uint64_t row = 0; row < ROWS; row += ROWS / 3) {
            fill(&(product){conversions[0], 1, 1, .first_row = row, .rows = ROWS / 3}, &windows,
                 target(i), options, &error);
            assert_ok(error.code, error);
        }
        bool verified;
        assert_ok(ml_fill_windows_end(&windows, &options, &verified, &error), error);
        assert_true(verified);
        assert_int_equal(scale_file.read, sizeof factors);
        ml_windows_free(&windows);
    }
}

/* Each result is the first and the last element of a scale of its own, so all of that is needed. */
static void many_fine_scales_take_turns_in_bounded_memory(void **state) {
    enum {
        RESULTS = 100
    };
    const ml_axis ends = {2, 1, 1, COUNT - RESULTS - 1};
    ml_piece of_scales[RESULTS], pieces[RESULTS];
    ml_scale scales[RESULTS];
    for (size_t i = 0; i < RESULTS; i++) {
        of_scales[i] = (ml_piece){.origin.record = &scale_file.record,
                                  .conversion = {.from = MAPLOC_FLOAT32, .to = MAPLOC_FLOAT32},
                                  .count = COUNT - RESULTS,
                                  .from = i};
        scales[i] = (ml_scale){{&of_scales[i], 1}, COUNT - RESULTS, i + 1};
        pieces[i] =
            (ml_piece){.origin.record = &weight_file.record,
                       .conversion = {MAPLOC_INT8, MAPLOC_FLOAT32, .product = MAPLOC_FLOAT32},
                       .axis_count = 1,
                       .axes = &ends,
                       .count = 2,
                       .from = 2 * i,
                       .to = 2 * i,
                       .scale = &scales[i]};
    }
    float values[2 * RESULTS];
    ml_buffer buffer = {pieces, RESULTS, ML_TO_CALLER, maploc_cpu(), sizeof values, .name = "ends"};
    ml_buffer_data data = {.data = (unsigned char *)values};
    const ml_work work = {.buffers = &buffer, .buffer_count = 1};
    maploc_error error;
    assert_ok(ml_fill(&work, &data, &(maploc_options){.threads = 3}, &error), error);
    for (size_t i = 0; i < ML_COUNT_OF(values); i++)
        assert_true(values[i] == (float)(int8_t)weights[i] * factors[i / 2 + i % 2 * ends.scale]);

    ml_scales gathered;
    assert_ok(ml_scales_gather(&gathered, &work, &data, false, &error), error);
    assert_in_range(gathered.factor_bytes, 1, RESULTS * sizeof factors / 3);
    ml_scales_free(&gathered);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        target_case(products_are_rounded_twice_in_any_rounding_mode),
        target_case(only_the_needed_span_of_a_scale_is_read),
        target_case(partial_blocks_at_the_edge_share_the_reads_of_the_others),
        target_case(a_result_is_verified_only_with_its_scale),
        target_case(windows_read_and_verify_their_part_of_the_scale),
        target_case(many_fine_scales_take_turns_in_bounded_memory),
    };
    return cmocka_run_group_tests(tests, make_files, close_files);
}
