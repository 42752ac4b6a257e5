/* What torch.save wrote before 1.6, and what plain pickle writes. A legacy file is five pickles:
 *
 *   a magic number, a version (1001), facts about the system, the saved object, and a list of keys
 *
 * and then, for each key, the storage's element count in 8 bytes and its elements, little-endian on
 * any system. Plain pickle writes each storage as a call on the bytes of a whole legacy file. */
#include "base/bytes.h"
#include "base/checked.h"
#include "base/dtype.h"
#include "format/lookahead.h"
#include "format/readers.h"
#include "format/rebuild/rules.h"
#include "format/rebuild/storage_id.h"
#include "format/wrapper.h"

enum {
    LEGACY_VERSION = 1001
};

typedef struct legacy {
    const ml_source *source;
    ml_pickle_input input;
    ml_lookahead lookahead;
    ml_table storages;   /* from keys to ids */
    uint64_t data_bytes; /* of all storages, with their counts */
    bool big_endian;     /* old versions wrote the counts in the system's order */
} legacy;

static legacy legacy_in(const ml_source *source, uint64_t start, uint64_t end) {
    return (legacy){.source = source,
                    .input = ml_source_stream(source, start, end),
                    .lookahead.source = source};
}

static void legacy_free(legacy *in) {
    ml_pickle_input_free(&in->input);
    ml_lookahead_free(&in->lookahead);
    ml_table_free(&in->storages);
}

static bool is_magic(const ml_node *node) {
    const char *magic =
        node->kind == ML_NODE_BIG_BINARY ? ML_LEGACY_MAGIC : "119547037146038801333356";
    return (node->kind == ML_NODE_BIG_BINARY || node->kind == ML_NODE_BIG_DIGITS) &&
           node->length == strlen(magic) && memcmp(node->text, magic, node->length) == 0;
}

/* The two pickles after the magic number. */
static maploc_status read_header(ml_rebuild *rebuild, legacy *in) {
    ml_node *version, *facts;
    ML_TRY(ml_rebuild_load(rebuild, &in->input, &version));
    if (version->kind != ML_NODE_INT || version->integer != LEGACY_VERSION)
        return ml_fail_malformed(rebuild, "the legacy format's version");
    ML_TRY(ml_rebuild_load(rebuild, &in->input, &facts));
    for (size_t i = 0; facts->kind == ML_NODE_DICT && i < facts->count; i += 2)
        if (ml_node_spells(facts->items[i], "little_endian"))
            in->big_endian =
                facts->items[i + 1]->kind == ML_NODE_BOOL && !facts->items[i + 1]->integer;
    return MAPLOC_OK;
}

static maploc_status add_storage(ml_rebuild *rebuild, legacy *in, ml_storage_id *id) {
    uint64_t nbytes = id->stored.nbytes;
    ml_storage storage = {.record = {.size = nbytes, .stored_size = nbytes},
                          .saved = id->tag,
                          .dtype = id->stored.dtype,
                          .swapped = ML_HOST_IS_BIG_ENDIAN};
    ML_TRY(ml_reading_add_storage(rebuild->reading, &storage, &id->stored.id, rebuild->error));
    const char *key = ml_arena_text(&rebuild->graph.arena, id->key.text, id->key.length);
    if (!key || ml_table_add(&in->storages, key, id->key.length, id->stored.id) == ML_NOT_FOUND)
        return ml_fail_memory(rebuild->error);
    in->data_bytes = ml_add_saturating(in->data_bytes, 8 + nbytes);
    return MAPLOC_OK;
}

static maploc_status resolve(ml_rebuild *rebuild, ml_node *persistent, void *user) {
    legacy *in = user;
    ml_storage_id id;
    ML_TRY(ml_storage_id_read(rebuild, persistent->id, &id));
    id.stored.id = ml_table_find(&in->storages, id.key.text, id.key.length);
    if (id.stored.id == ML_NOT_FOUND) ML_TRY(add_storage(rebuild, in, &id));
    if (id.view)
        ML_TRY(ml_storage_narrow(rebuild, ml_node_item(id.view, 1), ml_node_item(id.view, 2),
                                 &id.stored));
    return ml_rebuild_set_stored(rebuild, persistent, &id.stored);
}

/* The file counts an untyped storage in bytes, though `storage` has its tensor's dtype by now. */
static bool counts_match(const ml_storage *storage, uint64_t count) {
    return count == storage->record.size / maploc_dtype_size(storage->dtype) ||
           count == storage->record.size;
}

static maploc_status place_storage(ml_rebuild *rebuild, legacy *in, ml_storage *storage,
                                   uint64_t *position) {
    unsigned char header[8];
    ML_TRY(ml_lookahead_read(&in->lookahead, header, sizeof header, *position, rebuild->error));
    uint64_t count = ml_little_endian(header, sizeof header);
    if (!counts_match(storage, count) &&
        !(in->big_endian && counts_match(storage, __builtin_bswap64(count)))) {
        ml_rebuild_refuse(rebuild, "a storage's length");
        rebuild->error->position = (int64_t)*position;
        return MAPLOC_ERROR_CORRUPT;
    }
    storage->record.source = in->source;
    storage->record.offset = *position + sizeof header;
    *position = storage->record.offset + storage->record.size;
    return MAPLOC_OK;
}

