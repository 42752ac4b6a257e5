/* Policy files, which docs/placement.md describes, and Accelerate's device_map: an object from
 * module names to devices. */
#include "plan/policy/policy.h"

#include "base/checked.h"
#include "base/device_name.h"
#include "plan/policy/json_reader.h"

#include <limits.h>
#include <string.h>

static maploc_status parse_device(ml_policy_reader *in, const char *text, maploc_device *device) {
    if (strcmp(text, "disk") == 0)
        return ml_read_refuse(in,
                              "libmaploc does not offload to \"disk\"; write \"cpu\" and load with "
                              "mmap, which leaves the weights in the file until they are used");
    if (*text && strlen(text) < 10 && !text[strspn(text, "0123456789")]) {
        int index = 0;
        for (; *text; text++) index = index * 10 + (*text - '0');
        *device = ml_gpu(index);
        return MAPLOC_OK;
    }
    return maploc_device_parse(text, device, in->error);
}

static maploc_status as_device(ml_policy_reader *in, const ml_json *value, maploc_device *device) {
    int64_t index;
    if (ml_as_whole_number(value, &index) && index >= 0 && index <= INT32_MAX) {
        *device = ml_gpu((int)index);
        return MAPLOC_OK;
    }
    const char *text = ml_json_string(value);
    if (!text)
        return ml_read_refuse(in,
                              "expected a device such as \"cpu\" or \"cuda:0\", or a GPU's index");
    return parse_device(in, text, device);
}

static maploc_status begin_rule(ml_policy_reader *in, const ml_json *rule, const char *keys,
                                const char *main_key, const char **text, unsigned *flags) {
    ML_TRY(ml_read_flags(in, rule, keys, flags));
    return ml_read_text(in, rule, main_key, text);
}

/* A rule that needs only one text may be written as that text. */
static maploc_status short_rule(ml_policy_reader *in, const ml_json *rule, const char *keys,
                                const char *main_key, const char **text, unsigned *flags) {
    *text = ml_json_string(rule);
    *flags = 0;
    return *text ? MAPLOC_OK : begin_rule(in, rule, keys, main_key, text, flags);
}

static maploc_status read_rename(ml_policy_reader *in, const ml_json *rule) {
    const char *from, *to = "";
    unsigned flags;
    ML_TRY(short_rule(in, rule, "from, to, optional, ", "from", &from, &flags));
    if (ml_json_get(rule, "to")) ML_TRY(ml_read_text(in, rule, "to", &to));
    return ml_read_called(in, maploc_policy_rename(in->policy, from, to, flags));
}

static maploc_status read_pattern(ml_policy_reader *in, const ml_json *rule,
                                  maploc_status (*add)(maploc_policy *, const char *, unsigned)) {
    const char *pattern;
    unsigned flags;
    ML_TRY(short_rule(in, rule, "pattern, optional, ", "pattern", &pattern, &flags));
    return ml_read_called(in, add(in->policy, pattern, flags));
}

static maploc_status read_only(ml_policy_reader *in, const ml_json *rule) {
    return read_pattern(in, rule, maploc_policy_only);
}

static maploc_status read_exclude(ml_policy_reader *in, const ml_json *rule) {
    return read_pattern(in, rule, maploc_policy_exclude);
}

static maploc_status read_contiguous(ml_policy_reader *in, const ml_json *rule) {
    return read_pattern(in, rule, maploc_policy_contiguous);
}

static maploc_status read_root(ml_policy_reader *in, const ml_json *value) {
    const char *path;
    ML_TRY(ml_read_as_text(in, value, &path));
    return ml_read_called(in, maploc_policy_root(in->policy, path));
}

static maploc_status read_range(ml_policy_reader *in, const ml_json *rule) {
    const char *pattern;
    unsigned flags;
    int64_t dim, start, length;
    ML_TRY(begin_rule(in, rule, "pattern, dim, start, length, optional, ", "pattern", &pattern,
                      &flags));
    ML_TRY(ml_read_integer(in, rule, "dim", INT_MAX, &dim));
    ML_TRY(ml_read_integer(in, rule, "start", INT64_MAX, &start));
    ML_TRY(ml_read_integer(in, rule, "length", INT64_MAX, &length));
    return ml_read_called(in,
                          maploc_policy_range(in->policy, pattern, (int)dim, start, length, flags));
}

