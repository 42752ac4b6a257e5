/* bench_maploc WAY FILE: one timed load, with the default options but for what WAY says.
 *
 *   load            to the CPU
 *   direct, cached  with that read mode
 *   float32         with a cast
 *   map             with mmap
 *   cuda            to the GPU
 *   list            only opens and lists; the load that checks it is not timed
 *   open            the same for a checkpoint without data: its count of tensors is the digest
 */
#include "library.h"

static const char *way;

static bool is(const char *name) {
    return strcmp(way, name) == 0;
}

static void time_load(const char *path, const maploc_options *options) {
    /* The context is made before the clock starts, as it is for the peers. */
    if (is("cuda"))
        require(maploc_device_memory(maploc_cuda(MAPLOC_CURRENT_GPU), NULL, NULL, &error) ==
                MAPLOC_OK);
    maploc_map map = maploc_map_string(is("cuda") ? "cuda" : "cpu");
    moment start = start_measuring();
    maploc_checkpoint *model = maploc_load(path, map, options, &error);
    moment end = stop_measuring();
    require(model);

    wait_for_the_others();
    print_result(start, end, digest_of(model, 1));
    maploc_close(model);
}

static void time_listing(const char *path) {
    size_t nbytes = 0;
    moment start = start_measuring();
    maploc_index *index = maploc_open(path, NULL, &error);
    size_t count = maploc_index_tensor_count(index);
    for (size_t i = 0; i < count; i++) nbytes += maploc_index_tensor_at(index, i)->nbytes;
    moment end = stop_measuring();
    require(nbytes);

    wait_for_the_others();
    maploc_checkpoint *model = NULL;
    if (is("list")) {
        model = maploc_load_index(index, maploc_map_string("cpu"), NULL, &error);
        require(model);
    }
    print_result(start, end, model ? digest_of(model, 1) : (uint32_t)count);
    maploc_close(model);
    maploc_index_close(index);
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    way = argv[1];
    maploc_policy *policy = maploc_policy_new();
    maploc_options options = MAPLOC_OPTIONS_INIT;
    options.mmap = is("map");
    if (is("direct")) options.read_mode = MAPLOC_READ_DIRECT;
    if (is("cached")) options.read_mode = MAPLOC_READ_CACHED;
    if (is("float32")) {
        maploc_policy_cast(policy, "", MAPLOC_FLOAT32, 0);
        options.policy = policy;
    }
    if (is("list") || is("open")) {
        time_listing(argv[2]);
    } else {
        time_load(argv[2], &options);
    }
    maploc_policy_free(policy);
    return 0;
}
