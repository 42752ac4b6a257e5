#include "format/distributed/ranks.h"

#include "base/checked.h"
#include "format/distributed/dtensor.h"
#include "format/distributed/tree.h"
#include "format/json.h"
#include "format/rank_shard.h"
#include "format/readers.h"

#include <stdlib.h>
#include <string.h>

static const ml_format ranks_format = {
    .name = "ranks",
    .devices = ML_DEVICES_IN_PICKLES,
    .instead_of_remap = "name the device when you load the folder, or remap each rank's file"};

typedef struct joined {
    maploc_value *value; /* the first rank's, which becomes the whole tensor in the end */
    ml_whole whole;
} joined;

typedef struct joiner {
    ml_reading *reading;
    maploc_error *error;
    ml_arena scratch;
    ml_tree tree;
    const char *file; /* the one being added */
    ML_VECTOR(joined) tensors;
    ml_table positions; /* in `tensors`, by the value's address */
    ml_table places;    /* from a tensor and a rank's place in it, to the first shard there */
} joiner;

static maploc_status differs(const joiner *in, const char *name) {
    return ml_fail(in->error, MAPLOC_ERROR_CORRUPT,
                   "tensor \"%.300s\" in %.200s is of another kind, dtype or shape than in the "
                   "files before it; take all files from one save",
                   name, in->file);
}

static maploc_status malformed(const joiner *in, const char *name) {
    return ml_fail(in->error, MAPLOC_ERROR_CORRUPT,
                   "tensor \"%.300s\" in %.200s does not say where its shard lies; the file is "
                   "damaged, so copy or save it again",
                   name, in->file);
}

/* Gives the whole tensor that `value` is to become. The first time, that is a copy of `model`. */
static maploc_status find_whole(joiner *in, maploc_value *value, ml_whole model, ml_whole **whole) {
    size_t at = ml_table_find(&in->positions, &value, sizeof(void *));
    if (at == ML_NOT_FOUND) {
        at = in->tensors.count;
        const void *key = ml_arena_copy(&in->scratch, &value, sizeof(void *));
        model.name = ml_arena_text(&in->scratch, model.name, strlen(model.name));
        if (!key || !model.name || !ML_PUSH(&in->tensors, (joined){value, model}) ||
            ml_table_add(&in->positions, key, sizeof(void *), at) == ML_NOT_FOUND)
            return ml_fail_memory(in->error);
    }
    *whole = &in->tensors.items[at].whole;
    return (*whole)->dtype == model.dtype && (*whole)->ndim == model.ndim ? MAPLOC_OK
                                                                          : differs(in, model.name);
}

/* ---- torch.save ---- */

/* Gives NULL for anything but a list of `count` integers, none of them negative. The array has
 * space for one more. */
static maploc_status read_lengths(joiner *in, const maploc_value *list, size_t count,
                                  int64_t **lengths) {
    *lengths = NULL;
    if (!list || maploc_value_count(list) != count) return MAPLOC_OK;
    ML_TRY(ml_limit_check(&in->reading->limits, ML_LIMIT_DIMS, count, in->error));
    ML_TRY(ml_limit_spend(&in->reading->limits, ML_LIMIT_VALUES, 1 + count, in->error));
    int64_t *made = ML_NEW(in->reading->arena, int64_t, count + 1);
    if (!made) return ml_fail_memory(in->error);
    for (size_t i = 0; i < count; i++)
        if (!maploc_value_int(maploc_value_at(list, i), &made[i]) || made[i] < 0) return MAPLOC_OK;
    *lengths = made;
    return MAPLOC_OK;
}

static uint32_t crc_of(const joiner *in, const ml_saved_shard *shard) {
    return in->reading->catalog->storages.items[shard->view.storage].record.crc;
}

/* Two files with the same place are replicas, unless the folder has the saves of two epochs. Ranks
 * that hold the whole tensor are not compared, since theirs may drift apart in training. */
