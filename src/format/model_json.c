/* TorchScript archives of PyTorch 1.0 to 1.2: a zip with
 *
 *     model.json      {"mainModule": MODULE, "tensors": [TENSOR, ...]}
 *     tensors/N       the storages, little-endian
 *     attributes.pkl  from 1.1: a list or tuple of values, with tensors as places in that table
 *     code/, libs/    Python, in which CONSTANTS.cN is place N of the table
 *
 *     MODULE  {"name", "submodules": [MODULE, ...], "parameters": [{"name", "tensorId"}, ...],
 *              "attributes": [{"name", "id"}, ...], "getStateAttributeId"}
 *     TENSOR  {"dims", "strides", "offset", "dataType", "device", "data": {"key"},
 *              "isQuantized", "scale", "zeroPoint"}
 *
 * It is Protobuf's JSON: 64-bit numbers are strings, and defaults may be left out. No class is
 * recorded, so modules become dicts. */
#include "base/checked.h"
#include "base/dtype.h"
#include "format/json.h"
#include "format/readers.h"
#include "format/rebuild/rebuild.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct {
    const char *name;
    maploc_dtype plain, quantized;
} dtypes[] = {
    {"FLOAT", MAPLOC_FLOAT32, 0},
    {"DOUBLE", MAPLOC_FLOAT64, 0},
    {"FLOAT16", MAPLOC_FLOAT16, 0},
    {"BOOL", MAPLOC_BOOL, 0},
    {"INT8", MAPLOC_INT8, MAPLOC_QINT8},
    {"UINT8", MAPLOC_UINT8, MAPLOC_QUINT8},
    {"BYTE", MAPLOC_UINT8, MAPLOC_QUINT8},
    {"INT16", MAPLOC_INT16, 0},
    {"UINT16", MAPLOC_UINT16, 0},
    {"INT32", MAPLOC_INT32, MAPLOC_QINT32},
    {"INT64", MAPLOC_INT64, 0},
};

typedef struct module {
    const ml_json *json;
    maploc_value *value;
} module;

typedef struct reader {
    ml_reading *reading;
    ml_zip *zip;
    maploc_error *error;
    ml_table storages; /* from a record's name */
    maploc_value *tensors, *attributes;
    ML_VECTOR(module) modules;
    ML_VECTOR(ml_child) members; /* of the module at hand */
} reader;

static maploc_status fail_field(const reader *in, const char *field) {
    return ml_fail(in->error, MAPLOC_ERROR_CORRUPT,
                   "model.json has a missing or wrong \"%s\"; download or export the model again",
                   field);
}

/* One that is left out is 0. */
static bool to_integer(const ml_json *json, int64_t *integer) {
    const char *text = ml_json_string(json);
    if (!text) {
        *integer = ml_json_is(json, ML_JSON_INT) ? json->integer : 0;
        return !json || ml_json_is(json, ML_JSON_INT);
    }
    char *end;
    errno = 0;
    *integer = strtoll(text, &end, 10);
    return errno == 0 && end != text && *end == '\0';
}

static maploc_status get_integer(const reader *in, const ml_json *object, const char *field,
                                 int64_t *integer) {
    return to_integer(ml_json_get(object, field), integer) ? MAPLOC_OK : fail_field(in, field);
}

static maploc_status get_integers(const reader *in, const ml_json *object, const char *field,
                                  size_t count, const int64_t **integers) {
    const ml_json *list = ml_json_get(object, field);
    if (ml_json_item_count(list) != count) return fail_field(in, field);
    int64_t *items = ML_NEW(in->reading->arena, int64_t, count + 1);
    if (!items) return ml_fail_memory(in->error);
    for (size_t i = 0; i < count; i++)
        if (!to_integer(ml_json_at(list, i), &items[i])) return fail_field(in, field);
    *integers = items;
    return MAPLOC_OK;
}

static const char *get_text(const ml_json *object, const char *field, const char *otherwise) {
    const char *text = ml_json_string(ml_json_get(object, field));
    return text ? text : otherwise;
}

static maploc_status read_dtype(const reader *in, const ml_json *json, ml_saved_tensor *tensor) {
    const char *name = get_text(json, "dataType", "FLOAT");
    bool quantized = ml_json_is_true(ml_json_get(json, "isQuantized"));
    for (size_t i = 0; i < ML_COUNT_OF(dtypes); i++)
        if (strcmp(name, dtypes[i].name) == 0)
            tensor->dtype = quantized ? dtypes[i].quantized : dtypes[i].plain;
    if (!tensor->dtype) return fail_field(in, "dataType");
    if (!quantized) return MAPLOC_OK;

    ml_saved_quantization *quantization = ML_NEW(in->reading->arena, ml_saved_quantization, 1);
    if (!quantization) return ml_fail_memory(in->error);
    quantization->axis = -1;
    quantization->scale = ml_json_number(ml_json_get(json, "scale"));
    tensor->quantization = quantization;
    return get_integer(in, json, "zeroPoint", &quantization->zero_point);
}

