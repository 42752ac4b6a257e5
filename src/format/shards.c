/* A model in several files, with an index as Hugging Face's libraries write it:
 *
 *     {"metadata": {...}, "weight_map": {"TENSOR": "SHARD", ...}}
 *
 * Each shard is a checkpoint of any format that holds a dict. Their items are joined into one dict,
 * shard by shard in the order of their names, which unlike the index's is the model's own. An item
 * that the index omits is kept. Where shards share a name, the index says which one counts. */
#include "base/checked.h"
#include "format/file_names.h"
#include "format/json.h"
#include "format/readers.h"
#include "source/store.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

typedef struct shard {
    const char *name;
    const ml_source *source; /* NULL if it is missing, or the same file as an earlier one */
    size_t first;            /* the first shard that is the same file, so that it is read once */
    bool is_missing;
} shard;

typedef struct listed {
    const char *name, *shard;
    bool found;
} listed;

typedef struct reader {
    ml_reading *reading;
    const ml_source *index;
    ml_arena *scratch; /* lasts while the index is read */
    ML_VECTOR(listed) tensors;
    ML_VECTOR(shard) shards;
    ml_table tensor_names, shard_names, identities;
    ML_VECTOR(ml_child) items;
} reader;

/* ---- The index ---- */

static maploc_status list_tensor(reader *in, const ml_json *place, maploc_error *error) {
    const char *name = place->key, *file = ml_json_string(place);
    if (!file)
        return ml_fail(error, MAPLOC_ERROR_CORRUPT,
                       "the index gives no file name for '%.200s'; each value of its weight_map "
                       "must be the name of a shard",
                       name);
    /* An index that was written on Windows. */
    if (strchr(file, '\\')) {
        char *copy = ml_arena_text(in->scratch, file, place->length);
        if (!copy) return ml_fail_memory(error);
        for (char *at = copy; (at = strchr(at, '\\'));) *at = '/';
        file = copy;
    }
    if (!ml_stays_in_folder(file, place->length))
        return ml_fail(error, MAPLOC_ERROR_CORRUPT,
                       "the shard name '%.200s' leads outside the index's folder or names no file; "
                       "put the shard or a link to it in the folder, and name it so",
                       file);
    if (ml_table_add(&in->tensor_names, name, place->key_length, in->tensors.count) ==
            ML_NOT_FOUND ||
        !ML_PUSH(&in->tensors, (listed){name, file, false}))
        return ml_fail_memory(error);
    size_t at = ml_table_add(&in->shard_names, file, strlen(file), in->shards.count);
    if (at == ML_NOT_FOUND ||
        (at == in->shards.count && !ML_PUSH(&in->shards, (shard){.name = file})))
        return ml_fail_memory(error);
    return MAPLOC_OK;
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const shard *)a)->name, ((const shard *)b)->name);
}

static maploc_status list_shards(reader *in, const ml_json *map, maploc_error *error) {
    for (size_t i = 0; i < ml_json_member_count(map); i++)
        ML_TRY(list_tensor(in, &map->items[i], error));
    if (in->shards.count == 0)
        return ml_fail(error, MAPLOC_ERROR_CORRUPT,
                       "the index's weight_map lists no tensor; open a shard by its path, or save "
                       "the model again");
    qsort(in->shards.items, in->shards.count, sizeof(shard), by_name);
    ml_table_free(&in->shard_names);
    for (size_t i = 0; i < in->shards.count; i++) {
        const char *name = in->shards.items[i].name;
        if (ml_table_add(&in->shard_names, name, strlen(name), i) == ML_NOT_FOUND)
            return ml_fail_memory(error);
    }
    return MAPLOC_OK;
}

/* ---- Opening ---- */

/* Takes the source. */
static maploc_status add_shard(reader *in, size_t position, ml_source *source,
                               maploc_error *error) {
    shard *one = &in->shards.items[position];
    const char *told = ml_source_identity(source);
    one->first = position;
    if (told[0]) {
        const char *identity = ml_arena_text(in->scratch, told, strlen(told));
        one->first = identity ? ml_table_add(&in->identities, identity, strlen(identity), position)
                              : ML_NOT_FOUND;
    }
    if (one->first != position) {
        ml_source_close(source);
        return one->first == ML_NOT_FOUND ? ml_fail_memory(error) : MAPLOC_OK;
    }
    one->source = source;
    return ml_reading_add_file(in->reading, source, error);
}

