#include "format/exported/schema.h"

#include "base/checked.h"
#include "base/device_name.h"
#include "format/exported/package.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum {
    LAYOUT_STRIDED = 7,
    MOST_TYPE_BYTES = 32,
    MOST_DEVICE_MEMBERS = 8
};

static const maploc_dtype dtypes[] = {
    [1] = MAPLOC_UINT8,
    [2] = MAPLOC_INT8,
    [3] = MAPLOC_INT16,
    [4] = MAPLOC_INT32,
    [5] = MAPLOC_INT64,
    [6] = MAPLOC_FLOAT16,
    [7] = MAPLOC_FLOAT32,
    [8] = MAPLOC_FLOAT64,
    [9] = MAPLOC_COMPLEX32,
    [10] = MAPLOC_COMPLEX64,
    [11] = MAPLOC_COMPLEX128,
    [12] = MAPLOC_BOOL,
    [13] = MAPLOC_BFLOAT16,
    [28] = MAPLOC_UINT16,
    [29] = MAPLOC_FLOAT8_E4M3FN,
    [30] = MAPLOC_FLOAT8_E5M2,
    [31] = MAPLOC_FLOAT8_E4M3FNUZ,
    [32] = MAPLOC_FLOAT8_E5M2FNUZ,
    [33] = MAPLOC_FLOAT8_E8M0FNU,
    [34] = MAPLOC_UINT32,
    [35] = MAPLOC_UINT64,
};

bool ml_schema_device(const ml_json *device, char tag[ML_SCHEMA_TAG_BYTES]) {
    if (ml_json_member_count(device) > MOST_DEVICE_MEMBERS) return false;
    const ml_json *type = ml_json_get(device, "type"), *index = ml_json_get(device, "index");
    if (!ml_json_is(type, ML_JSON_STRING) || type->length > MOST_TYPE_BYTES ||
        strcspn(type->text, ":") != type->length)
        return false;
    bool numbered = ml_json_is(index, ML_JSON_INT);
    if (index && !numbered && index->kind != ML_JSON_NULL) return false;
    if (numbered && strcmp(type->text, "cpu") != 0)
        snprintf(tag, ML_SCHEMA_TAG_BYTES, "%s:%" PRId64, type->text, index->integer);
    else
        memcpy(tag, type->text, type->length + 1);
    size_t type_length;
    int32_t number;
    return ml_tag_split(tag, &type_length, &number);
}

static maploc_status fail_field(const char *field, maploc_error *error) {
    return ml_fail(error, MAPLOC_ERROR_CORRUPT, "its %s missing or wrong; " ML_PT2_AGAIN, field);
}

static bool read_integer(const ml_json *json, int64_t *integer) {
    if (ml_json_is(json, ML_JSON_OBJECT)) json = ml_json_get(json, "as_int");
    if (!ml_json_is(json, ML_JSON_INT)) return false;
    *integer = json->integer;
    return true;
}

maploc_status ml_schema_view(const ml_json *sizes, const ml_json *strides, const ml_json *offset,
                             ml_arena *arena, ml_saved_tensor *tensor, maploc_error *error) {
    size_t ndim = ml_json_item_count(sizes);
    int64_t *numbers = ML_NEW(arena, int64_t, 2 * ndim + 1);
    if (!numbers) return ml_fail_memory(error);
    bool valid = ml_json_is(sizes, ML_JSON_LIST) && ml_json_item_count(strides) == ndim &&
                 read_integer(offset, &tensor->offset);
    for (size_t i = 0; valid && i < ndim; i++)
        valid = read_integer(ml_json_at(sizes, i), &numbers[i]) &&
                read_integer(ml_json_at(strides, i), &numbers[ndim + i]);
    tensor->ndim = ndim;
    tensor->shape = numbers;
    tensor->stride = numbers + ndim;
    return valid ? MAPLOC_OK : fail_field("sizes, strides or offset are", error);
}

maploc_status ml_schema_tensor(const ml_json *meta, ml_arena *arena, ml_saved_tensor *tensor,
                               maploc_error *error) {
    int64_t dtype, layout;
    if (!read_integer(ml_json_get(meta, "dtype"), &dtype)) return fail_field("dtype is", error);
    tensor->dtype = (uint64_t)dtype < ML_COUNT_OF(dtypes) ? dtypes[dtype] : MAPLOC_DTYPE_UNSET;
    if (!tensor->dtype)
        return ml_fail(error, MAPLOC_ERROR_UNSUPPORTED,
                       "its dtype has the unknown number %" PRId64
                       "; convert it to another dtype in PyTorch, or use a newer libmaploc",
                       dtype);
    if (read_integer(ml_json_get(meta, "layout"), &layout) && layout != LAYOUT_STRIDED)
        return ml_fail(error, MAPLOC_ERROR_UNSUPPORTED,
                       "it is not dense, and the archive does not say how its bytes are laid out; "
                       "export the model again with to_dense() on it");
    return ml_schema_view(ml_json_get(meta, "sizes"), ml_json_get(meta, "strides"),
                          ml_json_get(meta, "storage_offset"), arena, tensor, error);
}

const maploc_value *ml_fake_tensor_description(const maploc_value *value) {
    if (value->type != MAPLOC_VALUE_OBJECT || value->count == 0 ||
        strcmp(value->text, "torch._export.serde.serialize._reconstruct_fake_tensor") != 0)
        return NULL;
    const maploc_value *first = value->children[0].value;
    return first->type == MAPLOC_VALUE_BYTES ? first : NULL;
}
