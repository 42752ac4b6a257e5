#include "format/distributed/checkpoint.h"

#include "base/checked.h"
#include "base/text.h"
#include "format/distributed/chunk.h"
#include "format/distributed/metadata.h"
#include "format/distributed/rank_metadata.h"
#include "format/distributed/tree.h"
#include "format/distributed/whole.h"
#include "format/nested.h"
#include "format/readers.h"
#include "source/zstd.h"

#include <errno.h>
#include <stdlib.h>

typedef struct rank_file {
    ml_source *source;
    bool is_counted; /* it has been seen to be that long, so the limits have grown with it */
    const maploc_value *tensors; /* of the safetensors serialization */
    const ml_listed_item *last_item;
} rank_file;

typedef struct reader {
    ml_reading *reading;
    const ml_source *source;
    maploc_error *error;
    ml_metadata metadata;
    rank_file *files;
    ml_tree tree;
    ml_whole whole;
    const char *if_gap;
    uint64_t inflated_bytes; /* of the chunks that are shorter than their elements */
} reader;

/* ---- The ranks' files ---- */

static maploc_status find_source(reader *in, size_t position) {
    rank_file *file = &in->files[position];
    const ml_listed_file *listed = &in->metadata.files.items[position];
    if (file->source) return MAPLOC_OK;
    if (listed->is_safetensors) { /* the metadata does not count its header */
        ML_TRY(ml_source_open_beside(in->source, listed->name, &file->source, in->error));
    } else {
        ML_TRY(ml_source_defer_beside(in->source, listed->name, listed->least_bytes, &file->source,
                                      in->error));
    }
    return ml_reading_keep_source(in->reading, file->source, in->error);
}

static ml_record record_of(const reader *in, const ml_listed_chunk *chunk) {
    return (ml_record){.source = in->files[chunk->file].source,
                       .offset = chunk->offset,
                       .size = chunk->length,
                       .stored_size = chunk->length,
                       .compressed = chunk->zstd,
                       .zstd = chunk->zstd};
}

/* ---- Checkpoints inside them ---- */

/* A zstd stream need not state its length, so it is decompressed once to learn that. */
static maploc_status measure_zstd(reader *in, ml_record *record) {
    ml_record_reader stream = {0};
    char passed[4096];
    size_t made = sizeof passed;
    maploc_status status = MAPLOC_OK;
    for (record->size = 0; status == MAPLOC_OK && made == sizeof passed; record->size += made) {
        status =
            ml_zstd_read(&stream, record, passed, sizeof passed, record->size, &made, in->error);
        if (status == MAPLOC_OK)
            status = ml_limit_spend(&in->reading->limits, ML_LIMIT_INFLATED_BYTES, made, in->error);
    }
    ml_record_reader_free(&stream);
    return status;
}

static maploc_status read_inner(reader *in, rank_file *file, ml_record record, const char *what,
                                maploc_value **root) {
    ML_TRY(ml_source_reach(file->source, in->error));
    if (!file->is_counted) ml_reading_count_bytes(in->reading, file->source->size);
    file->is_counted = true;
    ML_TRY(ml_record_check_inside(&record, in->error));
    if (record.zstd) ML_TRY(measure_zstd(in, &record));
    ml_contents contents;
    ML_TRY(ml_read_nested(in->reading, &record, what, &contents, in->error));
    *root = contents.root;
    return MAPLOC_OK;
}

static maploc_status in_file(reader *in, const ml_listed_item *item, const ml_listed_chunk *chunk,
                             maploc_status status) {
    if (status == MAPLOC_OK) return MAPLOC_OK;
    const ml_source *source = in->files[chunk->file].source;
    if (source && status != MAPLOC_ERROR_OUT_OF_MEMORY) ml_error_in_file(in->error, source->name);
    ml_error_prepend(in->error, "%s \"%.300s\" needs ", item->dtype ? "tensor" : "the value",
                     item->name->text);
    return status;
}

static maploc_status read_value(reader *in, const ml_listed_chunk *chunk, maploc_value **value) {
    ML_TRY(find_source(in, chunk->file));
    /* Many values may be given the same bytes, and each is read. */
    ML_TRY(ml_limit_spend(&in->reading->limits, ML_LIMIT_VALUES, 64, in->error));
    return read_inner(in, &in->files[chunk->file], record_of(in, chunk), "its chunk", value);
}

