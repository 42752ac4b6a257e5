/* Policy files, which docs/placement.md describes, and Accelerate's device_map: an object from
 * module names to devices. An object with any key of a policy is a policy. */
#include "plan/policy/policy.h"

#include "base/checked.h"
#include "base/device_name.h"
#include "plan/policy/json_path.h"

#include <assert.h>
#include <limits.h>
#include <string.h>

typedef struct reader {
    maploc_policy *policy;
    ml_json_path path; /* to the value being read, and so to the one at fault */
    maploc_error *error;
} reader;

typedef maploc_status (*read_fn)(reader *in, const ml_json *value);

#define refuse(in, ...) ml_fail((in)->error, MAPLOC_ERROR_ARGUMENT, __VA_ARGS__)

static const ml_json *enter_step(reader *in, ml_json_step step) {
    assert(in->path.depth < ML_COUNT_OF(in->path.steps));
    in->path.steps[in->path.depth++] = step;
    return step.value;
}

static const ml_json *enter(reader *in, const ml_json *object, const char *key) {
    return enter_step(in, (ml_json_step){key, 0, ml_json_get(object, key)});
}

/* For a list's item or an object's member. */
static const ml_json *enter_at(reader *in, const ml_json *parent, size_t position) {
    const ml_json *item = &parent->items[position];
    return enter_step(in, (ml_json_step){item->key, position, item});
}

static maploc_status leave(reader *in) {
    in->path.depth--;
    return MAPLOC_OK;
}

/* Takes over the failure of a call on the policy, to give it a place. */
static maploc_status called(reader *in, maploc_status status) {
    if (status != MAPLOC_OK) *in->error = in->policy->failure;
    return status;
}

/* `known` is a list of keys, each followed by a comma and a space. */
static bool is_listed(const char *known, const char *key) {
    size_t length = strlen(key);
    for (const char *at = known; *at; at += strcspn(at, ",") + 2)
        if (strcspn(at, ",") == length && memcmp(at, key, length) == 0) return true;
    return false;
}

static maploc_status check_keys(reader *in, const ml_json *object, const char *known) {
    int shown = (int)strlen(known) - 2;
    if (!ml_json_is(object, ML_JSON_OBJECT))
        return refuse(in, "expected an object with %.*s", shown, known);
    for (size_t i = 0; i < object->count; i++) {
        const char *key = object->items[i].key;
        if (is_listed(known, key)) continue;
        enter_at(in, object, i);
        return refuse(in, "unknown key \"%.100s\"; the keys here are %.*s", key, shown, known);
    }
    return MAPLOC_OK;
}

static maploc_status as_text(reader *in, const ml_json *value, const char **text) {
    *text = ml_json_string(value);
    return *text ? MAPLOC_OK : refuse(in, value ? "expected a string" : "a string is missing");
}

/* Python writes 10e9 as 10000000000.0. */
static bool as_whole_number(const ml_json *value, int64_t *number) {
    double real = ml_json_number(value);
    bool whole = ml_json_is(value, ML_JSON_FLOAT) && real > -0x1p63 && real < 0x1p63 &&
                 real == (double)(int64_t)real;
    *number = ml_json_is(value, ML_JSON_INT) ? value->integer : whole ? (int64_t)real : 0;
    return whole || ml_json_is(value, ML_JSON_INT);
}

static maploc_status parse_device(reader *in, const char *text, maploc_device *device) {
    if (strcmp(text, "disk") == 0)
        return refuse(in, "libmaploc does not offload to \"disk\"; write \"cpu\" and load with "
                          "mmap, which leaves the weights in the file until they are used");
    if (*text && strlen(text) < 10 && !text[strspn(text, "0123456789")]) {
        int index = 0;
        for (; *text; text++) index = index * 10 + (*text - '0');
        *device = ml_gpu(index);
        return MAPLOC_OK;
    }
    return maploc_device_parse(text, device, in->error);
}

static maploc_status as_device(reader *in, const ml_json *value, maploc_device *device) {
    int64_t index;
    if (as_whole_number(value, &index) && index >= 0 && index <= INT32_MAX) {
        *device = ml_gpu((int)index);
        return MAPLOC_OK;
    }
    const char *text = ml_json_string(value);
    if (!text)
        return refuse(in, "expected a device such as \"cpu\" or \"cuda:0\", or a GPU's index");
    return parse_device(in, text, device);
}

