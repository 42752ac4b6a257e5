/* Reads the weights and constants of a .pt2 archive into one dict, or into one for each model where
 * there are several. Graphs and sample inputs hold neither, and are not read. */
#include "base/checked.h"
#include "base/geometry.h"
#include "base/text.h"
#include "format/exported/package.h"
#include "format/exported/schema.h"
#include "format/json.h"
#include "format/nested.h"
#include "format/readers.h"
#include "format/rebuild/rebuild.h"

#include <stdio.h>
#include <stdlib.h>

/* What has become of an entry that a config names. Names that share one are tied. */
typedef struct payload {
    size_t storage;      /* of raw bytes: 0, or one more than its id */
    maploc_value *value; /* of a pickle */
    bool fake;           /* it is empty, and stands for zeros */
    uint64_t zero_bytes;
} payload;

typedef struct reader {
    ml_reading *reading;
    ml_zip *zip;
    maploc_error *error;
    bool swapped;
    ml_package package;
    payload *payloads; /* one for each entry */
    ml_arena scratch;
    ML_VECTOR(ml_child) members; /* of the model at hand */
    ml_table names;              /* to `members` */
} reader;

/* A constant replaces a weight of the same name. */
static maploc_status add_member(reader *in, ml_child member) {
    ML_TRY(ml_limit_spend(&in->reading->limits, ML_LIMIT_VALUES, 1, in->error));
    if (!ML_RESERVE(&in->members, 1)) return ml_fail_memory(in->error);
    size_t place = in->members.count;
    if (member.key->type == MAPLOC_VALUE_STRING)
        place = ml_table_add(&in->names, member.key->text, member.key->length, place);
    if (place == ML_NOT_FOUND) return ml_fail_memory(in->error);
    in->members.count += place == in->members.count;
    in->members.items[place] = member;
    return MAPLOC_OK;
}

static maploc_status add_meta_tensor(reader *in, ml_saved_tensor *tensor, maploc_value **value) {
    ml_storage storage = {.saved = "meta", .dtype = tensor->dtype};
    ML_TRY(ml_reading_add_storage(in->reading, &storage, &tensor->storage, in->error));
    return ml_reading_add_tensor(in->reading, tensor, value, in->error);
}

/* ---- torch.save files ---- */

/* A pickled fake tensor has no values, in PyTorch either. */
static maploc_status replace_fake(reader *in, maploc_value **value) {
    const maploc_value *description = ml_fake_tensor_description(*value);
    if (!description) return MAPLOC_OK;
    const ml_json *meta;
    ml_saved_tensor tensor = {0};
    ML_TRY(ml_limit_spend(&in->reading->limits, ML_LIMIT_PICKLE_BYTES, description->length,
                          in->error));
    ML_TRY(ml_json_read_text(in->reading, description->text, description->length, "a fake tensor",
                             &in->scratch, &meta, in->error));
    ML_TRY(ml_schema_tensor(meta, &in->scratch, &tensor, in->error));
    return add_meta_tensor(in, &tensor, value);
}

/* An empty entry gives NULL. */
static maploc_status read_saved(reader *in, size_t entry, maploc_value **value) {
    ml_record record;
    ml_contents contents = {0};
    ML_TRY(ml_zip_record(in->zip, entry, &record, in->error));
    if (record.size > 0)
        ML_TRY(ml_read_nested(in->reading, &record, ml_zip_name(in->zip, entry), &contents,
                              in->error));
    *value = contents.root;
    return MAPLOC_OK;
}

static maploc_status fail_entry(const reader *in, size_t entry, const char *why) {
    return ml_fail(in->error, MAPLOC_ERROR_CORRUPT, "%.300s %s; " ML_PT2_AGAIN,
                   ml_zip_name(in->zip, entry), why);
}