/* ---- Tensors ---- */

/* For all tensors in such a file, the metadata gives the offset of their safetensors header. */
static maploc_status find_in_safetensors(reader *in, const ml_listed_item *item,
                                         const ml_listed_chunk *chunk, ml_saved_tensor *view) {
    rank_file *file = &in->files[chunk->file];
    if (!file->tensors) {
        ml_record rest = record_of(in, chunk);
        rest.size = rest.stored_size = file->source->size - ml_min(rest.offset, file->source->size);
        maploc_value *root;
        ML_TRY(read_inner(in, file, rest, "its safetensors", &root));
        /* This gives a long dict its table of keys. */
        if (root->type == MAPLOC_VALUE_DICT &&
            !ml_value_set_children(in->reading->arena, root, root->children, root->count,
                                   root->count))
            return ml_fail_memory(in->error);
        file->tensors = root;
    }
    const maploc_value *found = ml_value_find(file->tensors, item->name->text);
    /* The writer keeps only the last of a rank's shards of one tensor. */
    if (!found || found->type != MAPLOC_VALUE_TENSOR || file->last_item == item ||
        found->tensor->ndim != item->ndim ||
        memcmp(found->tensor->shape, chunk->shape, item->ndim * sizeof *chunk->shape) != 0)
        return ml_fail(in->error, MAPLOC_ERROR_CORRUPT,
                       "it lacks the shard that the metadata lists; take all files from one save, "
                       "or save with SerializationFormat.TORCH_SAVE");
    file->last_item = item;
    *view = *found->tensor;
    return MAPLOC_OK;
}

static maploc_status add_unopened(reader *in, const ml_listed_item *item,
                                  const ml_listed_chunk *listed, ml_saved_tensor *view) {
    ml_chunk chunk = {ml_open_saved_chunk, item->name->text, item->dtype, item->ndim,
                      listed->shape};
    ml_storage storage = {.record = record_of(in, listed), .saved = "cpu", .dtype = item->dtype};
    ml_record *record = &storage.record;
    record->chunk = ml_arena_copy(in->reading->arena, &chunk, sizeof chunk);
    if (!record->chunk) return ml_fail_memory(in->error);
    /* This wraps only for a box that ml_whole_finish refuses. */
    record->size = maploc_dtype_size(item->dtype);
    for (size_t i = 0; i < item->ndim; i++) record->size *= (uint64_t)listed->shape[i];
    if (record->size > record->stored_size)
        in->inflated_bytes = ml_add_saturating(in->inflated_bytes, record->size);
    *view = (ml_saved_tensor){.dtype = item->dtype, .ndim = item->ndim, .shape = listed->shape};
    return ml_reading_add_storage(in->reading, &storage, &view->storage, in->error);
}

static maploc_status make_view(reader *in, const ml_listed_item *item, const ml_listed_chunk *chunk,
                               ml_saved_tensor *view) {
    ML_TRY(find_source(in, chunk->file));
    return in->metadata.files.items[chunk->file].is_safetensors
               ? find_in_safetensors(in, item, chunk, view)
               : add_unopened(in, item, chunk, view);
}

static maploc_status read_item(reader *in, const ml_listed_item *item, maploc_value **value) {
    const ml_listed_chunk *chunks = item->chunks.items;
    if (!item->dtype) return in_file(in, item, chunks, read_value(in, chunks, value));
    ml_whole *whole = &in->whole;
    *whole = (ml_whole){item->name->text, item->dtype, item->ndim, item->shape, whole->shards};
    whole->shards.count = 0;
    for (size_t i = 0; i < item->chunks.count; i++) {
        ml_saved_shard shard = {.start = chunks[i].start,
                                .file = in->metadata.files.items[chunks[i].file].name};
        ML_TRY(in_file(in, item, &chunks[i], make_view(in, item, &chunks[i], &shard.view)));
        ML_TRY(ml_whole_add(whole, &shard, in->error));
    }
    return ml_whole_finish(in->reading, whole, in->if_gap, value, in->error);
}

/* ---- The tree ---- */

static maploc_status add_item(reader *in, const ml_listed_item *item, maploc_value *root) {
    maploc_value *value;
    ML_TRY(read_item(in, item, &value));
    maploc_status status = item->keys
                               ? ml_tree_put(&in->tree, root, item->keys, item->key_count, value)
                               : ml_tree_put(&in->tree, root, &item->name, 1, value);
    if (status != MAPLOC_OK) ml_error_prepend(in->error, "\"%.300s\": ", item->name->text);
    return status;
}