/* How many shards from `start` on are opened, or read ahead, at once. */
static size_t batch_size(const reader *in, size_t start) {
    return ml_min(ml_source_batch_size(in->index, in->reading->options->threads),
                  in->shards.count - start);
}

static maploc_status open_batch(reader *in, size_t start, maploc_error *error) {
    const char *names[ML_MOST_TOGETHER];
    ml_source *sources[ML_MOST_TOGETHER];
    size_t count = batch_size(in, start);
    for (size_t i = 0; i < count; i++) names[i] = in->shards.items[start + i].name;
    maploc_status status = ml_source_open_batch(in->index, names, count, sources, error);
    for (size_t i = 0; i < count; i++) {
        in->shards.items[start + i].is_missing = !sources[i];
        if (status == MAPLOC_OK && sources[i])
            status = add_shard(in, start + i, sources[i], error);
        else
            ml_source_close(sources[i]);
    }
    return status;
}

/* Saving a model again deletes the old shards, but may leave their index. So this looks for weights
 * of the index's own model and format that it does not name. It only chooses the advice: false
 * where the folder cannot be listed. */
static bool find_other_save(reader *in, ml_folder_names *listing, const char **name,
                            bool *is_shard) {
    const char *path = in->index->name, *slash = strrchr(path, '/');
    const char *own_name = slash ? slash + 1 : path;
    const char *folder = ml_arena_text(in->scratch, path, (size_t)(own_name - path));
    ml_file_name own, other;
    maploc_error ignored;
    if (!folder || !ml_file_name_parse(own_name, in->scratch, &own) || !own.model ||
        ml_store_list(ml_source_store(in->index), folder, listing, &ignored) != MAPLOC_OK)
        return false;
    for (size_t i = 0; i < listing->names.count; i++) {
        *name = listing->names.items[i].name;
        if (!ml_file_name_parse(*name, in->scratch, &other)) return false;
        *is_shard = other.is_shard;
        if (other.model && !other.is_index && other.safetensors == own.safetensors &&
            strcmp(other.model, own.model) == 0 &&
            ml_table_find(&in->shard_names, *name, strlen(*name)) == ML_NOT_FOUND)
            return true;
    }
    return false;
}

static void advise_on_missing(reader *in, size_t missing, maploc_error *error) {
    ml_folder_names listing = {0};
    const char *other;
    bool is_shard;
    if (missing == in->shards.count && find_other_save(in, &listing, &other, &is_shard))
        ml_error_append(error, "; the folder has %.200s instead, so the index is stale: %s", other,
                        is_shard ? "open each shard by its path, or put their names in the index"
                                 : "open that file by its path, or delete the index");
    else
        ml_error_append(error, "; download %s into the index's folder",
                        missing == 1 ? "it" : "them");
    ml_folder_names_free(&listing);
}

/* All are opened before any is read, so that one error tells how much of a download is missing. */
static maploc_status open_shards(reader *in, maploc_error *error) {
    enum {
        NAMED = 3
    };
    const char *absent[NAMED];
    size_t missing = 0;
    for (size_t i = 0; i < in->shards.count; i += batch_size(in, i))
        ML_TRY(open_batch(in, i, error));
    for (size_t i = 0; i < in->shards.count; i++) {
        if (!in->shards.items[i].is_missing) continue;
        if (missing < NAMED) absent[missing] = in->shards.items[i].name;
        missing++;
    }
    if (missing == 0) return MAPLOC_OK;
    ml_error_set(error, MAPLOC_ERROR_IO, "%zu of %zu shards %s missing:", missing, in->shards.count,
                 missing == 1 ? "is" : "are");
    for (size_t i = 0; i < missing && i < NAMED; i++)
        ml_error_append(error, "%s %.200s", i ? "," : "", absent[i]);
    if (missing > NAMED) ml_error_append(error, ", ...");
    advise_on_missing(in, missing, error);
    error->system_error = ENOENT;
    return MAPLOC_ERROR_IO;
}

/* ---- Joining ---- */

/* False for a copy of a tensor that the index puts in another shard. */
static bool claim(reader *in, const ml_step *name, size_t position) {
    size_t at = ml_table_find(&in->tensor_names, name->text, name->length);
    if (at == ML_NOT_FOUND) return true;
    listed *tensor = &in->tensors.items[at];
    size_t home = ml_table_find(&in->shard_names, tensor->shard, strlen(tensor->shard));
    if (in->shards.items[home].first != position) return false;
    tensor->found = true;
    return true;
}