static maploc_status read_saved_dict(reader *in, size_t entry) {
    maploc_value *dict;
    ML_TRY(read_saved(in, entry, &dict));
    if (dict && dict->type != MAPLOC_VALUE_DICT) return fail_entry(in, entry, "holds no dict");
    for (size_t i = 0; dict && i < dict->count; i++) {
        ml_child member = dict->children[i];
        ML_TRY(replace_fake(in, &member.value));
        ML_TRY(add_member(in, member));
    }
    return MAPLOC_OK;
}

static maploc_status read_pickle(reader *in, size_t entry, maploc_value **value) {
    char *data;
    size_t nbytes;
    ML_TRY(ml_zip_load(in->zip, entry, &data, &nbytes, in->error));
    maploc_status status = ml_unpickle_memory(in->reading, data, nbytes, NULL, value, in->error);
    free(data);
    return status;
}

/* ---- Configs ---- */

static maploc_status add_raw_storage(reader *in, size_t entry, const char *tag,
                                     maploc_dtype dtype) {
    payload *raw = &in->payloads[entry];
    ml_storage storage = {.saved = ml_arena_text(in->reading->arena, tag, strlen(tag)),
                          .dtype = dtype,
                          .swapped = in->swapped};
    if (!storage.saved) return ml_fail_memory(in->error);
    ML_TRY(ml_zip_predict_record(in->zip, entry, &storage.record, in->error));
    ML_TRY(ml_reading_add_storage(in->reading, &storage, &raw->storage, in->error));
    raw->storage++;
    raw->fake = storage.record.size == 0;
    return MAPLOC_OK;
}

static maploc_status read_raw(reader *in, size_t entry, const ml_json *meta, maploc_value **value) {
    ml_saved_tensor tensor = {0};
    char tag[ML_SCHEMA_TAG_BYTES];
    ML_TRY(ml_schema_tensor(meta, &in->scratch, &tensor, in->error));
    if (!ml_schema_device(ml_json_get(meta, "device"), tag))
        return ml_fail(in->error, MAPLOC_ERROR_CORRUPT,
                       "its device is missing or wrong; " ML_PT2_AGAIN);
    if (strcmp(tag, "meta") == 0) return add_meta_tensor(in, &tensor, value);

    payload *raw = &in->payloads[entry];
    if (!raw->storage) ML_TRY(add_raw_storage(in, entry, tag, tensor.dtype));
    tensor.storage = raw->storage - 1;
    maploc_tensor view = {.dtype = tensor.dtype,
                          .ndim = tensor.ndim,
                          .shape = tensor.shape,
                          .stride = tensor.stride,
                          .offset = tensor.offset};
    if (raw->fake && ml_tensor_measure(&view) && view.numel > 0)
        raw->zero_bytes =
            ml_max(raw->zero_bytes, ml_tensor_offset_bytes(&view) + ml_tensor_span_bytes(&view));
    return ml_reading_add_tensor(in->reading, &tensor, value, in->error);
}

/* [file, sizes, strides, offset], in which the file holds a tensor on the whole storage. */
static maploc_status read_view(reader *in, size_t entry, const ml_json *member,
                               maploc_value **value) {
    const maploc_value *whole = in->payloads[entry].value;
    if (whole->type != MAPLOC_VALUE_TENSOR) return fail_entry(in, entry, "holds no tensor");
    ml_saved_tensor tensor = *whole->tensor;
    ML_TRY(ml_schema_view(ml_json_at(member, 1), ml_json_at(member, 2), ml_json_at(member, 3),
                          &in->scratch, &tensor, in->error));
    return ml_reading_add_tensor(in->reading, &tensor, value, in->error);
}

