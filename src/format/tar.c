/* The tar files that torch.save wrote until early 2017. Numbers outside pickles are little-endian.
 *
 *   storages  a pickled count; for each: a pickled (key, device tag, class), the element count in
 *             8 bytes and the elements; then a pickled list of views (key, root key, first, count)
 *   tensors   a pickled count; for each: a pickled (key, storage key, class), then in 8 bytes each
 *             the number of dimensions, the shape, the strides and the offset
 *   pickle    the saved object, in which storages and tensors are persistent ids: their keys */
#include "base/bytes.h"
#include "base/checked.h"
#include "base/dtype.h"
#include "format/lookahead.h"
#include "format/readers.h"
#include "format/rebuild/rules.h"
#include "format/rebuild/storage_id.h"

#include <stdlib.h>

enum {
    HEADER_BYTES = 512, /* a member is padded to a multiple of it */
    SIZE_AT = 124,
    SIZE_DIGITS = 12,
    MOST_HEADERS = 16 /* four members, each with a PAX header, and some to spare */
};

enum member {
    STORAGES,
    TENSORS,
    PICKLE,
    MEMBER_COUNT
};

typedef struct tar {
    ml_rebuild rebuild;
    ml_extent members[MEMBER_COUNT];
    ml_pickle_input input;
    ml_lookahead lookahead;
    ml_table keys; /* to `objects` */
    ML_VECTOR(ml_node *) objects;
} tar;

static uint64_t parse_digits(const char *text, const char *end, unsigned base) {
    uint64_t number = 0;
    for (; text < end && *text >= '0' && *text <= '9' && number >> 56 == 0; text++)
        number = number * base + (unsigned)(*text - '0');
    return number;
}

/* Leaves a member that is missing at offset 0. */
static maploc_status find_members(tar *in) {
    static const char *const names[MEMBER_COUNT] = {"storages", "tensors", "pickle"};
    char header[HEADER_BYTES], extension[HEADER_BYTES] = "";
    uint64_t position = 0, file_bytes = in->lookahead.source->size;
    for (int i = 0; i < MOST_HEADERS && ml_within(position, sizeof header, file_bytes); i++) {
        ML_TRY(
            ml_lookahead_read(&in->lookahead, header, sizeof header, position, in->rebuild.error));
        position += sizeof header;
        uint64_t size = parse_digits(header + SIZE_AT, header + SIZE_AT + SIZE_DIGITS, 8);
        const char *large = strstr(extension, " size="); /* past 8 GiB, from the header before */
        if (large) size = parse_digits(large + strlen(" size="), extension + sizeof extension, 10);
        memset(extension, 0, sizeof extension);
        if (strncmp(header, "././@PaxHeader", HEADER_BYTES) == 0)
            ML_TRY(ml_lookahead_read(&in->lookahead, extension, ml_min(size, sizeof extension - 1),
                                     position, in->rebuild.error));
        for (size_t member = 0; member < MEMBER_COUNT; member++) {
            if (strncmp(header, names[member], HEADER_BYTES) != 0) continue;
            if (!ml_within(position, size, file_bytes))
                return ml_fail_truncated(in->rebuild.error, file_bytes, position + size);
            in->members[member] = (ml_extent){position, size};
        }
        position = ml_add_saturating(position, ml_round_up(size, HEADER_BYTES));
    }
    return MAPLOC_OK;
}

static maploc_status load_first(tar *in, enum member member, ml_node **node) {
    ml_extent extent = in->members[member];
    ml_pickle_input_free(&in->input);
    in->input = ml_source_stream(in->lookahead.source, extent.offset, extent.offset + extent.size);
    return ml_rebuild_load(&in->rebuild, &in->input, node);
}

static maploc_status skip(tar *in, uint64_t nbytes) {
    if (!ml_within(in->input.position, nbytes, in->input.end))
        return ml_fail_malformed(&in->rebuild, "the length of a tar member");
    in->input.position += nbytes;
    return MAPLOC_OK;
}

