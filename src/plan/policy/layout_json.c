/* The steps of "layout" in a policy file. The key that names a step's kind holds its source. */
#include "plan/policy/json_reader.h"

#include <limits.h>

/* What any step may have. */
typedef struct fields {
    const char **from, **to;
    size_t from_count, to_count;
    int dim;
    unsigned flags;
} fields;

static maploc_status read_names(ml_policy_reader *in, const ml_json *step, const char *key,
                                bool several, const char ***names, size_t *count) {
    const ml_json *value = ml_read_enter(in, step, key);
    if (several && !ml_json_is(value, ML_JSON_LIST))
        return ml_read_refuse(in, "expected a list of names");
    *count = several ? ml_json_item_count(value) : 1;
    *names = ML_NEW(in->scratch, const char *, *count);
    if (!*names) return ml_fail_memory(in->error);
    if (!several) ML_TRY(ml_read_as_text(in, value, *names));
    for (size_t i = 0; several && i < *count; i++) {
        ML_TRY(ml_read_as_text(in, ml_read_enter_at(in, value, i), &(*names)[i]));
        ml_read_leave(in);
    }
    return ml_read_leave(in);
}

/* Leaves NULL for a list that is absent. */
static maploc_status read_lengths(ml_policy_reader *in, const ml_json *step, const char *key,
                                  int64_t **lengths, size_t *count) {
    const ml_json *list = ml_read_enter(in, step, key);
    if (list && !ml_json_is(list, ML_JSON_LIST))
        return ml_read_refuse(in, "expected a list of integers");
    *count = list ? list->count : 0;
    *lengths = list ? ML_NEW(in->scratch, int64_t, *count) : NULL;
    if (list && !*lengths) return ml_fail_memory(in->error);
    for (size_t i = 0; list && i < *count; i++) {
        ML_TRY(ml_read_as_integer(in, ml_read_enter_at(in, list, i), INT64_MAX, &(*lengths)[i]));
        ml_read_leave(in);
    }
    return ml_read_leave(in);
}

static maploc_status add_split(ml_policy_reader *in, const ml_json *step, const fields *given) {
    int64_t *sizes;
    size_t count;
    ML_TRY(read_lengths(in, step, "sizes", &sizes, &count));
    if (sizes && count != given->to_count) {
        ml_read_enter(in, step, "sizes");
        return ml_read_refuse(in, "expected a size for each of the %zu names", given->to_count);
    }
    return ml_read_called(in, maploc_layout_split(in->policy, *given->from, given->to, sizes,
                                                  given->to_count, given->dim, given->flags));
}

static maploc_status add_rearrange(ml_policy_reader *in, const ml_json *step, const fields *given) {
    const char *notation;
    ML_TRY(ml_read_text(in, step, "as", &notation));
    const ml_json *object = ml_read_enter(in, step, "sizes");
    if (object && !ml_json_is(object, ML_JSON_OBJECT))
        return ml_read_refuse(in, "expected an object from axes to their lengths");
    size_t count = ml_json_member_count(object);
    maploc_axis_size *sizes = ML_NEW(in->scratch, maploc_axis_size, count);
    if (!sizes) return ml_fail_memory(in->error);
    for (size_t i = 0; i < count; i++) {
        const ml_json *member = ml_read_enter_at(in, object, i);
        sizes[i].name = member->key;
        ML_TRY(ml_read_as_integer(in, member, INT64_MAX, &sizes[i].length));
        ml_read_leave(in);
    }
    ml_read_leave(in);
    return ml_read_called(in, maploc_layout_rearrange(in->policy, *given->from, notation, sizes,
                                                      count, given->flags));
}

static maploc_status add_shard(ml_policy_reader *in, const ml_json *step, const fields *given) {
    int64_t unit = 0;
    const ml_json *value = ml_read_enter(in, step, "unit");
    if (value) ML_TRY(ml_read_as_integer(in, value, INT64_MAX, &unit));
    if (value && unit < 1) return ml_read_refuse(in, "a unit is at least 1");
    ml_read_leave(in);
    return ml_read_called(
        in, maploc_layout_shard(in->policy, *given->from, given->dim, unit, given->flags));
}

static maploc_status add_dequantize(ml_policy_reader *in, const ml_json *step,
                                    const fields *given) {
    const char *scale, *dtype = "float32";
    int64_t *block;
    size_t count;
    ML_TRY(ml_read_text(in, step, "scale", &scale));
    ML_TRY(read_lengths(in, step, "block", &block, &count));
    if (ml_json_get(step, "dtype")) ML_TRY(ml_read_text(in, step, "dtype", &dtype));
    return ml_read_called(in,
                          maploc_layout_dequantize(in->policy, *given->from, scale, block, count,
                                                   maploc_dtype_parse(dtype), given->flags));
}

static maploc_status add(ml_policy_reader *in, ml_step_kind kind, const ml_json *step,
                         const fields *given) {
    maploc_policy *policy = in->policy;
    switch (kind) {
    case ML_STEP_RENAME:
        return ml_read_called(in,
                              maploc_layout_rename(policy, *given->from, *given->to, given->flags));
    case ML_STEP_ALIAS:
        return ml_read_called(in,
                              maploc_layout_alias(policy, *given->from, *given->to, given->flags));
    case ML_STEP_STACK:
        return ml_read_called(in,
                              maploc_layout_stack(policy, *given->from, *given->to, given->flags));
    case ML_STEP_JOIN:
        return ml_read_called(in, maploc_layout_join(policy, given->from, given->from_count,
                                                     *given->to, given->dim, given->flags));
    case ML_STEP_SPLIT: return add_split(in, step, given);
    case ML_STEP_REARRANGE: return add_rearrange(in, step, given);
    case ML_STEP_SHARD: return add_shard(in, step, given);
    default: return add_dequantize(in, step, given);
    }
}

maploc_status ml_read_layout_step(ml_policy_reader *in, const ml_json *step) {
    static const char *const keys[ML_STEP_KINDS] = {
        [ML_STEP_RENAME] = "rename, to, optional, ",
        [ML_STEP_ALIAS] = "alias, to, optional, ",
        [ML_STEP_SPLIT] = "split, to, dim, sizes, optional, ",
        [ML_STEP_JOIN] = "join, to, dim, optional, ",
        [ML_STEP_STACK] = "stack, to, optional, ",
        [ML_STEP_REARRANGE] = "rearrange, as, sizes, optional, ",
        [ML_STEP_SHARD] = "shard, dim, unit, optional, ",
        [ML_STEP_DEQUANTIZE] = "dequantize, scale, block, dtype, optional, "};
    ml_step_kind kind = 0;
    while (kind < ML_STEP_KINDS && !ml_json_get(step, ml_step_name(kind))) kind++;
    if (kind == ML_STEP_KINDS)
        return ml_read_refuse(in,
                              "expected an object with one of rename, alias, split, join, stack, "
                              "rearrange, shard and dequantize");
    fields given = {0};
    int64_t dim = 0;
    ML_TRY(ml_read_flags(in, step, keys[kind], &given.flags));
    ML_TRY(read_names(in, step, ml_step_name(kind), kind == ML_STEP_JOIN, &given.from,
                      &given.from_count));
    if (ml_key_is_listed(keys[kind], "to"))
        ML_TRY(read_names(in, step, "to", kind == ML_STEP_SPLIT, &given.to, &given.to_count));
    if (ml_json_get(step, "dim")) ML_TRY(ml_read_integer(in, step, "dim", INT_MAX, &dim));
    given.dim = (int)dim;
    return add(in, kind, step, &given);
}