static maploc_status get_text(reader *in, const ml_json *object, const char *key,
                              const char **text) {
    ML_TRY(as_text(in, enter(in, object, key), text));
    return leave(in);
}

static maploc_status get_integer(reader *in, const ml_json *object, const char *key, int64_t most,
                                 int64_t *number) {
    const ml_json *value = enter(in, object, key);
    if (ml_json_is(value, ML_JSON_BIG_INT)) return refuse(in, "the integer is too large");
    if (!as_whole_number(value, number))
        return refuse(in, value ? "expected an integer" : "an integer is missing");
    return *number > most || *number < -most ? refuse(in, "the integer is too large") : leave(in);
}

static maploc_status begin_rule(reader *in, const ml_json *rule, const char *keys,
                                const char *main_key, const char **text, unsigned *flags) {
    ML_TRY(check_keys(in, rule, keys));
    const ml_json *optional = enter(in, rule, "optional");
    if (optional && !ml_json_is(optional, ML_JSON_BOOL))
        return refuse(in, "expected true or false");
    *flags = ml_json_is_true(optional) ? MAPLOC_OPTIONAL : 0;
    leave(in);
    return get_text(in, rule, main_key, text);
}

/* A rule that needs only one text may be written as that text. */
static maploc_status short_rule(reader *in, const ml_json *rule, const char *keys,
                                const char *main_key, const char **text, unsigned *flags) {
    *text = ml_json_string(rule);
    *flags = 0;
    return *text ? MAPLOC_OK : begin_rule(in, rule, keys, main_key, text, flags);
}

static maploc_status read_rename(reader *in, const ml_json *rule) {
    const char *from, *to = "";
    unsigned flags;
    ML_TRY(short_rule(in, rule, "from, to, optional, ", "from", &from, &flags));
    if (ml_json_get(rule, "to")) ML_TRY(get_text(in, rule, "to", &to));
    return called(in, maploc_policy_rename(in->policy, from, to, flags));
}

static maploc_status read_only(reader *in, const ml_json *rule) {
    const char *pattern;
    unsigned flags;
    ML_TRY(short_rule(in, rule, "pattern, optional, ", "pattern", &pattern, &flags));
    return called(in, maploc_policy_only(in->policy, pattern, flags));
}

static maploc_status read_contiguous(reader *in, const ml_json *rule) {
    const char *pattern;
    unsigned flags;
    ML_TRY(short_rule(in, rule, "pattern, optional, ", "pattern", &pattern, &flags));
    return called(in, maploc_policy_contiguous(in->policy, pattern, flags));
}

static maploc_status read_range(reader *in, const ml_json *rule) {
    const char *pattern;
    unsigned flags;
    int64_t dim, start, length;
    ML_TRY(begin_rule(in, rule, "pattern, dim, start, length, optional, ", "pattern", &pattern,
                      &flags));
    ML_TRY(get_integer(in, rule, "dim", INT_MAX, &dim));
    ML_TRY(get_integer(in, rule, "start", INT64_MAX, &start));
    ML_TRY(get_integer(in, rule, "length", INT64_MAX, &length));
    return called(in, maploc_policy_range(in->policy, pattern, (int)dim, start, length, flags));
}

static maploc_status read_slice(reader *in, const ml_json *rule) {
    const char *pattern;
    unsigned flags;
    int64_t dim;
    ML_TRY(begin_rule(in, rule, "pattern, dim, optional, ", "pattern", &pattern, &flags));
    ML_TRY(get_integer(in, rule, "dim", INT_MAX, &dim));
    return called(in, maploc_policy_slice(in->policy, pattern, (int)dim, flags));
}

static maploc_status read_cast(reader *in, const ml_json *rule) {
    const char *pattern, *dtype;
    unsigned flags;
    ML_TRY(begin_rule(in, rule, "pattern, dtype, optional, ", "pattern", &pattern, &flags));
    ML_TRY(as_text(in, enter(in, rule, "dtype"), &dtype));
    ML_TRY(called(in, maploc_policy_cast(in->policy, pattern, maploc_dtype_parse(dtype), flags)));
    return leave(in);
}