static maploc_status read_shard(reader *in, size_t position, maploc_error *error) {
    const shard *one = &in->shards.items[position];
    ml_contents contents = {0};
    ML_TRY(ml_read_file(in->reading, one->source, NULL, &contents, error));
    const maploc_value *root = contents.root;
    if (root->type != MAPLOC_VALUE_DICT)
        return ml_fail(error, MAPLOC_ERROR_CORRUPT,
                       "the shard %.200s holds no dict of tensors; open it by itself", one->name);
    for (size_t i = 0; i < root->count; i++) {
        ml_step name;
        ml_value_step(root, i, &name);
        /* A pickle can refer to one long key many times, so each use counts. */
        ML_TRY(ml_limit_spend(&in->reading->limits, ML_LIMIT_VALUES, name.length / 64, error));
        if (claim(in, &name, position) && !ML_PUSH(&in->items, root->children[i]))
            return ml_fail_memory(error);
    }
    return MAPLOC_OK;
}

static maploc_status read_batch(reader *in, size_t start, maploc_error *error) {
    const ml_source *sources[ML_MOST_TOGETHER];
    size_t count = batch_size(in, start);
    for (size_t i = 0; i < count; i++) sources[i] = in->shards.items[start + i].source;
    ML_TRY(ml_source_prepare_batch(in->index, sources, count, error));
    for (size_t i = 0; i < count; i++)
        if (sources[i]) ML_TRY(read_shard(in, start + i, error));
    return MAPLOC_OK;
}

static maploc_status join_shards(reader *in, const ml_json *map, maploc_value **root,
                                 maploc_error *error) {
    ML_TRY(list_shards(in, map, error));
    ML_TRY(open_shards(in, error));
    for (size_t i = 0; i < in->shards.count; i += batch_size(in, i))
        ML_TRY(read_batch(in, i, error));
    for (size_t i = 0; i < in->tensors.count; i++)
        if (!in->tensors.items[i].found)
            return ml_fail(
                error, MAPLOC_ERROR_CORRUPT,
                "the index puts '%.200s' in %.200s, which lacks it: the index is stale, or the "
                "shards are of different saves. Take all files from one save, or "
                "correct that line of the index",
                in->tensors.items[i].name, in->tensors.items[i].shard);
    *root = ml_value_new_parent(in->reading->arena, MAPLOC_VALUE_DICT, in->items.count);
    if (!*root) return ml_fail_memory(error);
    for (size_t i = 0; i < in->items.count; i++) (*root)->children[i] = in->items.items[i];
    return MAPLOC_OK;
}

static maploc_status read_index(ml_reading *reading, const ml_source *source, const char *path,
                                const ml_json *index, ml_arena *scratch, ml_contents *contents,
                                maploc_error *error) {
    const ml_json *map = ml_json_get(index, "weight_map");
    if (!map) return ml_refuse_file(source, error);
    if (!path)
        return ml_fail(error, MAPLOC_ERROR_UNSUPPORTED,
                       "this is an index of shards, which names the files beside it: it cannot be "
                       "a shard, or come from a pipe, a descriptor, memory or a reader; open it or "
                       "its folder by path, or through a maploc_store");
    ML_TRY(ml_json_to_dict(reading, ml_json_get(index, "metadata"), &contents->metadata, error));
    /* Stops watching the index: a later save may overwrite it in place, while the shards that are
     * open stay whole, since new ones are renamed over them. */
    ML_TRY(ml_source_finish(source, error));
    reader in = {.reading = reading, .index = source, .scratch = scratch};
    maploc_status status = join_shards(&in, map, &contents->root, error);
    free(in.tensors.items);
    free(in.shards.items);
    free(in.items.items);
    ml_table_free(&in.tensor_names);
    ml_table_free(&in.shard_names);
    ml_table_free(&in.identities);
    return status;
}

maploc_status ml_read_shards(ml_reading *reading, const ml_input *input, ml_contents *contents,
                             maploc_error *error) {
    const ml_source *source = input->source;
    const ml_json *index;
    ml_arena nodes = {0};
    maploc_status status = ml_json_read(
        reading, source, "this JSON file, which may be an index of shards,", &nodes, &index, error);
    if (status == MAPLOC_OK)
        status = read_index(reading, source, input->path, index, &nodes, contents, error);
    ml_arena_free(&nodes);
    return status;
}