static maploc_status find_storage(reader *in, const ml_json *json, ml_saved_tensor *tensor) {
    const char *key = get_text(ml_json_get(json, "data"), "key", "");
    tensor->storage = ml_table_find(&in->storages, key, strlen(key));
    if (tensor->storage != ML_NOT_FOUND) return MAPLOC_OK;

    size_t entry = ml_zip_find(in->zip, key);
    if (entry == ML_NOT_FOUND)
        return ml_fail(in->error, MAPLOC_ERROR_CORRUPT,
                       "the record '%.200s' is missing; download or export the model again", key);
    const char *tag = get_text(json, "device", "cpu");
    if (strlen(tag) > ML_MOST_TAG_BYTES) return fail_field(in, "device");
    ml_storage storage = {.saved = ml_arena_text(in->reading->arena, tag, strlen(tag)),
                          .dtype = tensor->dtype,
                          .swapped = ML_HOST_IS_BIG_ENDIAN};
    if (!storage.saved) return ml_fail_memory(in->error);
    ML_TRY(ml_zip_record(in->zip, entry, &storage.record, in->error));
    ML_TRY(ml_reading_add_storage(in->reading, &storage, &tensor->storage, in->error));
    if (ml_table_add(&in->storages, key, strlen(key), tensor->storage) == ML_NOT_FOUND)
        return ml_fail_memory(in->error);
    return MAPLOC_OK;
}

static maploc_status read_tensors(reader *in, const ml_json *table) {
    in->tensors =
        ml_value_new_parent(in->reading->arena, MAPLOC_VALUE_LIST, ml_json_item_count(table));
    if (!in->tensors) return ml_fail_memory(in->error);
    for (size_t i = 0; i < in->tensors->count; i++) {
        const ml_json *json = ml_json_at(table, i);
        ml_saved_tensor tensor = {.ndim = ml_json_item_count(ml_json_get(json, "dims"))};
        ML_TRY(get_integers(in, json, "dims", tensor.ndim, &tensor.shape));
        ML_TRY(get_integers(in, json, "strides", tensor.ndim, &tensor.stride));
        ML_TRY(get_integer(in, json, "offset", &tensor.offset));
        ML_TRY(read_dtype(in, json, &tensor));
        ML_TRY(find_storage(in, json, &tensor));
        ML_TRY(ml_reading_add_tensor(in->reading, &tensor, &in->tensors->children[i].value,
                                     in->error));
    }
    return MAPLOC_OK;
}

static maploc_status read_attributes(reader *in) {
    size_t entry = ml_zip_find(in->zip, "attributes.pkl"), nbytes;
    if (entry == ML_NOT_FOUND) return MAPLOC_OK;
    char *data;
    ML_TRY(ml_zip_load(in->zip, entry, &data, &nbytes, in->error));
    maploc_status status =
        ml_unpickle_memory(in->reading, data, nbytes, in->tensors, &in->attributes, in->error);
    free(data);
    return status;
}

static maploc_status add_member(reader *in, const char *name, maploc_value *value) {
    ml_child member = {.value = value};
    ML_TRY(ml_json_set_key(in->reading, &member, name, strlen(name), in->error));
    return value && ML_PUSH(&in->members, member) ? MAPLOC_OK : ml_fail_memory(in->error);
}

/* Moves the members that were added into `dict`. */
static maploc_status take_members(reader *in, maploc_value *dict) {
    size_t count = in->members.count;
    if (count == 0) return MAPLOC_OK;
    ML_TRY(ml_limit_spend(&in->reading->limits, ML_LIMIT_VALUES, count, in->error));
    if (!ml_value_set_children(in->reading->arena, dict, in->members.items, count, count))
        return ml_fail_memory(in->error);
    in->members.count = 0;
    return MAPLOC_OK;
}

/* The item of `table` whose place stands in the field; NULL for -1, which means that it has none.
 */
static maploc_status look_up(const reader *in, const ml_json *json, const char *field,
                             const maploc_value *table, maploc_value **value) {
    int64_t place;
    ML_TRY(get_integer(in, json, field, &place));
    *value = NULL;
    if (place == -1) return MAPLOC_OK;
    if (!table || (uint64_t)place >= ml_value_count(table)) return fail_field(in, field);
    *value = table->flat ? &table->scalars->items[place] : table->children[place].value;
    return MAPLOC_OK;
}

/* A buffer can be listed as a parameter and as an attribute: `seen` keeps it to one name. */
static maploc_status add_listed(reader *in, const ml_json *list, const char *field,
                                const maploc_value *table, ml_table *seen) {
    for (size_t i = 0; i < ml_json_item_count(list); i++) {
        const ml_json *json = ml_json_at(list, i);
        const char *name = get_text(json, "name", "");
        maploc_value *value;
        ML_TRY(look_up(in, json, field, table, &value));
        if (!value) continue;
        size_t first = ml_table_add(seen, name, strlen(name), in->members.count);
        if (first == ML_NOT_FOUND) return ml_fail_memory(in->error);
        if (first == in->members.count) ML_TRY(add_member(in, name, value));
    }
    return MAPLOC_OK;
}

