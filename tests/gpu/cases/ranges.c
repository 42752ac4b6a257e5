/* Checkpoints that reach a GPU from a store that is read as a server is: in ranges, many at once.
 */
#include "gpu/cases/cases.h"

static void ranges_arrive_through_little_staging(void **state) {
    const char *const fixtures[] = {"dtypes.pt", "model.safetensors.index.json"};
    maploc_store store = *maploc_local_store();
    store.concurrency = 32;
    const maploc_options options = {sizeof options, .staging_bytes = 256 * KIB};
    for (store.read_bytes = KIB; store.read_bytes <= 8 * MIB; store.read_bytes *= 8 * KIB)
        for (size_t i = 0; i < sizeof fixtures / sizeof *fixtures; i++) {
            maploc_error error;
            maploc_index *index = maploc_open_store(&store, fixtures[i], NULL, &error);
            assert_non_null(index);
            maploc_device gpu = maploc_cuda(last_gpu());
            maploc_checkpoint *model =
                maploc_load_index(index, maploc_map_device(gpu), &options, &error);
            assert_non_null(model);
            assert_device(maploc_tensor_at(model, 0)->device, gpu);
            assert_as_pytorch_has_it(model, fixtures[i]);
            maploc_close(model);
            maploc_index_close(index);
        }
}

int run_range_cases(void) {
    const struct CMUnitTest range_cases[] = {gpu_case(ranges_arrive_through_little_staging)};
    return cmocka_run_group_tests(range_cases, NULL, NULL);
}