static maploc_status read_place(reader *in, const ml_json *rule) {
    const char *pattern;
    unsigned flags;
    maploc_device device;
    ML_TRY(begin_rule(in, rule, "pattern, device, optional, ", "pattern", &pattern, &flags));
    ML_TRY(as_device(in, enter(in, rule, "device"), &device));
    leave(in);
    return called(in, maploc_policy_place(in->policy, pattern, device, flags));
}

static maploc_status read_list(reader *in, const ml_json *list, read_fn read_rule) {
    if (!ml_json_is(list, ML_JSON_LIST)) return refuse(in, "expected a list of rules");
    for (size_t i = 0; i < ml_json_item_count(list); i++) {
        ML_TRY(read_rule(in, enter_at(in, list, i)));
        leave(in);
    }
    return MAPLOC_OK;
}

static const char *current_key(const reader *in) {
    return in->path.steps[in->path.depth - 1].key;
}

static maploc_status read_members(reader *in, const ml_json *object, read_fn read_member) {
    if (!ml_json_is(object, ML_JSON_OBJECT)) return refuse(in, "expected an object");
    for (size_t i = 0; i < object->count; i++) {
        ML_TRY(read_member(in, enter_at(in, object, i)));
        leave(in);
    }
    return MAPLOC_OK;
}

static maploc_status read_device_map_key(reader *in, const ml_json *value) {
    maploc_device device;
    ML_TRY(as_device(in, value, &device));
    return called(in, ml_policy_device_map_key(in->policy, current_key(in), device));
}

static maploc_status read_device_map(reader *in, const ml_json *value) {
    return read_members(in, value, read_device_map_key);
}

static maploc_status read_budget(reader *in, const ml_json *value) {
    maploc_device device;
    ML_TRY(parse_device(in, current_key(in), &device));
    int64_t number;
    bool is_count = as_whole_number(value, &number) && number >= 0;
    uint64_t nbytes = (uint64_t)number;
    if (ml_json_is(value, ML_JSON_STRING))
        ML_TRY(maploc_size_parse(ml_json_string(value), &nbytes, in->error));
    else if (!is_count)
        return refuse(in, "expected a size such as \"10GiB\", or a number of bytes");
    return called(in, maploc_policy_max_memory(in->policy, device, nbytes));
}

static maploc_status read_max_memory(reader *in, const ml_json *value) {
    return read_members(in, value, read_budget);
}

/* Each pair is tried alone first, so that a fault has its place. */
static maploc_status read_map_pair(reader *in, const ml_json *value) {
    const char *to;
    ML_TRY(as_text(in, value, &to));
    const char *pair = ml_arena_format(&in->policy->text, "%s=%s", current_key(in), to);
    return pair ? called(in, maploc_policy_map_location(in->policy, pair))
                : ml_fail_memory(in->error);
}

static maploc_status read_map_location(reader *in, const ml_json *value) {
    if (ml_json_is(value, ML_JSON_STRING))
        return called(in, maploc_policy_map_location(in->policy, ml_json_string(value)));
    if (ml_json_member_count(value) == 0)
        return refuse(in, "expected a string, or an object from saved tags to devices");
    ML_TRY(read_members(in, value, read_map_pair));
    const ml_json *pairs = value->items;
    size_t length = 0;
    for (size_t i = 0; i < value->count; i++) length += pairs[i].key_length + pairs[i].length + 2;
    char *text = ML_NEW(&in->policy->text, char, length + 1), *end = text;
    if (!text) return ml_fail_memory(in->error);
    for (size_t i = 0; i < value->count; i++)
        end = stpcpy(stpcpy(stpcpy(stpcpy(end, ","), pairs[i].key), "="), pairs[i].text);
    return called(in, maploc_policy_map_location(in->policy, text + 1));
}

static maploc_status read_fallback(reader *in, const ml_json *value) {
    maploc_device device;
    ML_TRY(as_device(in, value, &device));
    return called(in, maploc_policy_fallback(in->policy, device));
}

static maploc_status read_version(reader *in, const ml_json *value) {
    if (ml_json_number(value) == 1) return MAPLOC_OK;
    return refuse(in, "expected the number 1: this libmaploc reads policies of version 1");
}