/* What __getstate__ returned, with its parts named as in later archives. */
static maploc_status add_state(reader *in, const ml_json *json) {
    if (!ml_json_get(json, "getStateAttributeId")) return MAPLOC_OK;
    maploc_value *state;
    ML_TRY(look_up(in, json, "getStateAttributeId", in->attributes, &state));
    if (!state) return MAPLOC_OK;
    if (state->type != MAPLOC_VALUE_TUPLE && state->type != MAPLOC_VALUE_DICT)
        return add_member(in, "0", state);
    for (size_t i = 0; i < state->count; i++) {
        ml_child part = state->children[i];
        if (!part.key) part.key = ml_value_new_int(in->reading->arena, (int64_t)i);
        if (!part.key || !ML_PUSH(&in->members, part)) return ml_fail_memory(in->error);
    }
    return MAPLOC_OK;
}

/* Its submodules are queued. */
static maploc_status add_module_members(reader *in, const ml_json *json) {
    ml_table seen = {0};
    maploc_status status =
        add_listed(in, ml_json_get(json, "parameters"), "tensorId", in->tensors, &seen);
    if (status == MAPLOC_OK)
        status = add_listed(in, ml_json_get(json, "attributes"), "id", in->attributes, &seen);
    ml_table_free(&seen);
    ML_TRY(status);
    ML_TRY(add_state(in, json));

    const ml_json *submodules = ml_json_get(json, "submodules");
    for (size_t i = 0; i < ml_json_item_count(submodules); i++) {
        module inner = {ml_json_at(submodules, i),
                        ml_value_new(in->reading->arena, MAPLOC_VALUE_DICT)};
        ML_TRY(add_member(in, get_text(inner.json, "name", ""), inner.value));
        if (!ML_PUSH(&in->modules, inner)) return ml_fail_memory(in->error);
    }
    return MAPLOC_OK;
}

static maploc_status mark_constants(const reader *in, size_t entry, bool *used) {
    static const char prefix[] = "CONSTANTS.c";
    char *code;
    size_t nbytes;
    ML_TRY(ml_zip_load(in->zip, entry, &code, &nbytes, in->error));
    for (char *at = strstr(code, prefix); at; at = strstr(at, prefix)) {
        char *digits = at + strlen(prefix);
        unsigned long long place = strtoull(digits, &at, 10);
        if (at != digits && place < in->tensors->count) used[place] = true;
    }
    free(code);
    return ml_limit_spend(&in->reading->limits, ML_LIMIT_PICKLE_BYTES, nbytes, in->error);
}

static maploc_status read_constants(reader *in, maploc_value *constants) {
    bool *used = ML_NEW(in->reading->arena, bool, in->tensors->count + 1);
    if (!used) return ml_fail_memory(in->error);
    for (size_t i = 0; i < ml_zip_count(in->zip); i++) {
        const char *extension = strrchr(ml_zip_name(in->zip, i), '.');
        if (extension && strcmp(extension, ".py") == 0) ML_TRY(mark_constants(in, i, used));
    }
    for (size_t i = 0; i < in->tensors->count; i++) {
        if (!used[i]) continue;
        char name[24];
        snprintf(name, sizeof name, "c%zu", i);
        ML_TRY(add_member(in, name, in->tensors->children[i].value));
    }
    return take_members(in, constants);
}

static maploc_status read_model(reader *in, const ml_json *model, maploc_value **root) {
    const ml_json *main_module = ml_json_get(model, "mainModule");
    if (!main_module) return ml_refuse_zip(in->zip, in->error);
    ML_TRY(read_tensors(in, ml_json_get(model, "tensors")));
    ML_TRY(read_attributes(in));

    maploc_value *constants = ml_value_new(in->reading->arena, MAPLOC_VALUE_DICT);
    *root = ml_value_new(in->reading->arena, MAPLOC_VALUE_DICT);
    if (!constants || !*root || !ML_PUSH(&in->modules, (module){main_module, *root}))
        return ml_fail_memory(in->error);
    ML_TRY(read_constants(in, constants));
    for (size_t i = 0; i < in->modules.count; i++) {
        ML_TRY(add_module_members(in, in->modules.items[i].json));
        if (i == 0 && constants->count > 0) ML_TRY(add_member(in, "CONSTANTS", constants));
        ML_TRY(take_members(in, in->modules.items[i].value));
    }
    return MAPLOC_OK;
}

maploc_status ml_read_model_json(ml_reading *reading, const ml_input *input, ml_contents *contents,
                                 maploc_error *error) {
    ml_zip *zip = input->zip;
    char *text;
    size_t length;
    ML_TRY(ml_zip_load(zip, ml_zip_find(zip, "model.json"), &text, &length, error));
    const ml_json *model;
    ml_arena nodes = {0};
    maploc_status status =
        ml_json_read_text(reading, text, length, "model.json", &nodes, &model, error);
    free(text);

    reader in = {.reading = reading, .zip = zip, .error = error};
    if (status == MAPLOC_OK) status = read_model(&in, model, &contents->root);
    ml_table_free(&in.storages);
    free(in.modules.items);
    free(in.members.items);
    ml_arena_free(&nodes);
    return status;
}