static maploc_status read_member(reader *in, ml_pt2_role config, const ml_json *member,
                                 maploc_value **value) {
    ml_pt2_role role;
    size_t entry = ml_config_payload(in->zip, config, member, &role);
    if (entry == ML_NOT_FOUND)
        return ml_fail(in->error, MAPLOC_ERROR_CORRUPT,
                       "its record is missing from the archive; " ML_PT2_AGAIN);
    ml_pt2_role *known = &in->package.entries[entry].role;
    if (*known != ML_PT2_OTHER && *known != role) return fail_entry(in, entry, "has two uses");
    *known = role;
    if (role == ML_PT2_RAW) return read_raw(in, entry, ml_json_get(member, "tensor_meta"), value);
    maploc_value **held = &in->payloads[entry].value;
    if (!*held) ML_TRY((role == ML_PT2_PICKLE ? read_pickle : read_saved)(in, entry, held));
    if (!*held) return fail_entry(in, entry, "is empty");
    if (config == ML_PT2_COMPILED_CONFIG) return read_view(in, entry, member, value);
    *value = *held;
    return MAPLOC_OK;
}

static maploc_status read_config(reader *in, size_t entry, ml_pt2_role role) {
    const ml_json *config, *members;
    ML_TRY(
        ml_package_parse(in->zip, entry, &in->reading->limits, &in->scratch, &config, in->error));
    ML_TRY(ml_config_members(in->zip, entry, role, config, &members, in->error));
    for (size_t i = 0; i < members->count; i++) {
        const ml_json *member = &members->items[i];
        ml_child child = {0};
        maploc_status status = read_member(in, role, member, &child.value);
        if (status != MAPLOC_OK) ml_error_prepend(in->error, "tensor \"%.300s\": ", member->key);
        ML_TRY(status);
        ML_TRY(ml_json_set_key(in->reading, &child, member->key, member->key_length, in->error));
        ML_TRY(add_member(in, child));
    }
    return MAPLOC_OK;
}

/* Fake weights are saved as empty records, and PyTorch loads zeros for them. */
static maploc_status make_zeros(reader *in, const payload *fake) {
    maploc_status status =
        ml_limit_spend(&in->reading->limits, ML_LIMIT_INFLATED_BYTES, fake->zero_bytes, in->error);
    if (status != MAPLOC_OK)
        ml_error_prepend(in->error, "the weights are fake, and the zeros that stand for them are ");
    ML_TRY(status);
    void *zeros = calloc(fake->zero_bytes, 1);
    if (!zeros) return ml_fail_memory(in->error);
    ml_storage *storage = &in->reading->catalog->storages.items[fake->storage - 1];
    return ml_reading_add_memory(in->reading, zeros, fake->zero_bytes, &storage->record, in->error);
}

/* ---- Models ---- */

/* PyTorch prefers the torch.save file to the config. */
static maploc_status read_either(reader *in, const ml_pt2_model *model, ml_pt2_role saved,
                                 ml_pt2_role config) {
    if (ml_model_has(model, saved)) return read_saved_dict(in, model->entries[saved]);
    if (ml_model_has(model, config)) return read_config(in, model->entries[config], config);
    /* 2.1 has no constants. */
    if (saved == ML_PT2_CONSTANTS && ml_zip_find(in->zip, ML_PT2_EARLY_LANDMARK) != ML_NOT_FOUND)
        return MAPLOC_OK;
    return ml_fail(in->error, MAPLOC_ERROR_CORRUPT,
                   "the %s of the model \"%.200s\" are missing from the archive; " ML_PT2_AGAIN,
                   saved == ML_PT2_WEIGHTS ? "weights" : "constants", model->name);
}

static maploc_status read_model(reader *in, const ml_pt2_model *model, maploc_value **dict) {
    in->members.count = 0;
    ml_table_free(&in->names);
    ml_arena_clear(&in->scratch);
    if (ml_model_has(model, ML_PT2_GRAPH) || !ml_model_is_compiled(model)) {
        ML_TRY(read_either(in, model, ML_PT2_WEIGHTS, ML_PT2_WEIGHTS_CONFIG));
        ML_TRY(read_either(in, model, ML_PT2_CONSTANTS, ML_PT2_CONSTANTS_CONFIG));
    } else if (ml_model_has(model, ML_PT2_COMPILED_CONFIG)) {
        ML_TRY(read_config(in, model->entries[ML_PT2_COMPILED_CONFIG], ML_PT2_COMPILED_CONFIG));
    }
    size_t count = in->members.count;
    *dict = ml_value_new(in->reading->arena, MAPLOC_VALUE_DICT);
    bool made = *dict && (count == 0 || ml_value_set_children(in->reading->arena, *dict,
                                                              in->members.items, count, count));
    return made ? MAPLOC_OK : ml_fail_memory(in->error);
}

