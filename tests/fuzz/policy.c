/* A policy file, applied to checkpoints with classes, views, quantized tensors and all dtypes. */
#include "fuzz/exercise.h"

static void apply(const maploc_index *index, const maploc_policy *policy) {
    const uint64_t gpu_bytes[] = {4096, 8192};
    maploc_options options = {.policy = policy,
                              .machine = &(maploc_machine){.gpu_count = 2, .gpu_bytes = gpu_bytes}};
    maploc_error error;
    maploc_plan *plan = maploc_plan_new(index, maploc_map_none(), &options, &error);
    require_outcome(plan, &error);
    for (int gpu = 0; gpu < 2; gpu++)
        REQUIRE(maploc_plan_bytes(plan, maploc_cuda(gpu)) <= gpu_bytes[gpu]);
    maploc_plan_free(plan);
    options.machine = &(maploc_machine){0};
    maploc_close(load_and_touch(index, &options));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const paths[] = {FIXTURES "/made/whole-module.pt", FIXTURES "/made/views.pt",
                                        FIXTURES "/rare/quantized-kinds.pt",
                                        FIXTURES "/made/dtypes.pt"};
    static maploc_index *indexes[sizeof paths / sizeof *paths];
    maploc_policy *policy = maploc_policy_new();
    bool is_read = maploc_policy_read_json(policy, (const char *)data, size) == MAPLOC_OK;
    maploc_error error;
    maploc_policy_status(policy, &error);
    require_outcome(is_read ? policy : NULL, &error);
    for (size_t i = 0; is_read && i < sizeof paths / sizeof *paths; i++) {
        if (!indexes[i]) indexes[i] = maploc_open(paths[i], NULL, NULL);
        REQUIRE(indexes[i]);
        apply(indexes[i], policy);
    }
    maploc_policy_free(policy);
    return 0;
}
