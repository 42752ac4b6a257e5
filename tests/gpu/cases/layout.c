/* Layouts on their way to a GPU. The tensors are several times the staging memory, and their sizes
 * divide into no tile or block. */
#include "gpu/cases/cases.h"

#include <stdio.h>
#include <string.h>

enum {
    ROWS = 301,
    COLUMNS = 1003,
    BLOCK = 128,
    BLOCK_ROWS = (ROWS + BLOCK - 1) / BLOCK,
    BLOCK_COLUMNS = (COLUMNS + BLOCK - 1) / BLOCK
};

/* Takes the index and the policy, and gives the values of the result "w". */
static float *load_result(maploc_index *index, maploc_policy *policy, size_t numel) {
    maploc_options options = {sizeof options, .policy = policy, .staging_bytes = 256 * KIB};
    maploc_device gpu = maploc_cuda(last_gpu());
    maploc_error error;
    maploc_checkpoint *model = maploc_load_index(index, maploc_map_device(gpu), &options, &error);
    assert_made(model, error);
    const maploc_tensor *result = find(model, "w");
    assert_int_equal(result->numel, numel);
    float *values = read_bytes(result->data, gpu, numel * sizeof(float));
    maploc_close(model);
    maploc_policy_free(policy);
    maploc_index_close(index);
    return values;
}

static void stacked_transposed_and_sharded(void **state) {
    const size_t layers = 3, first_row = 151, rows = ROWS - first_row;
    sample file = {SAMPLE_ZIP, .count = layers, .rows = ROWS, .columns = COLUMNS};
    sample_make(&file);
    maploc_policy *policy = maploc_policy_new();
    maploc_layout_stack(policy, "layers.{#}.weight", "w", 0);
    maploc_layout_rearrange(policy, "w", "layer row column -> layer column row", NULL, 0, 0);
    maploc_layout_shard(policy, "w", -1, 0, 0);
    maploc_policy_rank(policy, 1, 2);
    float *values =
        load_result(maploc_open(file.path, NULL, NULL), policy, layers * COLUMNS * rows);

    maploc_checkpoint *saved = load(file.path, maploc_map_string("cpu"), NULL);
    const float *next = values;
    for (size_t layer = 0; layer < layers; layer++) {
        const float *matrix = layer_of(saved, layer)->data;
        for (size_t column = 0; column < COLUMNS; column++)
            for (size_t row = first_row; row < ROWS; row++)
                assert_true(*next++ == matrix[row * COLUMNS + column]);
    }
    maploc_close(saved);
    free(values);
    sample_close(&file);
}

static void dequantized_by_blocks(void **state) {
    static struct {
        uint64_t header_bytes;
        char header[256];
        float scale[BLOCK_ROWS][BLOCK_COLUMNS];
        int8_t weight[ROWS][COLUMNS];
    } file = {.header_bytes = sizeof file.header};
    size_t data_bytes = sizeof file.scale + sizeof file.weight;
    size_t length = (size_t)snprintf(
        file.header, sizeof file.header,
        "{\"s\": {\"dtype\": \"F32\", \"shape\": [%d, %d], \"data_offsets\": [0, %zu]},"
        " \"w\": {\"dtype\": \"I8\", \"shape\": [%d, %d], \"data_offsets\": [%zu, %zu]}}",
        BLOCK_ROWS, BLOCK_COLUMNS, sizeof file.scale, ROWS, COLUMNS, sizeof file.scale, data_bytes);
    memset(file.header + length, ' ', sizeof file.header - length);
    for (int row = 0; row < ROWS; row++)
        for (int column = 0; column < COLUMNS; column++) {
            file.weight[row][column] = (int8_t)((row * 7 + column) % 251 - 125);
            file.scale[row / BLOCK][column / BLOCK] = 1 / (float)(3 + row + column);
        }

    maploc_policy *policy = maploc_policy_new();
    maploc_layout_dequantize(policy, "w", "s", (int64_t[]){BLOCK, BLOCK}, 2, MAPLOC_FLOAT32, 0);
    size_t nbytes = sizeof file.header_bytes + sizeof file.header + data_bytes;
    float *values =
        load_result(maploc_open_memory(&file, nbytes, NULL, NULL), policy, sizeof file.weight);
    for (int row = 0; row < ROWS; row++)
        for (int column = 0; column < COLUMNS; column++)
            assert_true(values[row * COLUMNS + column] ==
                        (float)file.weight[row][column] * file.scale[row / BLOCK][column / BLOCK]);
    free(values);
}

int run_layout_cases(void) {
    const struct CMUnitTest layout_cases[] = {gpu_case(stacked_transposed_and_sharded),
                                              gpu_case(dequantized_by_blocks)};
    return cmocka_run_group_tests(layout_cases, NULL, NULL);
}
