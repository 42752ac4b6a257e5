#include "format/reading.h"

#include "base/checked.h"
#include "base/geometry.h"
#include "format/names.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

maploc_status ml_reading_keep_source(ml_reading *reading, ml_source *source, maploc_error *error) {
    if (ML_PUSH(&reading->index->sources, source)) return MAPLOC_OK;
    ml_source_close(source);
    return ml_fail_memory(error);
}

void ml_reading_count_bytes(ml_reading *reading, uint64_t nbytes) {
    ml_catalog *catalog = reading->catalog;
    catalog->file_bytes = ml_add_saturating(catalog->file_bytes, nbytes);
    ml_limits_set(&reading->limits, reading->options, catalog->file_bytes);
}

maploc_status ml_reading_add_file(ml_reading *reading, ml_source *source, maploc_error *error) {
    ml_reading_count_bytes(reading, source->size);
    return ml_reading_keep_source(reading, source, error);
}

maploc_status ml_reading_add_memory(ml_reading *reading, void *memory, size_t nbytes,
                                    ml_record *record, maploc_error *error) {
    ml_source *source;
    ML_TRY(ml_source_adopt_memory(memory, nbytes, reading->catalog->name, &source, error));
    *record = (ml_record){.source = source, .size = nbytes, .stored_size = nbytes};
    return ml_reading_keep_source(reading, source, error);
}

maploc_status ml_reading_add_storage(ml_reading *reading, const ml_storage *storage, size_t *id,
                                     maploc_error *error) {
    *id = reading->catalog->storages.count;
    return ML_PUSH(&reading->catalog->storages, *storage) ? MAPLOC_OK : ml_fail_memory(error);
}

maploc_status ml_reading_add_damaged(ml_reading *reading, const ml_storage *storage,
                                     const char *file, size_t *id, maploc_error *error) {
    assert(error->code != MAPLOC_OK && !storage->record.source);
    if (reading->damage.code == MAPLOC_OK) {
        reading->damaged_file = ml_arena_text(reading->arena, file, strlen(file));
        if (!reading->damaged_file) return ml_fail_memory(error);
        reading->damaged_storage = reading->catalog->storages.count;
        reading->damage = *error;
    }
    ml_error_clear(error);
    return ml_reading_add_storage(reading, storage, id, error);
}

maploc_status ml_reading_add_tensor(ml_reading *reading, const ml_saved_tensor *tensor,
                                    maploc_value **value, maploc_error *error) {
    size_t ndim = tensor->ndim;
    ML_TRY(ml_limit_check(&reading->limits, ML_LIMIT_DIMS, ndim, error));
    ML_TRY(ml_limit_spend(&reading->limits, ML_LIMIT_VALUES, 1 + ndim, error));
    *value = ml_value_new(reading->arena, MAPLOC_VALUE_TENSOR);
    ml_saved_tensor *copy = ml_arena_copy(reading->arena, tensor, sizeof *tensor);
    int64_t *shape = ML_NEW(reading->arena, int64_t, 2 * ndim);
    if (!*value || !copy || !shape) return ml_fail_memory(error);
    int64_t *stride = shape + ndim;
    for (size_t i = 0; i < ndim; i++) {
        shape[i] = tensor->shape[i];
        if (tensor->stride) stride[i] = tensor->stride[i];
    }
    /* Strides that overflow are refused later, when the tensor has a name. */
    if (!tensor->stride && !ml_row_major_strides(ndim, shape, stride)) stride[0] = -1;
    copy->shape = shape;
    copy->stride = stride;
    (*value)->tensor = copy;
    (*value)->text = "";
    return MAPLOC_OK;
}

static int compare_records(const void *first, const void *second) {
    const ml_record *a = *(const ml_record *const *)first, *b = *(const ml_record *const *)second;
    if (a->source != b->source) return ml_order((uintptr_t)a->source, (uintptr_t)b->source);
    return ml_order(a->offset, b->offset);
}