static maploc_status read_slice(ml_policy_reader *in, const ml_json *rule) {
    const char *pattern;
    unsigned flags;
    int64_t dim;
    ML_TRY(begin_rule(in, rule, "pattern, dim, optional, ", "pattern", &pattern, &flags));
    ML_TRY(ml_read_integer(in, rule, "dim", INT_MAX, &dim));
    return ml_read_called(in, maploc_policy_slice(in->policy, pattern, (int)dim, flags));
}

static maploc_status read_cast(ml_policy_reader *in, const ml_json *rule) {
    const char *pattern, *dtype;
    unsigned flags;
    ML_TRY(begin_rule(in, rule, "pattern, dtype, optional, ", "pattern", &pattern, &flags));
    ML_TRY(ml_read_as_text(in, ml_read_enter(in, rule, "dtype"), &dtype));
    ML_TRY(ml_read_called(
        in, maploc_policy_cast(in->policy, pattern, maploc_dtype_parse(dtype), flags)));
    return ml_read_leave(in);
}

static maploc_status read_place(ml_policy_reader *in, const ml_json *rule) {
    const char *pattern;
    unsigned flags;
    maploc_device device;
    ML_TRY(begin_rule(in, rule, "pattern, device, optional, ", "pattern", &pattern, &flags));
    ML_TRY(as_device(in, ml_read_enter(in, rule, "device"), &device));
    ml_read_leave(in);
    return ml_read_called(in, maploc_policy_place(in->policy, pattern, device, flags));
}

static const char *current_key(const ml_policy_reader *in) {
    return in->path.steps[in->path.depth - 1].key;
}

static maploc_status read_members(ml_policy_reader *in, const ml_json *object,
                                  ml_read_fn read_member) {
    if (!ml_json_is(object, ML_JSON_OBJECT)) return ml_read_refuse(in, "expected an object");
    for (size_t i = 0; i < object->count; i++) {
        ML_TRY(read_member(in, ml_read_enter_at(in, object, i)));
        ml_read_leave(in);
    }
    return MAPLOC_OK;
}

static maploc_status read_device_map_key(ml_policy_reader *in, const ml_json *value) {
    maploc_device device;
    ML_TRY(as_device(in, value, &device));
    return ml_read_called(in, ml_policy_device_map_key(in->policy, current_key(in), device));
}

static maploc_status read_device_map(ml_policy_reader *in, const ml_json *value) {
    return read_members(in, value, read_device_map_key);
}

static maploc_status read_budget(ml_policy_reader *in, const ml_json *value) {
    maploc_device device;
    ML_TRY(parse_device(in, current_key(in), &device));
    int64_t number;
    bool is_count = ml_as_whole_number(value, &number) && number >= 0;
    uint64_t nbytes = (uint64_t)number;
    if (ml_json_is(value, ML_JSON_STRING))
        ML_TRY(maploc_size_parse(ml_json_string(value), &nbytes, in->error));
    else if (!is_count)
        return ml_read_refuse(in, "expected a size such as \"10GiB\", or a number of bytes");
    return ml_read_called(in, maploc_policy_max_memory(in->policy, device, nbytes));
}

static maploc_status read_max_memory(ml_policy_reader *in, const ml_json *value) {
    return read_members(in, value, read_budget);
}

/* Each pair is tried alone first, so that a fault has its place. */
static maploc_status read_map_pair(ml_policy_reader *in, const ml_json *value) {
    const char *to;
    ML_TRY(ml_read_as_text(in, value, &to));
    const char *pair = ml_arena_format(&in->policy->arena, "%s=%s", current_key(in), to);
    return pair ? ml_read_called(in, maploc_policy_map_location(in->policy, pair))
                : ml_fail_memory(in->error);
}