static maploc_status take_number(tar *in, int64_t *number) {
    unsigned char bytes[8];
    ML_TRY(skip(in, sizeof bytes));
    ML_TRY(ml_lookahead_read(&in->lookahead, bytes, sizeof bytes, in->input.position - sizeof bytes,
                             in->rebuild.error));
    *number = (int64_t)ml_little_endian(bytes, sizeof bytes);
    return MAPLOC_OK;
}

/* Gives a blank node to hold what the key stands for. */
static maploc_status define(tar *in, const ml_node *key_node, ml_node **object) {
    ml_key key;
    ML_TRY(ml_storage_key(&in->rebuild, key_node, &key));
    const char *text = ml_arena_text(&in->rebuild.graph.arena, key.text, key.length);
    *object = ML_NEW(&in->rebuild.graph.arena, ml_node, 1);
    size_t number = in->objects.count;
    if (!text || !*object || !ML_PUSH(&in->objects, *object))
        return ml_fail_memory(in->rebuild.error);
    size_t found = ml_table_add(&in->keys, text, key.length, number);
    if (found == ML_NOT_FOUND) return ml_fail_memory(in->rebuild.error);
    return found == number ? MAPLOC_OK : ml_fail_malformed(&in->rebuild, "a duplicate key");
}

static maploc_status look_up(tar *in, const ml_node *key_node, ml_node **object) {
    ml_key key;
    ML_TRY(ml_storage_key(&in->rebuild, key_node, &key));
    size_t number = ml_table_find(&in->keys, key.text, key.length);
    if (number >= in->objects.count) return ml_fail_malformed(&in->rebuild, "a storage's key");
    *object = in->objects.items[number];
    return MAPLOC_OK;
}

static maploc_status look_up_storage(tar *in, const ml_node *key, ml_stored *stored) {
    ml_node *object;
    ML_TRY(look_up(in, key, &object));
    const ml_stored *found = ml_rebuild_stored(object);
    if (!found) return ml_fail_malformed(&in->rebuild, "a storage's key");
    *stored = *found;
    return MAPLOC_OK;
}

static maploc_status define_storage(tar *in, const ml_node *key, const ml_stored *stored) {
    ml_node *object;
    ML_TRY(define(in, key, &object));
    return ml_rebuild_set_stored(&in->rebuild, object, stored);
}

static maploc_status read_storage(tar *in, const ml_node *facts) {
    ml_rebuild *rebuild = &in->rebuild;
    ml_storage storage = {.swapped = ML_HOST_IS_BIG_ENDIAN};
    ml_stored stored = {0};
    int64_t count;
    ML_TRY(ml_storage_tag(rebuild, ml_node_item(facts, 1), &storage.saved));
    ML_TRY(ml_storage_class(rebuild, ml_node_item(facts, 2), &stored));
    ML_TRY(take_number(in, &count));
    if (!ml_multiply((uint64_t)count, maploc_dtype_size(stored.dtype), &stored.nbytes))
        return ml_fail_malformed(rebuild, "a storage's size");
    storage.dtype = stored.dtype;
    storage.record = (ml_record){.source = in->lookahead.source,
                                 .offset = in->input.position,
                                 .size = stored.nbytes,
                                 .stored_size = stored.nbytes};
    ML_TRY(skip(in, stored.nbytes));
    ML_TRY(ml_reading_add_storage(rebuild->reading, &storage, &stored.id, rebuild->error));
    return define_storage(in, ml_node_item(facts, 0), &stored);
}

static maploc_status read_views(tar *in) {
    ml_node *views;
    ML_TRY(ml_rebuild_load(&in->rebuild, &in->input, &views));
    for (size_t i = 0; ml_node_item(views, i); i++) {
        const ml_node *view = views->items[i];
        ml_stored stored;
        ML_TRY(look_up_storage(in, ml_node_item(view, 1), &stored));
        ML_TRY(
            ml_storage_narrow(&in->rebuild, ml_node_item(view, 2), ml_node_item(view, 3), &stored));
        ML_TRY(define_storage(in, ml_node_item(view, 0), &stored));
    }
    return MAPLOC_OK;
}