/* Megatron gives no paths of keys, and saves what is not sharded in a file of its own. */
static maploc_status add_common_state(reader *in, maploc_value *root) {
    if (in->metadata.has_paths && !ml_value_find(in->metadata.rest, "mcore_data")) return MAPLOC_OK;
    ml_source *source;
    if (ml_source_open_beside(in->source, "common.pt", &source, in->error) != MAPLOC_OK) {
        if (in->error->system_error != ENOENT) return in->error->code;
        ml_error_clear(in->error);
        return MAPLOC_OK;
    }
    ML_TRY(ml_reading_add_file(in->reading, source, in->error));
    ml_contents common;
    ML_TRY(ml_read_file(in->reading, source, NULL, &common, in->error));
    return ml_tree_merge(&in->tree, root, common.root, NULL, NULL);
}

/* The lengths of the unopened files are only claims of the metadata. So they raise no limit but
 * the one on compressed chunks, whose bytes are not read until the files are opened. */
static maploc_status count_unopened_files(reader *in) {
    uint64_t *file_bytes = &in->reading->catalog->file_bytes;
    for (size_t i = 0; i < in->metadata.files.count; i++)
        if (in->files[i].source && !in->files[i].is_counted)
            *file_bytes = ml_add_saturating(*file_bytes, in->files[i].source->size);
    ml_limits limits = in->reading->limits;
    ml_limits_set(&limits, in->reading->options, *file_bytes);
    return ml_limit_spend(&limits, ML_LIMIT_INFLATED_BYTES, in->inflated_bytes, in->error);
}

static maploc_status read_all(reader *in, ml_contents *contents) {
    ML_TRY(ml_read_rank_metadata(in->reading, in->source, &in->metadata, &in->if_gap, in->error));
    in->files = calloc(in->metadata.files.count + 1, sizeof *in->files);
    contents->root = ml_value_new(in->reading->arena, MAPLOC_VALUE_DICT);
    contents->metadata = in->metadata.rest;
    if (!in->files || !contents->root) return ml_fail_memory(in->error);
    for (size_t i = 0; i < in->metadata.items.count; i++)
        ML_TRY(add_item(in, &in->metadata.items.items[i], contents->root));
    ML_TRY(add_common_state(in, contents->root));
    ML_TRY(ml_tree_finish(&in->tree));
    /* With several ranks the names are not in the model's order: they are listed rank by rank, and
     * replicated tensors are dealt out among the ranks. */
    for (size_t i = 0; i < in->metadata.files.count; i++)
        if (!ml_starts_with(in->metadata.files.items[i].name, "__0_"))
            in->reading->catalog->sorted_by_writer = true;
    return count_unopened_files(in);
}

maploc_status ml_read_distributed(ml_reading *reading, const ml_input *input, ml_contents *contents,
                                  maploc_error *error) {
    if (!input->path)
        return ml_fail(error, MAPLOC_ERROR_UNSUPPORTED,
                       "this is the metadata of a distributed checkpoint, which names the files "
                       "beside it: it cannot come from a pipe, a descriptor, memory or a reader; "
                       "open it or its folder by path, or through a maploc_store");
    reader in = {.reading = reading,
                 .source = input->source,
                 .error = error,
                 .tree = {.reading = reading, .error = error}};
    maploc_status status = read_all(&in, contents);
    ml_metadata_free(&in.metadata);
    ml_tree_free(&in.tree);
    free(in.whole.shards.items);
    free(in.files);
    return status;
}

/* A pickle that starts with the class Metadata, as protocols up to 3, or from 4 on, spell it. */
bool ml_is_distributed(const ml_input *input) {
    enum {
        CLASS_ENDS_BY = 72
    };
    static const char *const classes[] = {"checkpoint.metadata\nMetadata\n",
                                          "checkpoint.metadata\x94\x8c\x08Metadata\x94"};
    for (size_t i = 0; i < ML_COUNT_OF(classes); i++)
        if (memmem(input->head, CLASS_ENDS_BY, classes[i], strlen(classes[i])))
            return input->head[0] == '\x80';
    return false;
}
