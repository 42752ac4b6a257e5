#include "format/distributed/metadata.h"

#include "base/checked.h"
#include "base/text.h"
#include "format/file_names.h"
#include "format/rebuild/rules.h"

#include <stdlib.h>

enum {
    MOST_ATTRIBUTES = 32,
    MOST_FILE_NAME_BYTES = 1024
};

/* An entry of storage_data. */
typedef struct place {
    ml_listed_chunk chunk;
    bool is_taken;
} place;

typedef struct reader {
    ml_rebuild rebuild;
    ml_metadata *metadata;
    ml_arena *arena;
    maploc_error *error;
    ML_VECTOR(place) places;
    ml_table place_positions; /* by the item's position and the box's start */
} reader;

static bool is_dict(const ml_node *node) {
    return ml_node_is(node, ML_NODE_DICT);
}

static ml_node *attribute(const ml_node *object, const char *name) {
    const ml_node *state = ml_node_state(object);
    for (size_t i = 0; is_dict(state) && i < ml_min(state->count, 2 * (size_t)MOST_ATTRIBUTES);
         i += 2)
        if (ml_node_spells(state->items[i], name)) return state->items[i + 1];
    return NULL;
}

static bool is_absent(const ml_node *node) {
    return !node || node->kind == ML_NODE_NONE;
}

static maploc_status malformed(reader *in, const char *what) {
    return ml_fail_malformed(&in->rebuild, what);
}

/* A string as a value. The memo can repeat a long one, so each use counts towards the limits. */
static maploc_status read_text(reader *in, ml_node *node, const char *what, maploc_value **text) {
    if (!ml_node_is_string(node)) return malformed(in, what);
    ML_TRY(ml_rebuild_spend(&in->rebuild, ML_LIMIT_VALUES, node->length / 64));
    return ml_rebuild_value(&in->rebuild, node, text);
}

static maploc_status find_item(reader *in, ml_node *name, size_t *position) {
    if (!ml_node_is_string(name)) return malformed(in, "the name of a saved item");
    ML_TRY(ml_rebuild_spend(&in->rebuild, ML_LIMIT_VALUES, name->length / 64));
    *position = ml_table_find(&in->metadata->item_positions, name->text, name->length);
    return MAPLOC_OK;
}

static maploc_status read_lengths(reader *in, const ml_node *node, size_t *count,
                                  const int64_t **lengths) {
    in->rebuild.dims.count = 0;
    ML_TRY(ml_rebuild_dims(&in->rebuild, node));
    *count = in->rebuild.dims.count;
    ML_TRY(ml_rebuild_spend(&in->rebuild, ML_LIMIT_VALUES, *count));
    *lengths = ml_arena_copy(in->arena, in->rebuild.dims.items, *count * sizeof **lengths);
    return ml_rebuild_made(&in->rebuild, *lengths);
}

/* ---- state_dict_metadata, without the chunks ---- */

static maploc_status read_tensor(reader *in, const ml_node *saved, ml_listed_item *item) {
    const ml_node *properties = attribute(saved, "properties");
    ml_node *dtype = ml_node_item(ml_node_state(properties), 0);
    ML_TRY(ml_rebuild_dtype(&in->rebuild, dtype ? dtype : attribute(properties, "dtype"),
                            &item->dtype));
    return read_lengths(in, attribute(saved, "size"), &item->ndim, &item->shape);
}

