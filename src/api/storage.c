/* From a value to its tensor, and from a tensor to its storage. The link is the ml_saved_tensor
 * that a tensor value points to: an entry has it in `internal`, and a plan's tensors copy that. */
#include "background/loading.h"
#include "base/sized.h"
#include "format/reading.h"
#include "model/checkpoint.h"
#include "model/kept.h"

#include <assert.h>

static const ml_saved_tensor *saved_of(const maploc_value *value) {
    return maploc_value_type_of(value) == MAPLOC_VALUE_TENSOR ? value->tensor : NULL;
}

const maploc_tensor *maploc_index_value_tensor(const maploc_index *index,
                                               const maploc_value *value) {
    const ml_saved_tensor *saved = saved_of(value);
    const maploc_tensor *tensor = saved ? maploc_index_tensor_at(index, saved->entry) : NULL;
    return tensor && tensor->internal == saved ? tensor : NULL;
}

const maploc_tensor *maploc_value_tensor(const maploc_checkpoint *model,
                                         const maploc_value *value) {
    const ml_saved_tensor *saved = saved_of(value);
    return model && saved ? ml_checkpoint_tensor_from(model, saved, saved->entry) : NULL;
}

bool maploc_value_is_storage(const maploc_value *value) {
    return saved_of(value) && value->tensor->bare;
}

static maploc_storage_info describe_saved(const ml_catalog *catalog, size_t id) {
    const ml_storage *storage = &catalog->storages.items[id];
    return (maploc_storage_info){.id = id,
                                 .saved_id = id,
                                 .nbytes = storage->record.size,
                                 .dtype = storage->dtype,
                                 .has_checksum = storage->record.crc || storage->shards_have_crcs,
                                 .saved = storage->saved};
}

static maploc_status hand_over(maploc_storage_info *ours, maploc_storage_info *info,
                               maploc_error *error) {
    if (!info) return ml_fail(error, MAPLOC_ERROR_ARGUMENT, "the place for the answer is NULL");
    return ml_sized_write(info, ours, sizeof *ours, ML_SIZE_THROUGH(maploc_storage_info, saved),
                          "maploc_storage_info", error);
}

static maploc_status position_in(const maploc_checkpoint *model, const maploc_tensor *tensor,
                                 size_t *position, maploc_error *error) {
    if (model) *position = ((uintptr_t)tensor - (uintptr_t)model->tensors) / sizeof *tensor;
    if (model && *position < model->plan->tensor_count) return MAPLOC_OK;
    return ml_fail(error, MAPLOC_ERROR_ARGUMENT,
                   "the tensor is not one of this checkpoint's, or one of the two is NULL");
}

maploc_status maploc_storage_of(const maploc_checkpoint *model, const maploc_tensor *tensor,
                                maploc_storage_info *info, maploc_error *error) {
    maploc_error spare;
    error = ml_error_begin(error, &spare);
    size_t position;
    ML_TRY(position_in(model, tensor, &position, error));
    const ml_saved_tensor *saved = model->plan->tensors[position].internal;
    assert(saved);
    const ml_hold *hold = &model->holds[position];
    maploc_storage_info ours = describe_saved(model->plan->catalog, saved->storage);
    if (model->lacks_crc && model->lacks_crc[position]) ours.has_checksum = false;
    ours.id = tensor->storage;
    ours.data = ml_loading_has_handed_out(model->loading, position) ? hold->data : NULL;
    ours.nbytes = hold->nbytes;
    ours.device = tensor->device;
    if (tensor->dtype != saved->dtype) ours.dtype = tensor->dtype;
    ours.read_only = ml_is_read_only(tensor, hold);
    return hand_over(&ours, info, error);
}

maploc_status maploc_index_storage_of(const maploc_index *index, const maploc_tensor *tensor,
                                      maploc_storage_info *info, maploc_error *error) {
    maploc_error spare;
    error = ml_error_begin(error, &spare);
    if (!index || !tensor || tensor->device.type != MAPLOC_DEVICE_UNSET ||
        tensor->storage >= index->catalog->storages.count ||
        tensor->saved != index->catalog->storages.items[tensor->storage].saved)
        return ml_fail(error, MAPLOC_ERROR_ARGUMENT,
                       "the tensor is not one of this index's, or one of the two is NULL");
    maploc_storage_info ours = describe_saved(index->catalog, tensor->storage);
    return hand_over(&ours, info, error);
}

maploc_buffer *maploc_keep_storage(const maploc_checkpoint *model, const maploc_tensor *tensor,
                                   maploc_error *error) {
    maploc_error spare;
    error = ml_error_begin(error, &spare);
    size_t position;
    maploc_buffer *kept = NULL;
    if (position_in(model, tensor, &position, error) != MAPLOC_OK) return NULL;
    if (ml_loading_has_handed_out(model->loading, position))
        ml_kept_new(&model->holds[position], tensor->device, &kept, error);
    else
        ml_error_set(error, MAPLOC_ERROR_ARGUMENT,
                     "tensor \"%.300s\" is not handed out yet; call maploc_wait_tensor first",
                     tensor->name);
    return kept;
}
