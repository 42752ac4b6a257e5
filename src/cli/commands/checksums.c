#include "commands/checksums.h"

#include "output/text.h"

#include <string.h>

static void count(checksums *counted, const maploc_storage_info *storage) {
    counted->present += storage->has_checksum;
    counted->absent += !storage->has_checksum;
}

checksums checksums_of_checkpoint(const maploc_checkpoint *model) {
    checksums counted = {0};
    maploc_storage_info storage = {.size = sizeof storage};
    for (size_t i = 0; i < maploc_tensor_count(model); i++) {
        const maploc_tensor *tensor = maploc_tensor_at(model, i);
        if (tensor->data && !maploc_storage_of(model, tensor, &storage, NULL))
            count(&counted, &storage);
    }
    return counted;
}

checksums checksums_of_index(const maploc_index *index) {
    checksums counted = {0};
    maploc_storage_info storage = {.size = sizeof storage};
    for (size_t i = 0; i < maploc_index_tensor_count(index); i++) {
        const maploc_tensor *tensor = maploc_index_tensor_at(index, i);
        bool has_values = tensor->numel && strcmp(tensor->saved, "meta") != 0;
        if (has_values && !maploc_index_storage_of(index, tensor, &storage, NULL))
            count(&counted, &storage);
    }
    return counted;
}

void warn_of_absent_checksums(const request *asked, const char *file, checksums counted) {
    if (asked->options.verify != MAPLOC_VERIFY_ALWAYS) return;
    if (counted.absent)
        warn_user("--verify always verified %s weight%s: %s has no checksum for %zu tensor%s. "
                  "Compare its hash with the one that its source gives",
                  counted.present ? "only some" : "no", counted.present ? "s" : "", file,
                  counted.absent, plural(counted.absent));
    else if (!counted.present)
        warn_user("--verify always verified no weight, since none was read");
}

void warn_of_no_weight(const request *asked, const char *work) {
    if (asked->options.verify == MAPLOC_VERIFY_ALWAYS)
        warn_user("--verify always verified no weight, since %s reads none; 'maploc load' does",
                  work);
}
