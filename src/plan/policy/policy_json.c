/* Policy files, which docs/placement.md describes, and Accelerate's device_map: an object from
 * module names to devices. An object with any key of a policy is a policy. */
#include "plan/policy/policy.h"

#include "base/checked.h"
#include "base/json_load.h"
#include "plan/policy/json_path.h"

#include <limits.h>
#include <string.h>

typedef struct reader {
    maploc_policy *policy;
    ml_json_path path; /* to the value being read, and so to the one at fault */
    maploc_error *error;
} reader;

typedef maploc_status (*read_fn)(reader *in, json_t *value);

#define refuse(in, ...) ml_fail((in)->error, MAPLOC_ERROR_ARGUMENT, __VA_ARGS__)

static json_t *enter(reader *in, json_t *object, const char *key) {
    in->path.steps[in->path.depth++] = (ml_json_step){key, 0};
    return json_object_get(object, key);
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

static maploc_status check_keys(reader *in, json_t *object, const char *known) {
    int shown = (int)strlen(known) - 2;
    if (!json_is_object(object)) return refuse(in, "expected an object with %.*s", shown, known);
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        const char *key = json_object_iter_key(at);
        if (is_listed(known, key)) continue;
        enter(in, object, key);
        return refuse(in, "unknown key \"%.100s\"; the keys here are %.*s", key, shown, known);
    }
    return MAPLOC_OK;
}

static maploc_status as_text(reader *in, json_t *value, const char **text) {
    *text = json_string_value(value);
    return *text ? MAPLOC_OK : refuse(in, value ? "expected a string" : "a string is missing");
}

/* Python writes 10e9 as 10000000000.0. */
static bool as_whole_number(json_t *value, int64_t *number) {
    double real = json_real_value(value);
    bool whole =
        json_is_real(value) && real > -0x1p63 && real < 0x1p63 && real == (double)(int64_t)real;
    *number = whole ? (int64_t)real : json_integer_value(value);
    return whole || json_is_integer(value);
}

static maploc_status parse_device(reader *in, const char *text, maploc_device *device) {
    if (strcmp(text, "disk") == 0)
        return refuse(in, "libmaploc does not offload to \"disk\"; write \"cpu\" and load with "
                          "mmap, which leaves the weights in the file until they are used");
    if (*text && strlen(text) < 10 && !text[strspn(text, "0123456789")]) {
        int index = 0;
        for (; *text; text++) index = index * 10 + (*text - '0');
        *device = maploc_cuda(index);
        return MAPLOC_OK;
    }
    return maploc_device_parse(text, device, in->error);
}

static maploc_status as_device(reader *in, json_t *value, maploc_device *device) {
    int64_t index;
    if (as_whole_number(value, &index) && index >= 0 && index <= INT32_MAX) {
        *device = maploc_cuda((int)index);
        return MAPLOC_OK;
    }
    const char *text = json_string_value(value);
    if (!text)
        return refuse(in, "expected a device such as \"cpu\" or \"cuda:0\", or a GPU's index");
    return parse_device(in, text, device);
}

static maploc_status get_text(reader *in, json_t *object, const char *key, const char **text) {
    ML_TRY(as_text(in, enter(in, object, key), text));
    return leave(in);
}

static maploc_status get_integer(reader *in, json_t *object, const char *key, int64_t most,
                                 int64_t *number) {
    json_t *value = enter(in, object, key);
    if (!as_whole_number(value, number))
        return refuse(in, value ? "expected an integer" : "an integer is missing");
    return *number > most || *number < -most ? refuse(in, "the integer is too large") : leave(in);
}

static maploc_status begin_rule(reader *in, json_t *rule, const char *keys, const char *main_key,
                                const char **text, unsigned *flags) {
    ML_TRY(check_keys(in, rule, keys));
    json_t *optional = enter(in, rule, "optional");
    if (optional && !json_is_boolean(optional)) return refuse(in, "expected true or false");
    *flags = json_is_true(optional) ? MAPLOC_OPTIONAL : 0;
    leave(in);
    return get_text(in, rule, main_key, text);
}

/* A rule that needs only one text may be written as that text. */
static maploc_status short_rule(reader *in, json_t *rule, const char *keys, const char *main_key,
                                const char **text, unsigned *flags) {
    *text = json_string_value(rule);
    *flags = 0;
    return *text ? MAPLOC_OK : begin_rule(in, rule, keys, main_key, text, flags);
}

