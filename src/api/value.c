/* Reading the tree of values. */
#include "catalog/value.h"

maploc_value_type maploc_value_type_of(const maploc_value *value) {
    return value ? (maploc_value_type)value->type : MAPLOC_VALUE_ABSENT;
}

bool maploc_value_bool(const maploc_value *value, bool *result) {
    if (maploc_value_type_of(value) != MAPLOC_VALUE_BOOL) return false;
    if (result) *result = value->integer != 0;
    return true;
}

bool maploc_value_int(const maploc_value *value, int64_t *result) {
    if (maploc_value_type_of(value) != MAPLOC_VALUE_INT) return false;
    if (result) *result = value->integer;
    return true;
}

bool maploc_value_float(const maploc_value *value, double *result) {
    maploc_value_type type = maploc_value_type_of(value);
    if (type != MAPLOC_VALUE_FLOAT && type != MAPLOC_VALUE_INT) return false;
    if (result) *result = type == MAPLOC_VALUE_FLOAT ? value->real : (double)value->integer;
    return true;
}

const char *maploc_value_text(const maploc_value *value, size_t *length) {
    if (length) *length = value ? value->length : 0;
    return value ? value->text : NULL;
}

size_t maploc_value_count(const maploc_value *value) {
    return value ? ml_value_count(value) : 0;
}

const maploc_value *maploc_value_at(const maploc_value *value, size_t position) {
    return position < maploc_value_count(value) ? ml_value_at(value, position) : NULL;
}

const maploc_value *maploc_value_key(const maploc_value *value, size_t position) {
    return position < maploc_value_count(value) ? ml_value_key(value, position) : NULL;
}

const maploc_value *maploc_value_find(const maploc_value *value, const char *path) {
    return ml_value_find(value, path);
}

const maploc_tensor *maploc_value_array(const maploc_value *value) {
    return maploc_value_type_of(value) == MAPLOC_VALUE_ARRAY ? value->array : NULL;
}