static maploc_status read_map_location(ml_policy_reader *in, const ml_json *value) {
    if (ml_json_is(value, ML_JSON_STRING))
        return ml_read_called(in, maploc_policy_map_location(in->policy, ml_json_string(value)));
    if (ml_json_member_count(value) == 0)
        return ml_read_refuse(in, "expected a string, or an object from saved tags to devices");
    ML_TRY(read_members(in, value, read_map_pair));
    const ml_json *pairs = value->items;
    size_t length = 0;
    for (size_t i = 0; i < value->count; i++) length += pairs[i].key_length + pairs[i].length + 2;
    char *text = ML_NEW(&in->policy->arena, char, length + 1), *end = text;
    if (!text) return ml_fail_memory(in->error);
    for (size_t i = 0; i < value->count; i++)
        end = stpcpy(stpcpy(stpcpy(stpcpy(end, ","), pairs[i].key), "="), pairs[i].text);
    return ml_read_called(in, maploc_policy_map_location(in->policy, text + 1));
}

static maploc_status read_fallback(ml_policy_reader *in, const ml_json *value) {
    maploc_device device;
    ML_TRY(as_device(in, value, &device));
    return ml_read_called(in, maploc_policy_fallback(in->policy, device));
}

static maploc_status read_version(ml_policy_reader *in, const ml_json *value) {
    if (ml_json_number(value) == 1) return MAPLOC_OK;
    return ml_read_refuse(in, "expected the number 1: this libmaploc reads policies of version 1");
}

/* A file is a bare device_map unless it has a policy's key. The keys of release 1.0 always mean a
 * policy. Those added since may be modules' names in a device_map that 1.0 read, so they mean a
 * policy only where their value is no device. */
#define FIRST_KEYS                                                                                 \
    "version, rename, only, range, slice, rank, world, contiguous, cast, map_location, "           \
    "device_map, place, max_memory, fallback, "
#define LATER_KEYS "root, layout, exclude, "

static maploc_status read_policy(ml_policy_reader *in, const ml_json *root) {
    static const struct {
        const char *key;
        ml_read_fn read;
        bool is_list;
    } parts[] = {{"version", read_version, false},
                 {"root", read_root, false},
                 {"rename", read_rename, true},
                 {"layout", ml_read_layout_step, true},
                 {"only", read_only, true},
                 {"exclude", read_exclude, true},
                 {"range", read_range, true},
                 {"slice", read_slice, true},
                 {"contiguous", read_contiguous, true},
                 {"cast", read_cast, true},
                 {"map_location", read_map_location, false},
                 {"device_map", read_device_map, false},
                 {"place", read_place, true},
                 {"max_memory", read_max_memory, false},
                 {"fallback", read_fallback, false}};
    ML_TRY(ml_read_require_keys(in, root, FIRST_KEYS LATER_KEYS));
    for (size_t i = 0; i < ML_COUNT_OF(parts); i++) {
        const ml_json *value = ml_read_enter(in, root, parts[i].key);
        if (value)
            ML_TRY(parts[i].is_list ? ml_read_list(in, value, parts[i].read)
                                    : parts[i].read(in, value));
        ml_read_leave(in);
    }
    if (!ml_json_get(root, "rank") && !ml_json_get(root, "world")) return MAPLOC_OK;
    int64_t rank, world;
    ML_TRY(ml_read_integer(in, root, "rank", INT_MAX, &rank));
    ML_TRY(ml_read_integer(in, root, "world", INT_MAX, &world));
    ml_read_enter(in, root, "rank");
    return ml_read_called(in, maploc_policy_rank(in->policy, (int)rank, (int)world));
}

static bool spells_device(const ml_json *value) {
    maploc_error ignored;
    maploc_device device;
    const char *text = ml_json_string(value);
    return (text && strcmp(text, "disk") == 0) ||
           as_device(&(ml_policy_reader){.error = &ignored}, value, &device) == MAPLOC_OK;
}

static bool is_device_map(const ml_json *root) {
    for (size_t i = 0; i < ml_json_member_count(root); i++) {
        const ml_json *value = &root->items[i];
        if (ml_key_is_listed(FIRST_KEYS, value->key) ||
            (ml_key_is_listed(LATER_KEYS, value->key) && !spells_device(value)) ||
            value->kind == ML_JSON_LIST || value->kind == ML_JSON_OBJECT)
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
    ml_policy_reader in = {.policy = policy, .error = &error};
    size_t mark = ml_json_mark_length(json, length);
    ml_arena nodes = {0};
    in.scratch = &nodes;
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