static maploc_status read_rename(reader *in, json_t *rule) {
    const char *from, *to = "";
    unsigned flags;
    ML_TRY(short_rule(in, rule, "from, to, optional, ", "from", &from, &flags));
    if (json_object_get(rule, "to")) ML_TRY(get_text(in, rule, "to", &to));
    return called(in, maploc_policy_rename(in->policy, from, to, flags));
}

static maploc_status read_only(reader *in, json_t *rule) {
    const char *pattern;
    unsigned flags;
    ML_TRY(short_rule(in, rule, "pattern, optional, ", "pattern", &pattern, &flags));
    return called(in, maploc_policy_only(in->policy, pattern, flags));
}

static maploc_status read_contiguous(reader *in, json_t *rule) {
    const char *pattern;
    unsigned flags;
    ML_TRY(short_rule(in, rule, "pattern, optional, ", "pattern", &pattern, &flags));
    return called(in, maploc_policy_contiguous(in->policy, pattern, flags));
}

static maploc_status read_range(reader *in, json_t *rule) {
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

static maploc_status read_slice(reader *in, json_t *rule) {
    const char *pattern;
    unsigned flags;
    int64_t dim;
    ML_TRY(begin_rule(in, rule, "pattern, dim, optional, ", "pattern", &pattern, &flags));
    ML_TRY(get_integer(in, rule, "dim", INT_MAX, &dim));
    return called(in, maploc_policy_slice(in->policy, pattern, (int)dim, flags));
}

static maploc_status read_cast(reader *in, json_t *rule) {
    const char *pattern, *dtype;
    unsigned flags;
    ML_TRY(begin_rule(in, rule, "pattern, dtype, optional, ", "pattern", &pattern, &flags));
    ML_TRY(as_text(in, enter(in, rule, "dtype"), &dtype));
    ML_TRY(called(in, maploc_policy_cast(in->policy, pattern, maploc_dtype_parse(dtype), flags)));
    return leave(in);
}

static maploc_status read_place(reader *in, json_t *rule) {
    const char *pattern;
    unsigned flags;
    maploc_device device;
    ML_TRY(begin_rule(in, rule, "pattern, device, optional, ", "pattern", &pattern, &flags));
    ML_TRY(as_device(in, enter(in, rule, "device"), &device));
    leave(in);
    return called(in, maploc_policy_place(in->policy, pattern, device, flags));
}

static maploc_status read_list(reader *in, json_t *list, read_fn read_rule) {
    if (!json_is_array(list)) return refuse(in, "expected a list of rules");
    for (size_t i = 0; i < json_array_size(list); i++) {
        in->path.steps[in->path.depth++] = (ml_json_step){NULL, i};
        ML_TRY(read_rule(in, json_array_get(list, i)));
        leave(in);
    }
    return MAPLOC_OK;
}

static const char *current_key(const reader *in) {
    return in->path.steps[in->path.depth - 1].key;
}

static maploc_status read_members(reader *in, json_t *object, read_fn read_member) {
    if (!json_is_object(object)) return refuse(in, "expected an object");
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        ML_TRY(read_member(in, enter(in, object, json_object_iter_key(at))));
        leave(in);
    }
    return MAPLOC_OK;
}

static maploc_status read_device_map_key(reader *in, json_t *value) {
    maploc_device device;
    ML_TRY(as_device(in, value, &device));
    return called(in, ml_policy_device_map_key(in->policy, current_key(in), device));
}

static maploc_status read_device_map(reader *in, json_t *value) {
    return read_members(in, value, read_device_map_key);
}

static maploc_status read_budget(reader *in, json_t *value) {
    maploc_device device;
    ML_TRY(parse_device(in, current_key(in), &device));
    int64_t number;
    bool is_count = as_whole_number(value, &number) && number >= 0;
    uint64_t nbytes = (uint64_t)number;
    if (json_is_string(value))
        ML_TRY(maploc_size_parse(json_string_value(value), &nbytes, in->error));
    else if (!is_count)
        return refuse(in, "expected a size such as \"10GiB\", or a number of bytes");
    return called(in, maploc_policy_max_memory(in->policy, device, nbytes));
}

static maploc_status read_max_memory(reader *in, json_t *value) {
    return read_members(in, value, read_budget);
}