static maploc_status make_tensor(tar *in, const ml_node *facts, ml_saved_tensor tensor,
                                 maploc_value **value) {
    ml_meaning *class;
    ML_TRY(ml_meaning_of(&in->rebuild, ml_node_item(facts, 2), &class));
    const ml_node *storage_key = ml_node_item(facts, 1);
    if (ml_node_is(storage_key, ML_NODE_NONE) && tensor.ndim == 0 && class && class->tensor_dtype)
        return ml_tensor_without_storage(&in->rebuild, class->tensor_dtype, value);
    ml_stored stored;
    ML_TRY(look_up_storage(in, storage_key, &stored));
    tensor.dtype = stored.dtype;
    return ml_old_tensor_on(&in->rebuild, &stored, tensor, value);
}

static maploc_status read_tensor(tar *in, const ml_node *facts) {
    ml_rebuild *rebuild = &in->rebuild;
    int64_t header;
    ML_TRY(take_number(in, &header));
    size_t ndim = (uint32_t)header; /* the upper half is whatever lay in memory */
    ML_TRY(ml_limit_check(&rebuild->reading->limits, ML_LIMIT_DIMS, ndim, rebuild->error));
    rebuild->dims.count = 0;
    for (int64_t number; rebuild->dims.count <= 2 * ndim;) {
        ML_TRY(take_number(in, &number));
        if (!ML_PUSH(&rebuild->dims, number)) return ml_fail_memory(rebuild->error);
    }
    const int64_t *dims = rebuild->dims.items;
    ml_saved_tensor tensor = {
        .ndim = ndim, .shape = dims, .stride = dims + ndim, .offset = dims[2 * ndim]};
    maploc_value *value;
    ml_node *object;
    ML_TRY(make_tensor(in, facts, tensor, &value));
    ML_TRY(define(in, ml_node_item(facts, 0), &object));
    ml_rebuild_set_value(object, value);
    return MAPLOC_OK;
}

static maploc_status read_each(tar *in, enum member member,
                               maploc_status (*read_one)(tar *, const ml_node *)) {
    ml_node *count, *facts;
    ML_TRY(load_first(in, member, &count));
    if (!ml_node_is_size(count))
        return ml_fail_malformed(&in->rebuild, "the count in a tar member");
    for (int64_t i = 0; i < count->integer; i++) {
        ML_TRY(ml_rebuild_load(&in->rebuild, &in->input, &facts));
        ML_TRY(read_one(in, facts));
    }
    return MAPLOC_OK;
}

static maploc_status resolve(ml_rebuild *rebuild, ml_node *persistent, void *user) {
    ml_node *object;
    maploc_value *value;
    ML_TRY(look_up(user, persistent->id, &object));
    if (ml_rebuild_stored(object))
        return ml_rebuild_set_stored(rebuild, persistent, ml_rebuild_stored(object));
    ML_TRY(ml_rebuild_value(rebuild, object, &value));
    ml_rebuild_set_value(persistent, value);
    return MAPLOC_OK;
}

static maploc_status read_members(tar *in, ml_contents *contents) {
    ML_TRY(find_members(in));
    const ml_extent *members = in->members;
    if (!members[PICKLE].offset) return ml_refuse_file(in->lookahead.source, in->rebuild.error);
    if (!members[STORAGES].offset || !members[TENSORS].offset)
        return ml_fail(in->rebuild.error, MAPLOC_ERROR_CORRUPT,
                       "the tar file is truncated: it lacks its storages or tensors; download or "
                       "copy it again");
    ml_node *root;
    ML_TRY(read_each(in, STORAGES, read_storage));
    ML_TRY(read_views(in));
    ML_TRY(read_each(in, TENSORS, read_tensor));
    ML_TRY(load_first(in, PICKLE, &root));
    return ml_rebuild_run(&in->rebuild, root, &contents->root);
}

maploc_status ml_read_tar(ml_reading *reading, const ml_input *input, ml_contents *contents,
                          maploc_error *error) {
    const ml_source *source = input->source;
    tar in = {
        .rebuild = {.reading = reading, .error = error, .source = source, .persistent = resolve},
        .lookahead.source = source};
    in.rebuild.user = &in;
    maploc_status status = read_members(&in, contents);
    ml_rebuild_free(&in.rebuild);
    ml_pickle_input_free(&in.input);
    ml_lookahead_free(&in.lookahead);
    ml_table_free(&in.keys);
    free(in.objects.items);
    return status;
}