static maploc_status check_place(joiner *in, const ml_whole *whole, const maploc_value *place) {
    const ml_saved_shard *last = &whole->shards.items[whole->shards.count - 1];
    if (memcmp(last->view.shape, whole->shape, whole->ndim * sizeof *whole->shape) == 0)
        return MAPLOC_OK;
    size_t count = maploc_value_count(place);
    int64_t *key;
    ML_TRY(read_lengths(in, place, count, &key));
    if (!key) return malformed(in, whole->name);
    key[count] = (int64_t)(uintptr_t)whole->name; /* its address tells the tensors apart */
    size_t at = ml_table_add(&in->places, key, (count + 1) * sizeof *key, whole->shards.count - 1);
    if (at == ML_NOT_FOUND) return ml_fail_memory(in->error);
    const ml_saved_shard *first = &whole->shards.items[at];
    if (!crc_of(in, first) || !crc_of(in, last) || crc_of(in, first) == crc_of(in, last))
        return MAPLOC_OK;
    return ml_fail(in->error, MAPLOC_ERROR_CORRUPT,
                   "%.200s and %.200s hold the same shard of tensor \"%.300s\" with different "
                   "values; give each save a folder of its own",
                   first->file, last->file, whole->name);
}

static maploc_status add_dtensor(joiner *in, const maploc_value *dtensor, ml_whole *whole) {
    size_t before = whole->shards.count;
    const maploc_value *place;
    ML_TRY(ml_add_dtensor(in->reading, dtensor, in->file, whole, &place, in->error));
    return whole->shards.count > before ? check_place(in, whole, place) : MAPLOC_OK;
}

/* Its state starts with the list of the rank's shards, each with its offsets. */
static maploc_status add_sharded_tensor(joiner *in, const maploc_value *sharded, ml_whole *whole) {
    const maploc_value *shards = ml_value_find(sharded, "0");
    for (size_t i = 0; i < maploc_value_count(shards); i++) {
        const maploc_value *tensor = ml_value_find(maploc_value_at(shards, i), "tensor");
        const maploc_value *offsets =
            ml_value_find(maploc_value_at(shards, i), "metadata.shard_offsets");
        int64_t *start;
        ML_TRY(read_lengths(in, offsets, whole->ndim, &start));
        if (!start || !tensor || tensor->type != MAPLOC_VALUE_TENSOR)
            return malformed(in, whole->name);
        size_t before = whole->shards.count;
        ML_TRY(ml_whole_add(whole, &(ml_saved_shard){*tensor->tensor, start, in->file}, in->error));
        if (whole->shards.count > before) ML_TRY(check_place(in, whole, offsets));
    }
    return MAPLOC_OK;
}

static maploc_status meet(maploc_value *ours, maploc_value *theirs, const char *path, bool *taken,
                          void *user) {
    joiner *in = user;
    *taken = ml_is_rank_shard(theirs);
    if (ml_is_rank_shard(ours) != *taken) return differs(in, path);
    if (!*taken) return MAPLOC_OK;
    const maploc_value *dtype = ml_value_find(theirs, "dtype"),
                       *size = ml_value_find(theirs, "shape");
    int64_t *shape;
    ML_TRY(read_lengths(in, size, maploc_value_count(size), &shape));
    if (!shape || maploc_value_type_of(dtype) != MAPLOC_VALUE_DTYPE) return malformed(in, path);
    ml_whole *whole, model = {.name = path,
                              .dtype = maploc_dtype_parse(dtype->text),
                              .ndim = maploc_value_count(size),
                              .shape = shape};
    ML_TRY(find_whole(in, ours, model, &whole));
    if (memcmp(whole->shape, shape, whole->ndim * sizeof *shape) != 0) return differs(in, path);
    return strstr(theirs->text, "DTensor") ? add_dtensor(in, theirs, whole)
                                           : add_sharded_tensor(in, theirs, whole);
}

/* ---- Hugging Face's writer ---- */