static maploc_status add_item(reader *in, ml_node *name, const ml_node *saved) {
    ml_metadata *metadata = in->metadata;
    ml_listed_item item = {0};
    ML_TRY(read_text(in, name, "the name of a saved item", &item.name));
    if (attribute(saved, "chunks")) ML_TRY(read_tensor(in, saved, &item));
    /* The pickle's own bytes, which differ from the value's where they are not UTF-8. */
    const char *key = ml_arena_text(in->arena, name->text, name->length);
    size_t at =
        key ? ml_table_add(&metadata->item_positions, key, name->length, metadata->items.count)
            : ML_NOT_FOUND;
    if (at == ML_NOT_FOUND || (at == metadata->items.count && !ML_PUSH(&metadata->items, item)))
        return ml_fail_memory(in->error);
    const ml_listed_item *first = &metadata->items.items[at];
    if (first->dtype == item.dtype && first->ndim == item.ndim &&
        (item.ndim == 0 || memcmp(first->shape, item.shape, item.ndim * sizeof *item.shape) == 0))
        return MAPLOC_OK;
    return ml_fail(in->error, MAPLOC_ERROR_CORRUPT,
                   "it gives \"%.300s\" another dtype or shape than an earlier rank does; take all "
                   "files from one save, and give each rank's own values names of their own",
                   item.name->text);
}

/* ---- storage_data ---- */

/* Builds a key for `place_positions` in `rebuild.dims`. `start` may be absent. */
static maploc_status make_key(reader *in, size_t item, const ml_node *start, size_t *nbytes) {
    in->rebuild.dims.count = 0;
    if (!ML_PUSH(&in->rebuild.dims, (int64_t)item)) return ml_fail_memory(in->error);
    if (!is_absent(start)) ML_TRY(ml_rebuild_dims(&in->rebuild, start));
    *nbytes = in->rebuild.dims.count * sizeof(int64_t);
    return ml_rebuild_spend(&in->rebuild, ML_LIMIT_VALUES, in->rebuild.dims.count);
}

static maploc_status find_file(reader *in, ml_node *node, size_t *position) {
    ml_metadata *metadata = in->metadata;
    maploc_value *name;
    ML_TRY(read_text(in, node, "the name of a rank's file", &name));
    *position =
        ml_table_add(&metadata->file_positions, name->text, name->length, metadata->files.count);
    if (*position < metadata->files.count) return MAPLOC_OK;
    if (*position == ML_NOT_FOUND ||
        !ML_PUSH(&metadata->files, (ml_listed_file){.name = name->text}))
        return ml_fail_memory(in->error);
    if (name->length <= MOST_FILE_NAME_BYTES && ml_stays_in_folder(name->text, name->length))
        return MAPLOC_OK;
    return ml_fail(in->error, MAPLOC_ERROR_CORRUPT,
                   "the file name '%.200s' leads outside the checkpoint's folder or names no file; "
                   "get the checkpoint again from a source you trust",
                   name->text);
}

static maploc_status read_transforms(reader *in, const ml_node *list, bool *zstd) {
    if (is_absent(list) || (ml_node_is_sequence(list) && list->count == 0)) return MAPLOC_OK;
    maploc_value *name;
    ML_TRY(read_text(in, ml_node_item(list, 0), "a chunk's list of extensions", &name));
    *zstd =
        strcmp(name->text, "stream.zstd/1") == 0 || ml_starts_with(name->text, "stream.zstd/1.");
    if (*zstd && list->count == 1) return MAPLOC_OK;
    return ml_fail(in->error, MAPLOC_ERROR_UNSUPPORTED,
                   "its chunks went through the extension %.100s%s, and only zstd by itself is "
                   "read; save the checkpoint without it",
                   name->text, list->count > 1 ? " and others" : "");
}

static maploc_status add_place(reader *in, const ml_node *index, const ml_node *info) {
    size_t item, key_bytes;
    ML_TRY(find_item(in, attribute(index, "fqn"), &item));
    if (item == ML_NOT_FOUND) return MAPLOC_OK;
    const ml_node *offset = attribute(info, "offset"), *length = attribute(info, "length");
    if (!ml_node_is_size(offset) || !ml_node_is_size(length) ||
        offset->integer > INT64_MAX - length->integer)
        return malformed(in, "a chunk's place in its file");
    place added = {
        .chunk = {.offset = (uint64_t)offset->integer, .length = (uint64_t)length->integer}};
    ML_TRY(find_file(in, attribute(info, "relative_path"), &added.chunk.file));
    ML_TRY(read_transforms(in, attribute(info, "transform_descriptors"), &added.chunk.zstd));
    bool is_tensor = in->metadata->items.items[item].dtype;
    ML_TRY(make_key(in, item, is_tensor ? attribute(index, "offset") : NULL, &key_bytes));
    const void *key = ml_arena_copy(&in->rebuild.graph.arena, in->rebuild.dims.items, key_bytes);
    if (!key ||
        ml_table_add(&in->place_positions, key, key_bytes, in->places.count) == ML_NOT_FOUND ||
        !ML_PUSH(&in->places, added))
        return ml_fail_memory(in->error);
    return MAPLOC_OK;
}