/* A graph may call a library, "M-BACKEND", that was compiled from it. That is no further model. */
static bool is_delegate(reader *in, const ml_pt2_model *model) {
    const char *dash = strrchr(model->name, '-');
    if (!dash || ml_model_has(model, ML_PT2_GRAPH) || ml_model_has(model, ML_PT2_COMPILED_CONFIG))
        return false;
    char graph[300];
    snprintf(graph, sizeof graph, "models/%.*s.json", (int)(dash - model->name), model->name);
    return ml_zip_find(in->zip, graph) != ML_NOT_FOUND;
}

static const char *why_unloadable(ml_arena *arena, const ml_pt2_model *model) {
    return ml_arena_format(
        arena,
        "AOTInductor has put the weights of \"%.200s\" %s compiled library, which is never opened "
        "as code. Compile it again with the options aot_inductor.package_constants_in_so=False and "
        "aot_inductor.package_constants_on_disk_format=\"pickle_weights\", or write the program "
        "with torch.export.save",
        model->name,
        ml_model_has(model, ML_PT2_COMPILED_BLOB) ? "in a blob whose names and shapes are in the"
                                                  : "inside the");
}

static maploc_status read_models(reader *in, ml_contents *contents) {
    ml_arena *arena = in->reading->arena;
    maploc_value *all = ml_value_new_parent(arena, MAPLOC_VALUE_DICT, in->package.models.count);
    if (!all) return ml_fail_memory(in->error);
    all->count = 0;
    const char *why = NULL;
    for (size_t i = 0; i < in->package.models.count; i++) {
        const ml_pt2_model *model = &in->package.models.items[i];
        if (is_delegate(in, model)) continue;
        ml_child *child = &all->children[all->count++];
        ML_TRY(ml_json_set_key(in->reading, child, model->name, strlen(model->name), in->error));
        ML_TRY(read_model(in, model, &child->value));
        if (child->value->count > 0 || ml_model_has(model, ML_PT2_GRAPH) ||
            !ml_model_is_compiled(model))
            continue;
        /* The reason stands in the place of its weights, so that other models can still load. */
        if (!(why = why_unloadable(arena, model))) return ml_fail_memory(in->error);
        child->value = ml_value_new_text(arena, MAPLOC_VALUE_STRING, why, strlen(why));
        if (!child->value) return ml_fail_memory(in->error);
    }
    ml_catalog *catalog = in->reading->catalog;
    *(catalog->storages.count == 0 ? &contents->unloadable : &catalog->left_out) = why;
    contents->root = all->count == 1 ? all->children[0].value : all;
    return MAPLOC_OK;
}

static maploc_status read_package(reader *in, ml_contents *contents) {
    ML_TRY(ml_package_survey(in->zip, &in->package, in->error));
    ML_TRY(ml_archive_is_swapped(in->zip, &in->swapped, in->error));
    in->payloads = ML_NEW(&in->package.arena, payload, ml_zip_count(in->zip));
    if (!in->payloads) return ml_fail_memory(in->error);
    ML_TRY(read_models(in, contents));
    for (size_t i = 0; i < ml_zip_count(in->zip); i++)
        if (in->payloads[i].zero_bytes > 0) ML_TRY(make_zeros(in, &in->payloads[i]));
    return MAPLOC_OK;
}

maploc_status ml_read_exported(ml_reading *reading, const ml_input *input, ml_contents *contents,
                               maploc_error *error) {
    reader in = {.reading = reading, .zip = input->zip, .error = error};
    maploc_status status = read_package(&in, contents);
    ml_package_free(&in.package);
    ml_arena_free(&in.scratch);
    ml_table_free(&in.names);
    free(in.members.items);
    return status;
}