/* The files give no whole shape, so a tensor reaches as far as its shards do. */
static maploc_status add_safetensor(joiner *in, maploc_value *root, const ml_child *child,
                                    const ml_json *offsets) {
    const ml_saved_tensor *view = child->value->tensor;
    const char *name = child->key->text;
    int64_t *start = ML_NEW(in->reading->arena, int64_t, 2 * view->ndim);
    if (!start) return ml_fail_memory(in->error);
    maploc_value *first;
    ML_TRY(ml_tree_add(&in->tree, root, *child, &first));
    ml_whole *whole,
        model = {
            .name = name, .dtype = view->dtype, .ndim = view->ndim, .shape = start + view->ndim};
    ML_TRY(find_whole(in, first, model, &whole));
    if (!offsets || ml_json_item_count(offsets) != view->ndim) return malformed(in, name);
    bool is_empty = false;
    for (size_t i = 0; i < view->ndim; i++) is_empty |= view->shape[i] == 0;
    for (size_t i = 0; i < view->ndim; i++) {
        int64_t end, *length = (int64_t *)&whole->shape[i];
        start[i] = ml_json_is(&offsets->items[i], ML_JSON_INT) ? offsets->items[i].integer : -1;
        if (is_empty && start[i] < 0) start[i] = 0;
        if (start[i] < 0 || __builtin_add_overflow(start[i], view->shape[i], &end))
            return malformed(in, name);
        if (end > *length) *length = end;
    }
    return ml_whole_add(whole, &(ml_saved_shard){*view, start, in->file}, in->error);
}

static maploc_status add_safetensors(joiner *in, maploc_value *root, const ml_contents *contents,
                                     ml_table *names) {
    const maploc_value *text = ml_value_find(contents->metadata, ML_SHARDING_INFO);
    if (maploc_value_type_of(text) != MAPLOC_VALUE_STRING ||
        contents->format->read != ml_read_safetensors)
        return ml_fail(in->error, MAPLOC_ERROR_CORRUPT,
                       "%.200s does not say where its shards lie; take all files from one save",
                       in->file);
    const ml_json *info;
    ML_TRY(ml_json_read_text(in->reading, text->text, text->length, ML_SHARDING_INFO, &in->scratch,
                             &info, in->error));
    for (size_t i = 0; i < ml_json_member_count(info); i++)
        if (ml_table_add(names, info->items[i].key, info->items[i].key_length, i) == ML_NOT_FOUND)
            return ml_fail_memory(in->error);
    for (size_t i = 0; i < contents->root->count; i++) {
        const ml_child *child = &contents->root->children[i];
        size_t at = ml_table_find(names, child->key->text, child->key->length);
        ML_TRY(add_safetensor(in, root, child,
                              at == ML_NOT_FOUND ? NULL
                                                 : ml_json_get(&info->items[at], "saved_offsets")));
    }
    return MAPLOC_OK;
}

/* ---- The files ---- */

static maploc_status add_file(joiner *in, const char *name, maploc_value *root,
                              const ml_contents *contents) {
    in->file = ml_arena_text(in->reading->arena, name, strlen(name));
    if (!in->file) return ml_fail_memory(in->error);
    if (!ml_is_hugging_face_rank(name))
        return ml_tree_merge(&in->tree, root, contents->root, meet, in);
    ml_table names = {0};
    maploc_status status = add_safetensors(in, root, contents, &names);
    ml_table_free(&names);
    return status;
}

static maploc_status warn_of_missing_part(joiner *in, const ml_rank_files *files) {
    bool ranks_share = false;
    for (size_t i = 0; i < in->tensors.count; i++)
        ranks_share |= in->tensors.items[i].whole.shards.count > 1;
    const char *name, **warning = &in->reading->catalog->left_out;
    if (!ml_rank_files_missing_part(files, ranks_share, &in->scratch, &name))
        return ml_fail_memory(in->error);
    if (!name) return MAPLOC_OK;
    *warning = ml_arena_format(in->reading->arena,
                               "the folder has no %s; if the save wrote it, tensors are missing or "
                               "too small, so copy all of its files",
                               name);
    return *warning ? MAPLOC_OK : ml_fail_memory(in->error);
}

