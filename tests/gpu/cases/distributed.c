/* Distributed checkpoints: shards go straight into their places on a GPU. */
#include "gpu/cases/cases.h"

static void shards_are_assembled_on_a_gpu(void **state) {
    const char *const folders[] = {"../distributed/dcp-mesh", "../distributed/dcp-rows-columns",
                                   "../distributed/dcp-linear", "../distributed/ranks-dtensor"};
    for (size_t i = 0; i < sizeof folders / sizeof *folders; i++) {
        maploc_checkpoint *model = load_to(folders[i], last_gpu(), NULL);
        assert_device(maploc_tensor_at(model, 0)->device, maploc_cuda(last_gpu()));
        assert_as_pytorch_has_it(model, folders[i]);
        maploc_close(model);
    }
}

int run_distributed_cases(void) {
    const struct CMUnitTest cases[] = {cmocka_unit_test(shards_are_assembled_on_a_gpu)};
    return cmocka_run_group_tests_name("distributed", cases, NULL, NULL);
}
