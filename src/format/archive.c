/* The zip archives of torch.save, since 1.6, and of TorchScript. In one folder they hold:
 *
 *   data.pkl       the saved object, whose storages are persistent ids
 *   data/KEY       the bytes of each storage
 *   byteorder      "little" or "big"; without it, little
 *   constants.pkl  TorchScript only: a tuple of tensors that its code uses, in constants/KEY
 *
 * The code, and a mobile archive's bytecode, hold no weights. */
#include "base/dtype.h"
#include "format/early_pickle.h"
#include "format/readers.h"
#include "format/rebuild/storage_id.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct archive {
    ml_reading *reading;
    ml_zip *zip;
    ml_early_pickle *early;
    const char *file;
    bool script, swapped;
    bool in_constants;
    size_t *storages; /* for each entry: 0, or one more than the id of its storage */
} archive;

static size_t find_data(const archive *in, const char *folder, const ml_key *key) {
    char name[sizeof "constants/" + sizeof key->text];
    memcpy(stpcpy(name, folder), key->text, key->length + 1);
    return ml_zip_find(in->zip, name);
}

static maploc_status find_record(archive *in, const ml_storage_id *id, size_t entry,
                                 ml_record *record, maploc_error *error) {
    if (entry == ML_NOT_FOUND)
        return ml_fail(error, MAPLOC_ERROR_CORRUPT,
                       "the record \"data/%s\" is missing from the archive; download or save the "
                       "file again",
                       id->key.text);
    ML_TRY(ml_zip_predict_record(in->zip, entry, record, error));
    /* TorchScript's loader goes by the record alone, and so its writers can be wrong unnoticed. */
    if (record->size >= id->stored.nbytes || in->script) return MAPLOC_OK;
    return ml_fail(error, MAPLOC_ERROR_CORRUPT,
                   "the record \"%.300s\" is truncated: it has %" PRIu64
                   " bytes and its storage needs %" PRIu64 "; download or save the file again",
                   ml_zip_name(in->zip, entry), record->size, id->stored.nbytes);
}

/* Sets the id of the storage, which is added unless its entry has one already. */
static maploc_status find_storage(archive *in, ml_storage_id *id, maploc_error *error) {
    ml_storage storage = {.record = {.size = id->stored.nbytes, .stored_size = id->stored.nbytes},
                          .saved = id->tag,
                          .dtype = id->stored.dtype};
    if (strcmp(id->tag, "meta") == 0)
        return ml_reading_add_storage(in->reading, &storage, &id->stored.id, error);

    size_t entry = in->in_constants ? find_data(in, "constants/", &id->key) : ML_NOT_FOUND;
    if (entry == ML_NOT_FOUND) entry = find_data(in, "data/", &id->key);
    if (entry != ML_NOT_FOUND && in->storages[entry]) {
        id->stored.id = in->storages[entry] - 1;
        return MAPLOC_OK;
    }
    ml_record record;
    maploc_status status = find_record(in, id, entry, &record, error);
    if (status == MAPLOC_ERROR_CORRUPT) {
        status = ml_reading_add_damaged(in->reading, &storage, in->file, &id->stored.id, error);
    } else if (status == MAPLOC_OK) {
        storage.record = record;
        storage.swapped = in->swapped;
        status = ml_reading_add_storage(in->reading, &storage, &id->stored.id, error);
    }
    if (status == MAPLOC_OK && entry != ML_NOT_FOUND) in->storages[entry] = id->stored.id + 1;
    return status;
}

static maploc_status resolve(ml_rebuild *rebuild, ml_node *persistent, void *user) {
    ml_storage_id id;
    ML_TRY(ml_storage_id_read(rebuild, persistent->id, &id));
    ML_TRY(find_storage(user, &id, rebuild->error));
    return ml_rebuild_set_stored(rebuild, persistent, &id.stored);
}

