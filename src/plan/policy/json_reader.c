#include "plan/policy/json_reader.h"

#include "base/checked.h"

#include <assert.h>
#include <string.h>

static const ml_json *enter_step(ml_policy_reader *in, ml_json_step step) {
    assert(in->path.depth < ML_COUNT_OF(in->path.steps));
    in->path.steps[in->path.depth++] = step;
    return step.value;
}

const ml_json *ml_read_enter(ml_policy_reader *in, const ml_json *object, const char *key) {
    return enter_step(in, (ml_json_step){key, 0, ml_json_get(object, key)});
}

const ml_json *ml_read_enter_at(ml_policy_reader *in, const ml_json *parent, size_t position) {
    const ml_json *item = &parent->items[position];
    return enter_step(in, (ml_json_step){item->key, position, item});
}

maploc_status ml_read_leave(ml_policy_reader *in) {
    in->path.depth--;
    return MAPLOC_OK;
}

maploc_status ml_read_called(ml_policy_reader *in, maploc_status status) {
    if (status != MAPLOC_OK) *in->error = in->policy->failure;
    return status;
}

bool ml_key_is_listed(const char *known, const char *key) {
    size_t length = strlen(key);
    for (const char *at = known; *at; at += strcspn(at, ",") + 2)
        if (strcspn(at, ",") == length && memcmp(at, key, length) == 0) return true;
    return false;
}

maploc_status ml_read_require_keys(ml_policy_reader *in, const ml_json *object, const char *known) {
    int shown = (int)strlen(known) - 2;
    if (!ml_json_is(object, ML_JSON_OBJECT))
        return ml_read_refuse(in, "expected an object with %.*s", shown, known);
    for (size_t i = 0; i < object->count; i++) {
        const char *key = object->items[i].key;
        if (ml_key_is_listed(known, key)) continue;
        ml_read_enter_at(in, object, i);
        return ml_read_refuse(in, "unknown key \"%.100s\"; the keys here are %.*s", key, shown,
                              known);
    }
    return MAPLOC_OK;
}

maploc_status ml_read_as_text(ml_policy_reader *in, const ml_json *value, const char **text) {
    *text = ml_json_string(value);
    return *text ? MAPLOC_OK
                 : ml_read_refuse(in, value ? "expected a string" : "a string is missing");
}

bool ml_as_whole_number(const ml_json *value, int64_t *number) {
    double real = ml_json_number(value);
    bool whole = ml_json_is(value, ML_JSON_FLOAT) && real > -0x1p63 && real < 0x1p63 &&
                 real == (double)(int64_t)real;
    *number = ml_json_is(value, ML_JSON_INT) ? value->integer : whole ? (int64_t)real : 0;
    return whole || ml_json_is(value, ML_JSON_INT);
}

maploc_status ml_read_text(ml_policy_reader *in, const ml_json *object, const char *key,
                           const char **text) {
    ML_TRY(ml_read_as_text(in, ml_read_enter(in, object, key), text));
    return ml_read_leave(in);
}

maploc_status ml_read_as_integer(ml_policy_reader *in, const ml_json *value, int64_t most,
                                 int64_t *number) {
    if (ml_json_is(value, ML_JSON_BIG_INT)) return ml_read_refuse(in, "the integer is too large");
    if (!ml_as_whole_number(value, number))
        return ml_read_refuse(in, value ? "expected an integer" : "an integer is missing");
    return *number > most || *number < -most ? ml_read_refuse(in, "the integer is too large")
                                             : MAPLOC_OK;
}

maploc_status ml_read_integer(ml_policy_reader *in, const ml_json *object, const char *key,
                              int64_t most, int64_t *number) {
    ML_TRY(ml_read_as_integer(in, ml_read_enter(in, object, key), most, number));
    return ml_read_leave(in);
}

maploc_status ml_read_flags(ml_policy_reader *in, const ml_json *rule, const char *keys,
                            unsigned *flags) {
    ML_TRY(ml_read_require_keys(in, rule, keys));
    const ml_json *optional = ml_read_enter(in, rule, "optional");
    if (optional && !ml_json_is(optional, ML_JSON_BOOL))
        return ml_read_refuse(in, "expected true or false");
    *flags = ml_json_is_true(optional) ? MAPLOC_OPTIONAL : 0;
    return ml_read_leave(in);
}

maploc_status ml_read_list(ml_policy_reader *in, const ml_json *list, ml_read_fn read_rule) {
    if (!ml_json_is(list, ML_JSON_LIST)) return ml_read_refuse(in, "expected a list of rules");
    for (size_t i = 0; i < ml_json_item_count(list); i++) {
        ML_TRY(read_rule(in, ml_read_enter_at(in, list, i)));
        ml_read_leave(in);
    }
    return MAPLOC_OK;
}
