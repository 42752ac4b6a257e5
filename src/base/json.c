/* Values wait on a stack until their list or object closes, and then move into the arena side by
 * side. Just before the "]" of {"a": 1, "b": [2, 3]}:
 *
 *     values  the object, 1, the list, 2, 3
 *     open    0 (the object), 2 (the list)
 */
#include "base/json.h"

#include "base/checked.h"
#include "base/json_token.h"
#include "base/table.h"
#include "base/vector.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

/* Up to this many keys of an object are compared one by one, which is faster than hashing. */
enum {
    FEW_KEYS = 16
};

typedef struct container {
    size_t position; /* in `values`; its items follow it */
    ml_table keys;
} container;

typedef struct parser {
    ml_json_cursor cursor;
    ml_arena *arena;
    ML_VECTOR(ml_json) values;
    ML_VECTOR(container) open;

    /* Only for ml_json_parse_members. */
    ml_json_member_fn take;
    void *user;
    ml_arena taken_keys; /* they outlast their members, to find duplicates */
} parser;

static container *innermost(const parser *in) {
    assert(in->open.count > 0);
    return &in->open.items[in->open.count - 1];
}

static bool hands_over_members(const parser *in) {
    return in->take && in->open.count == 1;
}

static bool skip(parser *in, char mark) {
    if (ml_json_peek(&in->cursor) != mark) return false;
    in->cursor.at++;
    return true;
}

static maploc_status unexpected(parser *in, const char *wanted) {
    maploc_status status = ml_json_unexpected(&in->cursor, wanted);
    if (in->take && in->open.count <= 1) in->cursor.error->position = (int64_t)in->cursor.at;
    return status;
}

static maploc_status fail_limit(const parser *in, const char *fault) {
    ml_error_set(in->cursor.error, MAPLOC_ERROR_LIMIT, "%s", fault);
    in->cursor.error->position = (int64_t)in->cursor.at;
    return MAPLOC_ERROR_LIMIT;
}

static bool has_key(const ml_json *member, const char *key, size_t length) {
    return member->key_length == length && memcmp(member->key, key, length) == 0;
}

/* False when out of memory. */
static bool note_key(parser *in, const ml_json *member, bool *is_new) {
    container *object = innermost(in);
    const ml_json *earlier = &in->values.items[object->position + 1];
    size_t count = in->values.count - object->position - 1;
    if (count < FEW_KEYS && !hands_over_members(in)) {
        *is_new = true;
        for (size_t i = 0; i < count; i++)
            if (has_key(&earlier[i], member->key, member->key_length)) *is_new = false;
        return true;
    }
    for (size_t i = object->keys.count; i < count; i++)
        if (ml_table_add(&object->keys, earlier[i].key, earlier[i].key_length, i) == ML_NOT_FOUND)
            return false;
    size_t next = object->keys.count;
    size_t found = ml_table_add(&object->keys, member->key, member->key_length, next);
    *is_new = found == next;
    return found != ML_NOT_FOUND;
}

static maploc_status read_key(parser *in, ml_json *member) {
    maploc_error *error = in->cursor.error;
    if (ml_json_peek(&in->cursor) != '"') return unexpected(in, "a name");
    ml_json key;
    ML_TRY(ml_json_scalar(&in->cursor, hands_over_members(in) ? &in->taken_keys : in->arena, &key));
    member->key = key.text;
    member->key_length = key.length;
    bool is_new;
    if (!note_key(in, member, &is_new)) return ml_fail_memory(error);
    if (is_new) return skip(in, ':') ? MAPLOC_OK : unexpected(in, "':'");
    in->cursor.input->fault = ML_JSON_DUPLICATE;
    ml_error_set(error, MAPLOC_ERROR_CORRUPT, "duplicate name '%.200s'", key.text);
    error->position = (int64_t)in->cursor.at;
    return MAPLOC_ERROR_CORRUPT;
}

