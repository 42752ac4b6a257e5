/* A layout reaches a GPU in few copies, each of long rows. */
#include "gpu/quantized.h"
#include "simulated/simulated.h"

static void layouts_go_in_large_copies(void **state) {
    maploc_index *index = open_quantized();
    for (int steps = 1; steps < COMBINATIONS; steps++) {
        sim_record before = sim_look();
        maploc_checkpoint *model =
            load_quantized(index, steps, (maploc_options)MAPLOC_OPTIONS_INIT);
        uint64_t copies = sim_look().copies - before.copies;
        uint64_t rows = sim_look().copied_rows - before.copied_rows;
        assert_in_range(copies, 1, find(model, "a")->nbytes / (128 * KIB));
        assert_in_range(rows, 1, find(model, "a")->nbytes / 256);
        maploc_close(model);
    }
    maploc_index_close(index);
}

/* Rows this far apart are read one at a time. */
static void a_transposed_shard_of_long_rows_does_too(void **state) {
    sample file = {SAMPLE_SAFETENSORS, .count = 1, .rows = 256, .columns = 6000};
    sample_make(&file);
    maploc_policy *policy = maploc_policy_new();
    maploc_layout_shard(policy, "{x}", 1, 0, 0);
    maploc_layout_rearrange(policy, "{x}", "o i -> i o", NULL, 0, 0);
    maploc_policy_rank(policy, 2, 6);
    maploc_checkpoint *model = load_by_policy(file.path, maploc_map_string("cuda:0"), policy);
    assert_in_range(sim_look().copies, 1, layer_of(model, 0)->nbytes / (128 * KIB));
    assert_in_range(sim_look().copied_rows, 1, layer_of(model, 0)->nbytes / 256);
    maploc_close(model);
    sample_close(&file);
}

int main(void) {
    const struct CMUnitTest tests[] = {gpu_case(layouts_go_in_large_copies),
                                       gpu_case(a_transposed_shard_of_long_rows_does_too)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