/* Each pair is tried alone first, so that a fault has its place. */
static maploc_status read_map_pair(reader *in, json_t *value) {
    const char *to;
    ML_TRY(as_text(in, value, &to));
    const char *pair = ml_arena_format(&in->policy->text, "%s=%s", current_key(in), to);
    return pair ? called(in, maploc_policy_map_location(in->policy, pair))
                : ml_fail_memory(in->error);
}

static maploc_status read_map_location(reader *in, json_t *value) {
    if (json_is_string(value))
        return called(in, maploc_policy_map_location(in->policy, json_string_value(value)));
    if (json_object_size(value) == 0)
        return refuse(in, "expected a string, or an object from saved tags to devices");
    ML_TRY(read_members(in, value, read_map_pair));
    const char *key;
    json_t *to;
    size_t length = 0;
    json_object_foreach(value, key, to) length += strlen(key) + json_string_length(to) + 2;
    char *text = ML_NEW(&in->policy->text, char, length + 1), *end = text;
    if (!text) return ml_fail_memory(in->error);
    json_object_foreach(value, key, to) {
        end = stpcpy(stpcpy(stpcpy(stpcpy(end, ","), key), "="), json_string_value(to));
    }
    return called(in, maploc_policy_map_location(in->policy, text + 1));
}

static maploc_status read_fallback(reader *in, json_t *value) {
    maploc_device device;
    ML_TRY(as_device(in, value, &device));
    return called(in, maploc_policy_fallback(in->policy, device));
}

static maploc_status read_version(reader *in, json_t *value) {
    if (json_number_value(value) == 1) return MAPLOC_OK;
    return refuse(in, "expected the number 1: this libmaploc reads policies of version 1");
}

static const char policy_keys[] = "version, rename, only, range, slice, rank, world, contiguous, "
                                  "cast, map_location, device_map, place, max_memory, fallback, ";

static maploc_status read_policy(reader *in, json_t *root) {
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
        json_t *value = enter(in, root, parts[i].key);
        if (value)
            ML_TRY(parts[i].is_list ? read_list(in, value, parts[i].read)
                                    : parts[i].read(in, value));
        leave(in);
    }
    if (!json_object_get(root, "rank") && !json_object_get(root, "world")) return MAPLOC_OK;
    int64_t rank, world;
    ML_TRY(get_integer(in, root, "rank", INT_MAX, &rank));
    ML_TRY(get_integer(in, root, "world", INT_MAX, &world));
    enter(in, root, "rank");
    return called(in, maploc_policy_rank(in->policy, (int)rank, (int)world));
}

static bool is_device_map(json_t *root) {
    const char *key;
    json_t *value;
    json_object_foreach(root, key, value) {
        if (is_listed(policy_keys, key) || json_is_array(value) || json_is_object(value))
            return false;
    }
    return json_is_object(root);
}

static maploc_status parse(const char *json, size_t length, json_t **root, maploc_error *error) {
    json_error_t fault;
    bool out_of_memory;
    *root = ml_json_load(json, length, JSON_REJECT_DUPLICATES | JSON_DECODE_ANY, &fault,
                         &out_of_memory);
    if (out_of_memory) return ml_fail_memory(error);
    if (*root) return MAPLOC_OK;
    bool utf16 = length >= 2 && (!memcmp(json, "\xff\xfe", 2) || !memcmp(json, "\xfe\xff", 2));
    ml_error_set(error, MAPLOC_ERROR_ARGUMENT, "line %d, column %d: not valid JSON: %s", fault.line,
                 fault.column, utf16 ? "it is UTF-16; save it as UTF-8" : fault.text);
    error->position = fault.position;
    return MAPLOC_ERROR_ARGUMENT;
}

maploc_status ml_policy_read(maploc_policy *policy, const char *json, size_t length,
                             const char *name) {
    maploc_error error, earlier = policy->failure;
    reader in = {.policy = policy, .error = &error};
    size_t mark = length >= 3 && memcmp(json, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    json_t *root;
    policy->failure.code = MAPLOC_OK;
    maploc_status status = parse(json + mark, length - mark, &root, &error);
    if (status == MAPLOC_OK) {
        status = is_device_map(root) ? read_device_map(&in, root) : read_policy(&in, root);
        if (status != MAPLOC_OK) ml_json_path_blame(&in.path, json + mark, length - mark, &error);
        json_decref(root);
    }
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