static maploc_status read_pickle(archive *in, const char *name, maploc_value **value,
                                 maploc_error *error) {
    char *data;
    size_t nbytes;
    ML_TRY(ml_zip_load(in->zip, ml_zip_find(in->zip, name), &data, &nbytes, error));
    ml_rebuild rebuild = {
        .reading = in->reading, .error = error, .persistent = resolve, .user = in};
    ml_node *root = ml_early_pickle_take(in->early, &rebuild, data, nbytes);
    maploc_status status = root ? ml_rebuild_run(&rebuild, root, value)
                                : ml_rebuild_pickle(&rebuild, data, nbytes, value);
    ml_rebuild_free(&rebuild);
    free(data);
    if (status == MAPLOC_ERROR_CORRUPT) ml_error_prepend(error, "in %s: ", name);
    return status;
}

maploc_status ml_archive_is_swapped(ml_zip *zip, bool *swapped, maploc_error *error) {
    size_t nbytes, entry = ml_zip_find(zip, "byteorder");
    *swapped = ML_HOST_IS_BIG_ENDIAN;
    if (entry == ML_NOT_FOUND) return MAPLOC_OK;
    char *order;
    ML_TRY(ml_zip_load(zip, entry, &order, &nbytes, error));
    bool big = strcmp(order, "big") == 0, known = big || strcmp(order, "little") == 0;
    free(order);
    *swapped = big != ML_HOST_IS_BIG_ENDIAN;
    if (known) return MAPLOC_OK;
    return ml_fail(error, MAPLOC_ERROR_CORRUPT,
                   "the record \"byteorder\" says neither little nor big; download or save the "
                   "file again");
}

static maploc_value *new_string(ml_arena *arena, const char *text) {
    return text ? ml_value_new_text(arena, MAPLOC_VALUE_STRING, text, strlen(text)) : NULL;
}

/* The code calls them CONSTANTS.c0, CONSTANTS.c1... NULL when out of memory. */
static maploc_value *name_constants(ml_arena *arena, const maploc_value *constants) {
    maploc_value *named = ml_value_new_parent(arena, MAPLOC_VALUE_DICT, constants->count);
    for (size_t i = 0; named && i < constants->count; i++) {
        named->children[i].key = new_string(arena, ml_arena_format(arena, "c%zu", i));
        named->children[i].value = constants->children[i].value;
        if (!named->children[i].key) return NULL;
    }
    return named;
}

static maploc_status add_constants(archive *in, maploc_value *module, maploc_error *error) {
    maploc_value *constants;
    in->in_constants = true;
    ML_TRY(read_pickle(in, "constants.pkl", &constants, error));
    if (constants->type == MAPLOC_VALUE_TUPLE && constants->count == 0) return MAPLOC_OK;
    if (constants->type != MAPLOC_VALUE_TUPLE || module->type != MAPLOC_VALUE_OBJECT)
        return ml_fail(error, MAPLOC_ERROR_CORRUPT,
                       "data.pkl and constants.pkl are not a TorchScript module and its constants; "
                       "download or save the file again");
    ml_arena *arena = in->reading->arena;
    ml_child added = {new_string(arena, "CONSTANTS"), name_constants(arena, constants)};
    ml_child *children = ML_NEW(arena, ml_child, (size_t)module->count + 1);
    if (!added.key || !added.value || !children) return ml_fail_memory(error);
    if (module->count) memcpy(children, module->children, module->count * sizeof *children);
    children[module->count++] = added;
    module->children = children;
    return MAPLOC_OK;
}

static maploc_status read_contents(archive *in, ml_contents *contents, maploc_error *error) {
    /* Nearly every entry is a storage. */
    if (!ML_RESERVE(&in->reading->catalog->storages, ml_zip_count(in->zip)))
        return ml_fail_memory(error);
    ML_TRY(ml_archive_is_swapped(in->zip, &in->swapped, error));
    ML_TRY(read_pickle(in, "data.pkl", &contents->root, error));
    return in->script ? add_constants(in, contents->root, error) : MAPLOC_OK;
}

maploc_status ml_read_archive(ml_reading *reading, const ml_input *input, ml_contents *contents,
                              maploc_error *error) {
    archive in = {.reading = reading,
                  .zip = input->zip,
                  .early = input->early,
                  .file = input->source->name,
                  .script = contents->format->devices & ML_DEVICES_IN_CODE,
                  .storages = calloc(ml_zip_count(input->zip), sizeof *in.storages)};
    if (!in.storages) return ml_fail_memory(error);
    maploc_status status = read_contents(&in, contents, error);
    free(in.storages);
    return status;
}
