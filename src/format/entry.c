/* The proof that a tensor is what its storage can hold. */
#include "base/checked.h"
#include "base/dtype.h"
#include "base/geometry.h"
#include "format/names.h"

#include <inttypes.h>
#include <string.h>

static maploc_status damaged(const char *name, const char *why, maploc_error *error) {
    return ml_fail(error, MAPLOC_ERROR_CORRUPT,
                   "tensor \"%.300s\" %s; the file is damaged, so download or save it again", name,
                   why);
}

static maploc_status check_bounds(const maploc_tensor *tensor, ml_storage *storage,
                                  maploc_error *error) {
    if (tensor->numel == 0) return MAPLOC_OK;
    unsigned packing = ml_dtype_packing(tensor->dtype);
    if (packing > 1 && (!tensor->contiguous || tensor->offset % packing))
        return ml_fail(error, MAPLOC_ERROR_UNSUPPORTED,
                       "tensor \"%.300s\" is a view that splits the bytes of %s; save a copy of it",
                       tensor->name, maploc_dtype_name(tensor->dtype));
    uint64_t end = ml_tensor_offset_bytes(tensor) + ml_tensor_span_bytes(tensor);
    ml_record *record = &storage->record;
    /* A meta tensor is saved without a storage, so its storage is as large as it needs. */
    if (!record->source && strcmp(storage->saved, "meta") == 0)
        record->size = record->stored_size = ml_max(record->size, end);
    if (end <= record->size) return MAPLOC_OK;
    return ml_fail(error, MAPLOC_ERROR_CORRUPT,
                   "tensor \"%.300s\" reaches outside its storage: it needs %" PRIu64
                   " bytes and there are %" PRIu64
                   "; the file is damaged, so download or save it again",
                   tensor->name, end, record->size);
}

maploc_status ml_describe_view(ml_catalog *catalog, const ml_saved_tensor *saved, ml_entry *entry,
                               maploc_error *error) {
    ml_storage *storage = &catalog->storages.items[saved->storage];
    maploc_tensor *tensor = &entry->tensor;
    tensor->saved_name = tensor->name;
    tensor->layer_class = entry->layer ? entry->layer->class_name : NULL;
    tensor->dtype = saved->dtype;
    tensor->ndim = saved->ndim;
    tensor->shape = saved->shape;
    tensor->stride = saved->stride;
    tensor->offset = saved->offset;
    tensor->storage = saved->storage;
    tensor->saved = storage->saved;
    tensor->internal = (void *)saved; /* leads from a value to its tensors: see api/storage.c */
    entry->conjugate = saved->conjugate && ml_dtype_kind_of(saved->dtype) == ML_KIND_COMPLEX;
    entry->negate = saved->negate;
    if (!ml_tensor_measure(tensor))
        return damaged(tensor->name, "has a negative or impossibly large shape, stride or offset",
                       error);
    return check_bounds(tensor, storage, error);
}

static maploc_status describe_channels(ml_catalog *catalog, const ml_entry *owner,
                                       const ml_saved_tensor *saved, ml_dependent *dependent,
                                       maploc_error *error) {
    const maploc_tensor *whole = &owner->tensor;
    ml_entry *entry = &dependent->entry;
    entry->tensor.name = whole->name;
    entry->tensor.name_length = whole->name_length;
    entry->layer = owner->layer;
    ML_TRY(ml_describe_view(catalog, saved, entry, error));
    if (dependent->dim >= whole->ndim ||
        entry->tensor.numel != (uint64_t)whole->shape[dependent->dim])
        return damaged(whole->name, "lacks one scale and one zero point per channel", error);
    return MAPLOC_OK;
}

static maploc_status describe_quantization(ml_reading *reading, const ml_saved_quantization *saved,
                                           ml_entry *entry, maploc_error *error) {
    const ml_saved_tensor *channels[] = {
        [ML_AS_SCALES] = saved->scales, [ML_AS_ZERO_POINTS] = saved->zero_points};
    uint32_t count = saved->axis < 0 ? 0 : ML_COUNT_OF(channels);
    maploc_quantization *made = ML_NEW(reading->arena, maploc_quantization, 1);
    ml_dependent *dependents = ML_NEW(reading->arena, ml_dependent, count);
    if (!made || !dependents) return ml_fail_memory(error);
    *made = (maploc_quantization){saved->axis, saved->scale, saved->zero_point, NULL, NULL};
    entry->tensor.quantization = made;
    entry->dependents = dependents;
    entry->dependent_count = count;
    for (ml_dependence role = 0; role < count; role++) {
        dependents[role] = (ml_dependent){.role = role, .dim = (size_t)saved->axis};
        *ml_field_of(made, role) = &dependents[role].entry.tensor;
        ML_TRY(
            describe_channels(reading->catalog, entry, channels[role], &dependents[role], error));
    }
    return MAPLOC_OK;
}

