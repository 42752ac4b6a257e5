/* Weights that are dequantized, joined and transposed on their way to a GPU. */
#include "gpu/cases/cases.h"
#include "gpu/quantized.h"

static void assert_steps(const maploc_tensor *tensor, int steps) {
    size_t columns = (size_t)WEIGHT_COLUMNS * (steps & JOINED ? 2 : 1);
    assert_device(tensor->device, maploc_cuda(last_gpu()));
    assert_int_equal(tensor->numel, WEIGHT_ROWS * columns);
    void *values = read_values(tensor);
    for (size_t row = 0; row < WEIGHT_ROWS; row++)
        for (size_t across = 0; across < columns; across++) {
            size_t matrix = across / WEIGHT_COLUMNS, column = across % WEIGHT_COLUMNS;
            size_t at = steps & TRANSPOSED ? across * WEIGHT_ROWS + row : row * columns + across;
            int8_t weight = weight_at(matrix, row, column);
            if (steps & DEQUANTIZED
                    ? ((float *)values)[at] != (float)weight * factor_at(matrix, row, column)
                    : ((int8_t *)values)[at] != weight)
                fail_msg("steps %d, row %zu, column %zu", steps, row, across);
        }
    free(values);
}

static void block_scales_arrive_through_little_staging(void **state) {
    maploc_index *index = open_quantized();
    const maploc_options options = {sizeof options, .staging_bytes = 256 * KIB};
    for (int steps = 1; steps < COMBINATIONS; steps++) {
        maploc_checkpoint *model = load_quantized(index, steps, options);
        assert_steps(find(model, "a"), steps);
        maploc_close(model);
    }
    maploc_index_close(index);
}

int run_block_cases(void) {
    const struct CMUnitTest block_cases[] = {gpu_case(block_scales_arrive_through_little_staging)};
    return cmocka_run_group_tests(block_cases, NULL, NULL);
}