static maploc_status finish(joiner *in, const ml_rank_files *files) {
    const char *missing, *if_gap = "a rank's file is missing from the folder";
    bool is_between;
    if (!ml_rank_files_missing(files, &in->scratch, &missing, &is_between))
        return ml_fail_memory(in->error);
    if (missing) if_gap = ml_arena_format(&in->scratch, "%s, such as %.200s", if_gap, missing);
    if (!if_gap) return ml_fail_memory(in->error);
    ML_TRY(ml_tree_finish(&in->tree));
    for (size_t i = 0; i < in->tensors.count; i++) {
        joined *one = &in->tensors.items[i];
        maploc_value *whole;
        ML_TRY(ml_whole_finish(in->reading, &one->whole, if_gap, &whole, in->error));
        *one->value = *whole;
    }
    if (!ml_is_hugging_face_rank(files->names.items[0])) return MAPLOC_OK;
    if (!is_between) return warn_of_missing_part(in, files);
    /* Nothing else tells of the tensors that only that rank wrote. */
    return ml_fail(in->error, MAPLOC_ERROR_CORRUPT,
                   "%s; copy it too or, if that rank had nothing to write, number the later ranks' "
                   "files without a gap",
                   if_gap);
}

static maploc_status join(joiner *in, const ml_source *first, const ml_rank_files *files,
                          ml_contents *contents) {
    const char *const *names = files->names.items;
    maploc_value *root = contents->root;
    if (ml_is_hugging_face_rank(names[0]))
        root = ml_value_new(in->reading->arena, MAPLOC_VALUE_DICT);
    if (!root) return ml_fail_memory(in->error);
    ML_TRY(add_file(in, names[0], root, contents));
    for (size_t i = 1; i < files->names.count; i++) {
        ml_source *source;
        ml_contents other;
        ML_TRY(ml_source_open_beside(first, names[i], &source, in->error));
        ML_TRY(ml_reading_add_file(in->reading, source, in->error));
        ML_TRY(ml_read_file(in->reading, source, NULL, &other, in->error));
        ML_TRY(add_file(in, names[i], root, &other));
    }
    *contents = (ml_contents){.format = &ranks_format, .root = root};
    return finish(in, files);
}

/* Messages start with this name. */
static maploc_status name_after_folder(ml_reading *reading, const ml_source *first,
                                       maploc_error *error) {
    const char *slash = strrchr(first->name, '/');
    const char *name =
        slash ? ml_arena_text(reading->arena, first->name, (size_t)(slash - first->name)) : ".";
    if (!name) return ml_fail_memory(error);
    reading->catalog->name = name;
    return MAPLOC_OK;
}

maploc_status ml_read_ranks(ml_reading *reading, const ml_source *first, const ml_rank_files *files,
                            ml_contents *contents, maploc_error *error) {
    maploc_status status = ml_read_file(reading, first, first->name, contents, error);
    bool is_named_rank = ml_is_hugging_face_rank(files->names.items[0]);
    if (status != MAPLOC_OK && (is_named_rank || status != MAPLOC_ERROR_NOT_CHECKPOINT))
        return status;
    if (status != MAPLOC_OK || !(is_named_rank || reading->has_rank_shards)) {
        if (files->otherwise.code == MAPLOC_OK) return status;
        *error = files->otherwise;
        ML_TRY(name_after_folder(reading, first, error));
        return error->code;
    }
    ML_TRY(name_after_folder(reading, first, error));
    joiner in = {.reading = reading, .error = error, .tree = {.reading = reading, .error = error}};
    status = join(&in, first, files, contents);
    for (size_t i = 0; i < in.tensors.count; i++) free(in.tensors.items[i].whole.shards.items);
    free(in.tensors.items);
    ml_table_free(&in.positions);
    ml_table_free(&in.places);
    ml_tree_free(&in.tree);
    ml_arena_free(&in.scratch);
    return status;
}