/* The piece that moves a shard into its box of the whole. */
static maploc_status place_shard(ml_reading *reading, const maploc_tensor *whole,
                                 const ml_saved_shard *shard, ml_piece *piece,
                                 maploc_error *error) {
    ml_saved_tensor saved = shard->view;
    if (!saved.stride) {
        int64_t *stride = ML_NEW(reading->arena, int64_t, saved.ndim);
        if (!stride) return ml_fail_memory(error);
        ml_row_major_strides(saved.ndim, saved.shape, stride);
        saved.stride = stride;
    }
    ml_entry entry = {.tensor.name = whole->name};
    maploc_status status = ml_describe_view(reading->catalog, &saved, &entry, error);
    if (status != MAPLOC_OK) {
        ml_error_prepend(error, "in %.200s: ", shard->file);
        return status;
    }
    const ml_storage *storage = ml_storage_in(reading->catalog, &entry);
    /* A shard may repeat its elements, and the whole is contiguous. */
    if (entry.tensor.nbytes > storage->record.size)
        ML_TRY(
            ml_limit_spend(&reading->limits, ML_LIMIT_INFLATED_BYTES, entry.tensor.nbytes, error));
    *piece = (ml_piece){.origin.record = &storage->record,
                        .conversion = ml_view_conversion(&entry, storage),
                        .from = (uint64_t)saved.offset,
                        .name = whole->name};
    ml_box box;
    box.axis_count = 0;
    for (size_t i = 0; i < saved.ndim; i++) {
        uint64_t stride = (uint64_t)whole->stride[i];
        piece->to += (uint64_t)shard->start[i] * stride;
        if (saved.shape[i] > 1)
            box.axes[box.axis_count++] =
                (ml_axis){(uint64_t)saved.shape[i], (uint64_t)saved.stride[i], stride, 0};
    }
    return ml_piece_set_box(piece, &box, reading->arena) ? MAPLOC_OK : ml_fail_memory(error);
}

static maploc_status describe_shards(ml_reading *reading, const ml_saved_tensor *saved,
                                     ml_entry *entry, maploc_error *error) {
    ML_TRY(ml_limit_spend(&reading->limits, ML_LIMIT_VALUES, saved->shard_count * (1 + saved->ndim),
                          error));
    ml_piece *pieces = ML_NEW(reading->arena, ml_piece, saved->shard_count);
    if (!pieces) return ml_fail_memory(error);
    entry->pieces = (ml_pieces){pieces, saved->shard_count};
    for (size_t i = 0; i < saved->shard_count; i++)
        ML_TRY(place_shard(reading, &entry->tensor, &saved->shards[i], &pieces[i], error));
    return MAPLOC_OK;
}

maploc_status ml_add_entry(ml_reading *reading, const ml_saved_tensor *saved, const char *name,
                           size_t name_length, const ml_layer *layer, maploc_error *error) {
    ml_catalog *catalog = reading->catalog;
    ML_TRY(ml_limit_spend(&reading->limits, ML_LIMIT_TENSORS, 1, error));
    ml_entry entry = {.tensor = {.name = name, .name_length = name_length}, .layer = layer};
    ML_TRY(ml_describe_view(catalog, saved, &entry, error));
    if (saved->shards) ML_TRY(describe_shards(reading, saved, &entry, error));
    if (saved->quantization)
        ML_TRY(describe_quantization(reading, saved->quantization, &entry, error));
    if (ml_table_add(&catalog->names, name, name_length, catalog->entries.count) == ML_NOT_FOUND ||
        !ML_PUSH(&catalog->entries, entry))
        return ml_fail_memory(error);
    return MAPLOC_OK;
}