static maploc_status check_inside_file(const ml_record *record, maploc_error *error) {
    maploc_status status = ml_record_check_inside(record, error);
    if (status != MAPLOC_OK) ml_error_in_file(error, record->source->name);
    return status;
}

static maploc_status check_apart(const ml_record *before, const ml_record *after,
                                 maploc_error *error) {
    if (before->source != after->source || before->offset + before->stored_size <= after->offset)
        return MAPLOC_OK;
    ml_error_set(error, MAPLOC_ERROR_CORRUPT,
                 "the data of two storages overlap at byte %" PRIu64
                 ", which PyTorch never writes; get the file again from a source you trust",
                 after->offset);
    error->position = (int64_t)after->offset;
    ml_error_in_file(error, after->source->name);
    return MAPLOC_ERROR_CORRUPT;
}

/* `records` can hold one for each storage. */
static maploc_status check_records(const ml_catalog *catalog, const ml_record **records,
                                   maploc_error *error) {
    size_t count = 0;
    bool sorted = true;
    for (size_t i = 0; i < catalog->storages.count; i++) {
        const ml_record *record = &catalog->storages.items[i].record;
        if (!record->source || record->stored_size == 0) continue;
        ML_TRY(check_inside_file(record, error));
        sorted &= count == 0 || compare_records(&records[count - 1], &record) <= 0;
        records[count++] = record;
    }
    if (!sorted) qsort(records, count, sizeof *records, compare_records);
    for (size_t i = 1; i < count; i++) ML_TRY(check_apart(records[i - 1], records[i], error));
    return MAPLOC_OK;
}

static const char *tensor_name_on(const ml_catalog *catalog, size_t storage) {
    for (size_t i = 0; i < catalog->entries.count; i++) {
        const maploc_tensor *tensor = &catalog->entries.items[i].tensor;
        const maploc_quantization *quantization = tensor->quantization;
        if (tensor->storage == storage || (quantization && quantization->scales &&
                                           (quantization->scales->storage == storage ||
                                            quantization->zero_points->storage == storage)))
            return tensor->name;
    }
    return NULL;
}

const char *ml_tensor_name_at(const ml_catalog *catalog, const ml_source *source,
                              uint64_t position) {
    for (size_t i = 0; i < catalog->storages.count; i++) {
        const ml_record *record = &catalog->storages.items[i].record;
        if (record->source == source && record->size > 0 && position <= record->offset &&
            record->offset - position <= record->header_bytes)
            return tensor_name_on(catalog, i);
    }
    return NULL;
}

static maploc_status refuse_damage(ml_reading *reading, maploc_value *root, maploc_error *error) {
    /* A second fault only leaves some tensors without a name. */
    ml_name_tensors(reading, root, error);
    *error = reading->damage;
    const char *name = tensor_name_on(reading->catalog, reading->damaged_storage);
    if (name) ml_error_prepend(error, "tensor \"%.300s\": ", name);
    ml_error_in_file(error, reading->damaged_file);
    return error->code;
}

maploc_status ml_reading_finish(ml_reading *reading, const ml_contents *contents,
                                maploc_error *error) {
    ml_catalog *catalog = reading->catalog;
    reading->index->format = contents->format;
    reading->index->legacy_pickle = contents->legacy_pickle;
    reading->index->end = contents->end;
    reading->index->unloadable = contents->unloadable;
    catalog->root = contents->root;
    catalog->metadata = contents->metadata;
    if (reading->damage.code != MAPLOC_OK) return refuse_damage(reading, contents->root, error);
    const ml_record **records = malloc((catalog->storages.count + 1) * sizeof *records);
    if (!records) return ml_fail_memory(error);
    maploc_status status = check_records(catalog, records, error);
    free(records);
    return status == MAPLOC_OK ? ml_name_tensors(reading, contents->root, error) : status;
}