/* Pushes the next value. Of a list or an object it reads only the opening bracket. */
static maploc_status begin_value(parser *in, bool is_member) {
    ml_json_input *input = in->cursor.input;
    ml_json value = {0};
    if (is_member) ML_TRY(read_key(in, &value));
    char first = ml_json_peek(&in->cursor);
    value.start = in->cursor.at;
    if (first == '[' || first == '{') {
        in->cursor.at++;
        value.kind = first == '[' ? ML_JSON_LIST : ML_JSON_OBJECT;
        if (!ML_PUSH(&in->open, (container){.position = in->values.count}))
            return ml_fail_memory(in->cursor.error);
        input->depth = ml_max(input->depth, in->open.count);
        if (input->depth > input->most_depth) return fail_limit(in, "it is nested too deeply");
    } else {
        ML_TRY(ml_json_scalar(&in->cursor, in->arena, &value));
        value.end = in->cursor.at;
    }
    if (++input->values > input->most_values) return fail_limit(in, "it has too many values");
    return ML_PUSH(&in->values, value) ? MAPLOC_OK : ml_fail_memory(in->cursor.error);
}

static maploc_status close_container(parser *in) {
    container *closed = innermost(in);
    ml_json *value = &in->values.items[closed->position];
    value->end = in->cursor.at;
    value->count = in->values.count - closed->position - 1;
    value->items = ml_arena_copy(in->arena, value + 1, value->count * sizeof *value);
    in->values.count = closed->position + 1;
    if (closed->keys.slots) ml_table_free(&closed->keys);
    in->open.count--;
    return value->items ? MAPLOC_OK : ml_fail_memory(in->cursor.error);
}

/* Reads the innermost container's next item, or its end. */
static maploc_status step(parser *in) {
    size_t position = innermost(in)->position;
    bool is_object = in->values.items[position].kind == ML_JSON_OBJECT;
    bool has_item = in->values.count > position + 1;
    if (has_item && hands_over_members(in)) {
        ML_TRY(in->take(&in->values.items[--in->values.count], in->user, in->cursor.error));
        ml_arena_clear(in->arena);
    }
    if (skip(in, is_object ? '}' : ']')) return close_container(in);
    if (has_item && !skip(in, ','))
        return unexpected(in, is_object ? "a comma or a brace" : "a comma or a bracket");
    return begin_value(in, is_object);
}

/* Leaves the root as the only value on the stack. */
static maploc_status parse(parser *in) {
    ml_json_input *input = in->cursor.input;
    input->depth = input->values = 0;
    input->fault = ML_JSON_MALFORMED;
    if (in->take && ml_json_peek(&in->cursor) != '{') return unexpected(in, "an object");
    ML_TRY(begin_value(in, false));
    while (in->open.count > 0) ML_TRY(step(in));
    assert(in->values.count == 1);
    ml_json_peek(&in->cursor);
    return in->cursor.at == input->length ? MAPLOC_OK : unexpected(in, "its end");
}

static void end_parser(parser *in) {
    for (size_t i = 0; i < in->open.count; i++) ml_table_free(&in->open.items[i].keys);
    free(in->open.items);
    free(in->values.items);
    ml_arena_free(&in->taken_keys);
}

maploc_status ml_json_parse(ml_json_input *input, ml_arena *arena, const ml_json **root,
                            maploc_error *error) {
    parser in = {.cursor = {input, 0, error}, .arena = arena};
    maploc_status status = parse(&in);
    *root = status == MAPLOC_OK ? ml_arena_copy(arena, in.values.items, sizeof **root) : NULL;
    end_parser(&in);
    ML_TRY(status);
    return *root ? MAPLOC_OK : ml_fail_memory(error);
}

maploc_status ml_json_parse_members(ml_json_input *input, ml_json_member_fn take, void *user,
                                    maploc_error *error) {
    ml_arena member = {0};
    parser in = {.cursor = {input, 0, error}, .arena = &member, .take = take, .user = user};
    maploc_status status = parse(&in);
    end_parser(&in);
    ml_arena_free(&member);
    return status;
}

ml_json_place ml_json_place_of(const char *text, size_t position) {
    ml_json_place place = {1, 0};
    for (size_t i = 0; i < position; i++) {
        if (text[i] == '\n')
            place = (ml_json_place){place.line + 1, 0};
        else
            place.column += (text[i] & 0xc0) != 0x80;
    }
    return place;
}

size_t ml_json_mark_length(const char *text, size_t length) {
    return length >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
}

const ml_json *ml_json_get(const ml_json *object, const char *key) {
    size_t length = strlen(key);
    for (size_t i = 0; i < ml_json_member_count(object); i++)
        if (has_key(&object->items[i], key, length)) return &object->items[i];
    return NULL;
}
