/* bench_layout WAY FILE: one timed load through a layout. layout_ways.py has PyTorch's twins. */
#include "library.h"

static void join(maploc_policy *policy, int dim) {
    const char *attention[] = {"{m}.q.weight", dim ? "{m}.o.weight" : "{m}.k.weight",
                               "{m}.v.weight"};
    const char *gated[] = {"{m}.gate.weight", "{m}.up.weight"};
    maploc_layout_join(policy, attention, dim ? 2 : 3, "{m}.attention", dim, 0);
    maploc_layout_join(policy, gated, 2, "{m}.gate_up", dim, 0);
}

static void add_steps(maploc_policy *policy, const char *way) {
    if (strcmp(way, "joined") == 0) join(policy, 0);
    if (strcmp(way, "joined-columns") == 0) join(policy, 1);
    if (strcmp(way, "stacked") == 0) maploc_layout_stack(policy, "layers.{#}.{x}", "{x}", 0);
    if (strcmp(way, "transposed") == 0)
        maploc_layout_rearrange(policy, "{x}", "o i -> i o", NULL, 0, 0);
    if (strcmp(way, "reordered") == 0)
        maploc_layout_rearrange(policy, "{x}", "(h d two) i -> (h two d) i",
                                (maploc_axis_size[]){{"d", 32}, {"two", 2}}, 2, 0);
    if (strcmp(way, "column-shard") == 0) {
        maploc_layout_shard(policy, "{x}", 1, 0, 0);
        maploc_policy_rank(policy, 1, 2);
    }
    if (strcmp(way, "cast") == 0) maploc_policy_cast(policy, "*.weight", MAPLOC_BFLOAT16, 0);
    if (strcmp(way, "dequantized") == 0)
        maploc_layout_dequantize(policy, "{x}.weight", "{x}.weight_scale_inv",
                                 (int64_t[]){128, 128}, 2, MAPLOC_BFLOAT16, 0);
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    maploc_policy *policy = maploc_policy_new();
    add_steps(policy, argv[1]);
    maploc_options options = MAPLOC_OPTIONS_INIT;
    options.policy = policy;

    moment start = start_measuring();
    maploc_checkpoint *model = maploc_load(argv[2], maploc_map_string("cpu"), &options, &error);
    moment end = stop_measuring();
    require(model);

    wait_for_the_others();
    print_result(start, end, digest_of(model, 1));
    maploc_close(model);
    maploc_policy_free(policy);
    return 0;
}
