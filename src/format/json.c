#include "format/json.h"

#include "base/checked.h"

#include <inttypes.h>
#include <stdlib.h>

/* max_depth is about the values that a caller sees, so a low one must not refuse the few levels
 * that a format has of its own. ml_json_to_value applies it exactly. */
enum {
    DEPTH_ALWAYS_PARSED = 2048
};

static ml_json_input input_within(const ml_limits *limits, const char *text, size_t length) {
    uint64_t most = limits->most[ML_LIMIT_VALUES];
    return (ml_json_input){.text = text,
                           .length = length,
                           .most_depth = ml_max(limits->most[ML_LIMIT_DEPTH], DEPTH_ALWAYS_PARSED),
                           .most_values = most - ml_min(most, limits->spent[ML_LIMIT_VALUES])};
}

/* Spends what the parser used. Where it stopped at a limit, this names the option. */
static maploc_status spend(ml_limits *limits, const ml_json_input *input, maploc_error *error) {
    if (input->depth > input->most_depth)
        return ml_limit_check(limits, ML_LIMIT_DEPTH, input->depth, error);
    return ml_limit_spend(limits, ML_LIMIT_VALUES, input->values, error);
}

maploc_status ml_json_read_text(ml_reading *reading, const char *text, size_t length,
                                const char *what, ml_arena *arena, const ml_json **json,
                                maploc_error *error) {
    static const char *const ways_out[] = {
        [ML_JSON_MALFORMED] = "mend it in an editor, or download or save it again",
        [ML_JSON_TRUNCATED] = "download or save it again",
        [ML_JSON_DUPLICATE] = "remove one of the two in an editor"};
    size_t mark = ml_json_mark_length(text, length);
    ml_json_input input = input_within(&reading->limits, text + mark, length - mark);
    maploc_status status = ml_json_parse(&input, arena, json, error);
    ML_TRY(spend(&reading->limits, &input, error));
    if (status != MAPLOC_ERROR_CORRUPT) return status;
    ml_json_place place = ml_json_place_of(input.text, (size_t)error->position);
    ml_error_prepend(error, "%s is %s at line %zu, column %zu: ", what,
                     input.fault == ML_JSON_TRUNCATED ? "truncated" : "damaged", place.line,
                     place.column);
    ml_error_append(error, "; %s", ways_out[input.fault]);
    error->position += (int64_t)mark;
    return status;
}

/* The caller frees the text, after a failure too. */
static maploc_status read_text(ml_reading *reading, const ml_source *source, ml_extent where,
                               char **text, maploc_error *error) {
    *text = NULL;
    ML_TRY(ml_limit_check(&reading->limits, ML_LIMIT_PICKLE_BYTES, where.size, error));
    *text = malloc(ml_max(where.size, 1));
    if (!*text) return ml_fail_memory(error);
    return ml_source_read(source, *text, where.size, where.offset, error);
}

maploc_status ml_json_read(ml_reading *reading, const ml_source *source, const char *what,
                           ml_arena *arena, const ml_json **json, maploc_error *error) {
    char *text;
    maploc_status status = read_text(reading, source, (ml_extent){0, source->size}, &text, error);
    if (status == MAPLOC_OK)
        status = ml_json_read_text(reading, text, source->size, what, arena, json, error);
    free(text);
    return status;
}

/* Tells a failure of the caller's function from one of the parser. */
typedef struct taker {
    ml_json_member_fn take;
    void *user;
    maploc_status status;
} taker;

static maploc_status take_member(const ml_json *member, void *user, maploc_error *error) {
    taker *caller = user;
    caller->status = caller->take(member, caller->user, error);
    return caller->status;
}