/* ---- The chunks ---- */

/* `box` is NULL for a value that is no tensor. */
static maploc_status add_chunk(reader *in, size_t position, const ml_node *box) {
    ml_listed_item *item = &in->metadata->items.items[position];
    const int64_t *start = NULL, *shape = NULL;
    uint64_t nbytes = 1;
    if (box) {
        size_t counts[2];
        ML_TRY(read_lengths(in, attribute(box, "offsets"), &counts[0], &start));
        ML_TRY(read_lengths(in, attribute(box, "sizes"), &counts[1], &shape));
        nbytes = maploc_dtype_size(item->dtype);
        for (size_t i = 0; i < counts[1]; i++)
            if (!ml_multiply(nbytes, (uint64_t)shape[i], &nbytes)) nbytes = UINT64_MAX;
        if (nbytes == 0) return MAPLOC_OK; /* early versions give such a box no start */
        if (counts[0] != item->ndim || counts[1] != item->ndim)
            return malformed(in, "a chunk's box");
    }
    size_t key_bytes;
    ML_TRY(make_key(in, position, attribute(box, "offsets"), &key_bytes));
    size_t at = ml_table_find(&in->place_positions, in->rebuild.dims.items, key_bytes);
    if (at >= in->places.count)
        return ml_fail(in->error, MAPLOC_ERROR_CORRUPT,
                       "no file is given for a chunk of \"%.300s\", so the save did not finish; "
                       "save the checkpoint again",
                       item->name->text);
    place *found = &in->places.items[at];
    /* Ranks that hold the same box may each have listed it. */
    if (found->is_taken &&
        (!box || memcmp(found->chunk.shape, shape, item->ndim * sizeof *shape) == 0))
        return MAPLOC_OK;
    found->is_taken = true;
    found->chunk.start = start;
    found->chunk.shape = shape;
    ml_listed_file *file = &in->metadata->files.items[found->chunk.file];
    file->least_bytes = ml_max(file->least_bytes, found->chunk.offset + found->chunk.length);
    /* A chunk with just its elements' length cannot be a zip, which is longer. */
    file->is_safetensors |= box && !found->chunk.zstd && found->chunk.length == nbytes;
    return ML_PUSH(&item->chunks, found->chunk) ? MAPLOC_OK : ml_fail_memory(in->error);
}

static maploc_status add_chunks(reader *in, ml_node *name, const ml_node *saved) {
    size_t position;
    ML_TRY(find_item(in, name, &position));
    const ml_node *boxes = attribute(saved, "chunks");
    if (!boxes) return add_chunk(in, position, NULL);
    if (!ml_node_is_sequence(boxes)) return malformed(in, "a tensor's list of chunks");
    ML_TRY(ml_rebuild_spend(&in->rebuild, ML_LIMIT_VALUES, boxes->count));
    for (size_t i = 0; i < boxes->count; i++) ML_TRY(add_chunk(in, position, boxes->items[i]));
    return MAPLOC_OK;
}

/* ---- planner_data, which is the planner's own: what is no path of keys is passed over ---- */

