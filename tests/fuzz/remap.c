/* What remap writes opens again, with the same tensors under the new tag. */
#include "fuzz/exercise.h"

#include <stdlib.h>
#include <string.h>

static void require_same(const maploc_checkpoint *before, const maploc_checkpoint *after,
                         bool is_dict, bool is_pt2) {
    REQUIRE(after && maploc_tensor_count(after) == maploc_tensor_count(before));
    for (size_t i = 0; i < maploc_tensor_count(before); i++) {
        const maploc_tensor *was = maploc_tensor_at(before, i), *is = maploc_tensor_at(after, i);
        REQUIRE(is->dtype == was->dtype && is->nbytes == was->nbytes);
        if (!was->data || was->nbytes > 4096) continue;
        uint32_t old_crc, new_crc;
        REQUIRE(maploc_digest(was, &old_crc, NULL) == MAPLOC_OK &&
                maploc_digest(is, &new_crc, NULL) == MAPLOC_OK);
        REQUIRE(new_crc == old_crc);
        /* Whether other devices move there depends on the graph. */
        if (is_pt2 && strcmp(was->saved, "cuda:0") != 0) continue;
        bool moves = !is_dict || strcmp(was->saved, "cuda:0") == 0;
        REQUIRE(strcmp(is->saved, moves ? "cuda:10" : was->saved) == 0);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    void *archive;
    maploc_index *index = open_input(data, size, &archive);
    bool is_dict = size % 2;
    maploc_error error;
    maploc_report *report = maploc_remap(index, scratch_path("out.pt"),
                                         maploc_map_string(is_dict ? "cuda:0=cuda:10" : "cuda:10"),
                                         &unverified, &error);
    require_outcome(report, &error);
    maploc_checkpoint *before = report ? load_and_touch(index, &unverified) : NULL;
    if (before) {
        maploc_checkpoint *after =
            maploc_load(scratch_path("out.pt"), maploc_map_string("cpu"), &unverified, &error);
        require_same(before, after, is_dict, strcmp(maploc_index_format(index), "pt2") == 0);
        maploc_close(after);
    }
    maploc_close(before);
    maploc_report_free(report);
    maploc_index_close(index);
    free(archive);
    return 0;
}
