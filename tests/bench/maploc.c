/* bench_maploc load|float32|list|map|cuda FILE: one timed load with the default options. */
#include "library.h"

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    const char *mode = argv[1], *path = argv[2];
    maploc_policy *policy = maploc_policy_new();
    maploc_options options = MAPLOC_OPTIONS_INIT;
    maploc_map map = maploc_map_string(strcmp(mode, "cuda") == 0 ? "cuda" : "cpu");
    options.mmap = strcmp(mode, "map") == 0;
    if (strcmp(mode, "float32") == 0) {
        maploc_policy_cast(policy, "", MAPLOC_FLOAT32, 0);
        options.policy = policy;
    }
    /* The context is made before the clock starts, as it is for the peers. */
    if (strcmp(mode, "cuda") == 0)
        require(maploc_device_memory(maploc_cuda(MAPLOC_CURRENT_GPU), NULL, NULL, &error) ==
                MAPLOC_OK);

    maploc_index *index = NULL;
    maploc_checkpoint *model = NULL;
    size_t listed = 0;
    moment start = start_measuring();
    if (strcmp(mode, "list") == 0) {
        index = maploc_open(path, &options, &error);
        for (size_t i = 0; i < maploc_index_tensor_count(index); i++)
            listed += maploc_index_tensor_at(index, i)->nbytes;
    } else {
        model = maploc_load(path, map, &options, &error);
    }
    moment end = stop_measuring();
    require(model || listed);

    wait_for_the_others();
    if (!model) model = maploc_load_index(index, map, &options, &error);
    require(model);
    print_result(start, end, digest_of(model, 1));
    maploc_close(model);
    maploc_index_close(index);
    maploc_policy_free(policy);
    return 0;
}