/* Finds the bytes of each storage, in the order of the list of keys. */
static maploc_status place_storages(ml_rebuild *rebuild, legacy *in, const ml_node *keys) {
    ml_storage *storages = rebuild->reading->catalog->storages.items;
    if (!ml_node_is_sequence(keys) || keys->count != in->storages.count)
        return ml_fail_malformed(rebuild, "the list of storages");
    uint64_t position = in->input.position, needed = ml_add_saturating(position, in->data_bytes);
    if (needed > in->input.end) return ml_fail_truncated(rebuild->error, in->input.end, needed);
    for (size_t i = 0; i < keys->count; i++) {
        ml_key key;
        ML_TRY(ml_storage_key(rebuild, keys->items[i], &key));
        size_t id = ml_table_find(&in->storages, key.text, key.length);
        if (id == ML_NOT_FOUND || storages[id].record.source)
            return ml_fail_malformed(rebuild, "the list of storages");
        ML_TRY(place_storage(rebuild, in, &storages[id], &position));
    }
    return MAPLOC_OK;
}

static maploc_status read_legacy(ml_rebuild *rebuild, legacy *in, ml_contents *contents) {
    ML_TRY(read_header(rebuild, in));
    ml_node *root, *keys;
    uint64_t start = in->input.position;
    ML_TRY(ml_rebuild_load(rebuild, &in->input, &root));
    contents->legacy_pickle = (ml_extent){start, in->input.position - start};
    ML_TRY(ml_rebuild_load(rebuild, &in->input, &keys));
    if (ml_node_is_sequence(keys) && !ml_table_reserve(&in->storages, keys->count))
        return ml_fail_memory(rebuild->error);
    rebuild->persistent = resolve;
    rebuild->user = in;
    ML_TRY(ml_rebuild_run(rebuild, root, &contents->root));
    contents->end = ml_add_saturating(in->input.position, in->data_bytes);
    return place_storages(rebuild, in, keys);
}

/* ---- Plain pickles ---- */

static maploc_status read_nested(ml_rebuild *rebuild, legacy *in, ml_node *result) {
    ml_node *magic, *root, *keys;
    ML_TRY(ml_rebuild_load(rebuild, &in->input, &magic));
    if (!is_magic(magic)) return ml_fail_malformed(rebuild, "a pickled storage");
    ML_TRY(read_header(rebuild, in));
    ML_TRY(ml_rebuild_load(rebuild, &in->input, &root));
    if (root->kind != ML_NODE_PERSISTENT) return ml_fail_malformed(rebuild, "a pickled storage");
    ML_TRY(resolve(rebuild, root, in));
    ML_TRY(ml_rebuild_load(rebuild, &in->input, &keys));
    ML_TRY(place_storages(rebuild, in, keys));
    return ml_rebuild_set_stored(rebuild, result, ml_rebuild_stored(root));
}

static maploc_status nested_file(ml_rebuild *rebuild, const ml_call *call, maploc_value **value) {
    (void)value;
    ml_payload payload;
    ml_record record;
    ML_TRY(ml_payload_of(rebuild, ml_argument(call, 0), &payload));
    if (!payload.node) return ml_fail_malformed(rebuild, "a pickled storage");
    ML_TRY(ml_payload_record(rebuild, &payload, &record));
    legacy in = legacy_in(record.source, record.offset, record.offset + record.size);
    maploc_status status = read_nested(rebuild, &in, call->node);
    /* A pickle can refer to the same bytes many times, so each reading counts. */
    uint64_t read = in.input.position - record.offset;
    legacy_free(&in);
    return status == MAPLOC_OK ? ml_rebuild_spend(rebuild, ML_LIMIT_PICKLE_BYTES, read) : status;
}

const ml_rebuild_rule ml_nested_file_rule = {"torch.storage._load_from_bytes", nested_file,
                                             ML_IN_ORDER, .device = ML_TAG_IN_BYTES};

static maploc_status read_plain(ml_rebuild *rebuild, ml_node *root, ml_contents *contents) {
    contents->format = &ml_plain_pickle_format;
    size_t storages_before = rebuild->reading->catalog->storages.count;
    ML_TRY(ml_rebuild_run(rebuild, root, &contents->root));
    if (rebuild->reading->catalog->storages.count > storages_before) return MAPLOC_OK;
    return ml_judge_tensorless(rebuild->reading, contents, rebuild->error);
}

/* joblib puts the bytes of each array between the opcodes. */
static bool is_joblib(const ml_graph *graph) {
    for (size_t i = 0; i < graph->events.count; i++)
        if (ml_node_calls(graph->events.items[i], "joblib.numpy_pickle.NumpyArrayWrapper"))
            return true;
    return false;
}

static maploc_status read_either(ml_rebuild *rebuild, legacy *in, ml_contents *contents) {
    unsigned char first_byte;
    ML_TRY(ml_source_read(in->source, &first_byte, 1, 0, rebuild->error));
    ml_node *first;
    maploc_status status = ml_rebuild_load(rebuild, &in->input, &first);
    if (status != MAPLOC_OK && is_joblib(&rebuild->graph))
        return ml_fail(rebuild->error, MAPLOC_ERROR_NOT_CHECKPOINT,
                       "this is a joblib pickle, not a PyTorch checkpoint; read it with "
                       "joblib.load, and write its arrays and tensors with torch.save");
    if (status == MAPLOC_ERROR_CORRUPT && first_byte != ML_OP_PROTO)
        return ml_refuse_file(in->source, rebuild->error);
    if (status != MAPLOC_OK) return status;
    contents->end = in->input.position;
    return is_magic(first) ? read_legacy(rebuild, in, contents)
                           : read_plain(rebuild, first, contents);
}

maploc_status ml_read_pickles(ml_reading *reading, const ml_input *input, ml_contents *contents,
                              maploc_error *error) {
    const ml_source *source = input->source;
    ml_rebuild rebuild = {.reading = reading, .error = error, .source = source};
    legacy in = legacy_in(source, 0, source->size);
    maploc_status status = read_either(&rebuild, &in, contents);
    legacy_free(&in);
    ml_rebuild_free(&rebuild);
    return status;
}