static const char policy_keys[] = "version, rename, only, range, slice, rank, world, contiguous, "
                                  "cast, map_location, device_map, place, max_memory, fallback, ";

static maploc_status read_policy(reader *in, const ml_json *root) {
    static const struct {
        const char *key;
        read_fn read;
        bool is_list;
    } parts[] = {{"version", read_version, false},
                 {"rename", read_rename, true},
                 {"only", read_only, true},
                 {"range", read_range, true},
                 {"slice", read_slice, true},
                 {"contiguous", read_contiguous, true},
                 {"cast", read_cast, true},
                 {"map_location", read_map_location, false},
                 {"device_map", read_device_map, false},
                 {"place", read_place, true},
                 {"max_memory", read_max_memory, false},
                 {"fallback", read_fallback, false}};
    ML_TRY(check_keys(in, root, policy_keys));
    for (size_t i = 0; i < ML_COUNT_OF(parts); i++) {
        const ml_json *value = enter(in, root, parts[i].key);
        if (value)
            ML_TRY(parts[i].is_list ? read_list(in, value, parts[i].read)
                                    : parts[i].read(in, value));
        leave(in);
    }
    if (!ml_json_get(root, "rank") && !ml_json_get(root, "world")) return MAPLOC_OK;
    int64_t rank, world;
    ML_TRY(get_integer(in, root, "rank", INT_MAX, &rank));
    ML_TRY(get_integer(in, root, "world", INT_MAX, &world));
    enter(in, root, "rank");
    return called(in, maploc_policy_rank(in->policy, (int)rank, (int)world));
}

static bool is_device_map(const ml_json *root) {
    for (size_t i = 0; i < ml_json_member_count(root); i++) {
        const ml_json *value = &root->items[i];
        if (is_listed(policy_keys, value->key) || value->kind == ML_JSON_LIST ||
            value->kind == ML_JSON_OBJECT)
            return false;
    }
    return ml_json_is(root, ML_JSON_OBJECT);
}

static maploc_status parse(const char *json, size_t length, ml_arena *nodes, const ml_json **root,
                           maploc_error *error) {
    ml_json_input input = {json, length, .most_depth = 2048, .most_values = UINT64_MAX,
                           .refuse_nul = true};
    maploc_status status = ml_json_parse(&input, nodes, root, error);
    if (status == MAPLOC_OK || status == MAPLOC_ERROR_OUT_OF_MEMORY) return status;
    if (length >= 2 && (!memcmp(json, "\xff\xfe", 2) || !memcmp(json, "\xfe\xff", 2))) {
        ml_error_set(error, status, "it is UTF-16; save it as UTF-8");
        error->position = 0;
    }
    ml_json_place place = ml_json_place_of(json, (size_t)error->position);
    ml_error_prepend(error, "line %zu, column %zu: not valid JSON: ", place.line, place.column);
    error->code = MAPLOC_ERROR_ARGUMENT;
    return error->code;
}

maploc_status ml_policy_read(maploc_policy *policy, const char *json, size_t length,
                             const char *name) {
    maploc_error error, earlier = policy->failure;
    reader in = {.policy = policy, .error = &error};
    size_t mark = ml_json_mark_length(json, length);
    ml_arena nodes = {0};
    policy->failure.code = MAPLOC_OK;
    maploc_status status = parse(json + mark, length - mark, &nodes, &in.path.root, &error);
    if (status == MAPLOC_OK) {
        const ml_json *root = in.path.root;
        status = is_device_map(root) ? read_device_map(&in, root) : read_policy(&in, root);
        if (status != MAPLOC_OK) ml_json_path_blame(&in.path, json + mark, &error);
    }
    ml_arena_free(&nodes);
    policy->failure = earlier;
    if (status == MAPLOC_OK) return MAPLOC_OK;
    if (error.position >= 0) error.position += (int64_t)mark;
    ml_error_in_file(&error, name);
    return ml_policy_fail(policy, &error);
}

maploc_status maploc_policy_read_json(maploc_policy *policy, const char *json, size_t length) {
    if (policy && json) return ml_policy_read(policy, json, length, "policy");
    maploc_error error;
    ml_error_set(&error, MAPLOC_ERROR_ARGUMENT, "a policy was given NULL in place of JSON");
    return ml_policy_fail(policy, &error);
}