static maploc_status add_path(reader *in, ml_node *name, const ml_node *path) {
    if (!ml_node_is_string(name) || !ml_node_is(path, ML_NODE_TUPLE) || path->count == 0)
        return MAPLOC_OK;
    size_t position;
    ML_TRY(find_item(in, name, &position));
    if (position == ML_NOT_FOUND || in->metadata->items.items[position].keys) return MAPLOC_OK;
    ML_TRY(ml_limit_check(&in->rebuild.reading->limits, ML_LIMIT_DEPTH, path->count, in->error));
    ML_TRY(ml_rebuild_spend(&in->rebuild, ML_LIMIT_VALUES, path->count));
    maploc_value **keys = ML_NEW(in->arena, maploc_value *, path->count);
    if (!keys) return ml_fail_memory(in->error);
    for (size_t i = 0; i < path->count; i++) {
        if (!ml_node_is_string(path->items[i]) && !ml_node_is_size(path->items[i]))
            return MAPLOC_OK;
        ML_TRY(ml_rebuild_value(&in->rebuild, path->items[i], &keys[i]));
    }
    in->metadata->items.items[position].keys = keys;
    in->metadata->items.items[position].key_count = path->count;
    in->metadata->has_paths = true;
    return MAPLOC_OK;
}

/* ---- The pickle ---- */

/* Takes the three tables out of the object's state, and makes a value of what is left. */
static maploc_status read_rest(reader *in, ml_node *state) {
    uint32_t kept = 0;
    for (size_t i = 0; i < state->count; i += 2) {
        ml_node *key = state->items[i];
        if (ml_node_spells(key, "state_dict_metadata") || ml_node_spells(key, "planner_data") ||
            ml_node_spells(key, "storage_data"))
            continue;
        state->items[kept++] = key;
        state->items[kept++] = state->items[i + 1];
    }
    state->count = kept;
    return ml_rebuild_run(&in->rebuild, state, &in->metadata->rest);
}

static maploc_status read_tables(reader *in, const ml_node *root) {
    const ml_node *items = attribute(root, "state_dict_metadata");
    const ml_node *places = attribute(root, "storage_data"),
                  *paths = attribute(root, "planner_data");
    if (!is_dict(items) || !is_dict(places)) return malformed(in, "the checkpoint's metadata");
    if (!ml_table_reserve(&in->place_positions, places->count / 2))
        return ml_fail_memory(in->error);
    for (size_t i = 0; i < items->count; i += 2)
        ML_TRY(add_item(in, items->items[i], items->items[i + 1]));
    for (size_t i = 0; i < places->count; i += 2)
        ML_TRY(add_place(in, places->items[i], places->items[i + 1]));
    for (size_t i = 0; i < items->count; i += 2)
        ML_TRY(add_chunks(in, items->items[i], items->items[i + 1]));
    for (size_t i = 0; is_dict(paths) && i < paths->count; i += 2)
        ML_TRY(add_path(in, paths->items[i], paths->items[i + 1]));
    return in->metadata->rest ? MAPLOC_OK : read_rest(in, ml_node_state(root));
}

maploc_status ml_metadata_add(ml_reading *reading, const ml_source *source, ml_metadata *metadata,
                              maploc_error *error) {
    ML_TRY(ml_limit_check(&reading->limits, ML_LIMIT_PICKLE_BYTES, source->size, error));
    char *pickle;
    ML_TRY(ml_record_load(&(ml_record){.source = source, .size = source->size}, &pickle, error));
    reader in = {.rebuild = {.reading = reading, .error = error},
                 .metadata = metadata,
                 .arena = reading->arena,
                 .error = error};
    ml_pickle_input input = ml_pickle_in_memory(pickle, source->size);
    ml_node *root;
    maploc_status status = ml_rebuild_load(&in.rebuild, &input, &root);
    if (status == MAPLOC_OK) status = read_tables(&in, root);
    free(in.places.items);
    ml_table_free(&in.place_positions);
    ml_rebuild_free(&in.rebuild);
    free(pickle);
    return status;
}

void ml_metadata_free(ml_metadata *metadata) {
    for (size_t i = 0; i < metadata->items.count; i++) free(metadata->items.items[i].chunks.items);
    free(metadata->items.items);
    free(metadata->files.items);
    ml_table_free(&metadata->item_positions);
    ml_table_free(&metadata->file_positions);
}
