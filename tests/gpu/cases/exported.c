/* .pt2 archives, whose weights lie in nested torch.save files or in records of their own. */
#include "gpu/cases/cases.h"

#define EXPORTED "../exported/"

static void every_layout_arrives(void **state) {
    const char *const fixtures[] = {EXPORTED "exported-v21-cuda.pt2",
                                    EXPORTED "exported-v28-cuda.pt2", EXPORTED "exported-tied.pt2",
                                    EXPORTED "exported-several.pt2", EXPORTED "compiled.pt2"};
    for (size_t i = 0; i < sizeof fixtures / sizeof *fixtures; i++) {
        maploc_checkpoint *model = load_to(fixtures[i], last_gpu(), NULL);
        assert_device(maploc_tensor_at(model, 0)->device, maploc_cuda(last_gpu()));
        assert_as_pytorch_has_it(model, fixtures[i]);
        maploc_close(model);
    }
}

static void stages_keep_or_swap_their_gpus(void **state) {
    skip_unless_gpus(2);
    const maploc_map maps[] = {maploc_map_none(), maploc_map_string("cuda:0=cuda:1,cuda:1=cuda:0")};
    for (int swapped = 0; swapped < 2; swapped++) {
        maploc_checkpoint *model = load(EXPORTED "exported-two-gpus.pt2", maps[swapped], NULL);
        assert_device(find(model, "first.weight")->device, maploc_cuda(swapped));
        assert_device(find(model, "second.weight")->device, maploc_cuda(!swapped));
        assert_as_pytorch_has_it(model, EXPORTED "exported-two-gpus.pt2");
        maploc_close(model);
    }
}

int run_exported_cases(void) {
    const struct CMUnitTest exported_cases[] = {
        gpu_case(every_layout_arrives),
        gpu_case(stages_keep_or_swap_their_gpus),
    };
    return cmocka_run_group_tests(exported_cases, NULL, NULL);
}