static maploc_status take_members(ml_reading *reading, const char *text, ml_extent where,
                                  const char *what, taker *caller, maploc_error *error) {
    ml_json_input input = input_within(&reading->limits, text, where.size);
    maploc_status status = ml_json_parse_members(&input, take_member, caller, error);
    ML_TRY(caller->status);
    ML_TRY(spend(&reading->limits, &input, error));
    if (status != MAPLOC_ERROR_CORRUPT) return status;
    error->position += (int64_t)where.offset;
    ml_error_prepend(error, "%s is damaged at byte %" PRId64 ": ", what, error->position);
    ml_error_append(error, "; %s",
                    input.fault == ML_JSON_DUPLICATE
                        ? "have the program that wrote the file use each name once"
                        : "download or save the file again");
    return status;
}

maploc_status ml_json_read_members(ml_reading *reading, const ml_source *source, ml_extent where,
                                   const char *what, ml_json_member_fn take, void *user,
                                   maploc_error *error) {
    char *text;
    taker caller = {take, user, MAPLOC_OK};
    maploc_status status = read_text(reading, source, where, &text, error);
    if (status == MAPLOC_OK) status = take_members(reading, text, where, what, &caller, error);
    free(text);
    return status;
}

maploc_status ml_json_set_key(ml_reading *reading, ml_child *child, const char *key, size_t length,
                              maploc_error *error) {
    child->key = ml_value_new_text(reading->arena, MAPLOC_VALUE_STRING, key, length);
    return child->key ? MAPLOC_OK : ml_fail_memory(error);
}

typedef struct pending {
    const ml_json *json;
    maploc_value **value;
    size_t depth;
} pending;

typedef ML_VECTOR(pending) pending_list;

/* A container's children are left empty. */
static maploc_value *new_value(ml_arena *arena, const ml_json *json) {
    switch (json->kind) {
    case ML_JSON_OBJECT: return ml_value_new_parent(arena, MAPLOC_VALUE_DICT, json->count);
    case ML_JSON_LIST: return ml_value_new_parent(arena, MAPLOC_VALUE_LIST, json->count);
    case ML_JSON_STRING:
        return ml_value_new_text(arena, MAPLOC_VALUE_STRING, json->text, json->length);
    case ML_JSON_BIG_INT:
        return ml_value_new_text(arena, MAPLOC_VALUE_BIG_INT, json->text, json->length);
    case ML_JSON_INT: return ml_value_new_int(arena, json->integer);
    case ML_JSON_FLOAT: return ml_value_new_float(arena, json->real);
    case ML_JSON_NULL: return ml_value_new(arena, MAPLOC_VALUE_NONE);
    default: {
        maploc_value *truth = ml_value_new(arena, MAPLOC_VALUE_BOOL);
        if (truth) truth->integer = json->integer;
        return truth;
    }
    }
}

static maploc_status convert(ml_reading *reading, pending one, pending_list *rest,
                             maploc_error *error) {
    ML_TRY(ml_limit_check(&reading->limits, ML_LIMIT_DEPTH, one.depth, error));
    maploc_value *value = *one.value = new_value(reading->arena, one.json);
    if (!value) return ml_fail_memory(error);
    for (size_t i = 0; i < value->count; i++) {
        const ml_json *item = &one.json->items[i];
        ml_child *child = &value->children[i];
        if (item->key) ML_TRY(ml_json_set_key(reading, child, item->key, item->key_length, error));
        if (!ML_PUSH(rest, (pending){item, &child->value, one.depth + 1}))
            return ml_fail_memory(error);
    }
    return MAPLOC_OK;
}

maploc_status ml_json_to_value(ml_reading *reading, const ml_json *json, maploc_value **value,
                               maploc_error *error) {
    pending_list rest = {0};
    maploc_status status = convert(reading, (pending){json, value, 0}, &rest, error);
    while (status == MAPLOC_OK && rest.count > 0)
        status = convert(reading, rest.items[--rest.count], &rest, error);
    free(rest.items);
    return status;
}

maploc_status ml_json_to_dict(ml_reading *reading, const ml_json *object, maploc_value **value,
                              maploc_error *error) {
    if (!ml_json_is(object, ML_JSON_OBJECT)) return MAPLOC_OK;
    return ml_json_to_value(reading, object, value, error);
}
