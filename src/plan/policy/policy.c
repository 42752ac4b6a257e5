/* The calls that build a policy. Each checks what it can without a checkpoint. */
#include "plan/policy/policy.h"

#include "base/device_name.h"
#include "base/dtype.h"
#include "base/sized.h"
#include "plan/policy/map.h"

#include <stdlib.h>
#include <string.h>

const char *ml_rule_role(ml_rule_kind kind) {
    static const char *const roles[ML_RULE_KINDS] = {[ML_RULE_RENAME] = "the prefix to rename",
                                                     [ML_RULE_ONLY] = "the only rule",
                                                     [ML_RULE_EXCLUDE] = "the exclude rule",
                                                     [ML_RULE_RANGE] = "the range rule",
                                                     [ML_RULE_SLICE] = "the slice rule",
                                                     [ML_RULE_CONTIGUOUS] = "the contiguous rule",
                                                     [ML_RULE_CAST] = "the cast rule",
                                                     [ML_RULE_PLACE] = "the place rule",
                                                     [ML_RULE_BIND] = "the binding"};
    return roles[kind];
}

maploc_policy *maploc_policy_new(void) {
    return calloc(1, sizeof(maploc_policy));
}

void maploc_policy_free(maploc_policy *policy) {
    if (!policy) return;
    for (size_t kind = 0; kind < ML_RULE_KINDS; kind++) {
        free(policy->rules[kind].list.items);
        ml_table_free(&policy->rules[kind].chains);
        ml_heads_free(&policy->rules[kind].heads);
    }
    free(policy->steps.items);
    free(policy->budgets.items);
    ml_arena_free(&policy->arena);
    free(policy);
}

maploc_status maploc_policy_status(const maploc_policy *policy, maploc_error *error) {
    maploc_error spare;
    error = ml_error_begin(error, &spare);
    if (!policy) return ml_fail(error, MAPLOC_ERROR_ARGUMENT, "the policy is NULL");
    if (policy->failure.code != MAPLOC_OK) *error = policy->failure;
    return error->code;
}

bool ml_policy_has_rules(const maploc_policy *policy) {
    bool any = policy->root || policy->steps.count > 0 || policy->budgets.count > 0 ||
               policy->fallback.type != MAPLOC_DEVICE_UNSET;
    for (size_t kind = 0; kind < ML_RULE_KINDS; kind++) any |= policy->rules[kind].list.count > 0;
    return any;
}

maploc_status ml_policy_fail(maploc_policy *policy, const maploc_error *error) {
    if (policy && policy->failure.code == MAPLOC_OK) policy->failure = *error;
    return error->code;
}

static maploc_status refuse(maploc_policy *policy, const char *why) {
    maploc_error error;
    ml_error_set(&error, MAPLOC_ERROR_ARGUMENT, "%s", why);
    return ml_policy_fail(policy, &error);
}

static maploc_status out_of_memory(maploc_policy *policy) {
    maploc_error error;
    (void)ml_fail_memory(&error);
    return ml_policy_fail(policy, &error);
}

static maploc_status check_device(maploc_policy *policy, maploc_device *device) {
    maploc_error error;
    if (!policy) return MAPLOC_ERROR_ARGUMENT;
    if (ml_device_normalize(device, &error) == MAPLOC_OK) return MAPLOC_OK;
    return ml_policy_fail(policy, &error);
}

static maploc_status keep_text(maploc_policy *policy, const char *text, const char **kept) {
    if (!policy || !text) return refuse(policy, "a policy was given NULL in place of a text");
    *kept = ml_arena_text(&policy->arena, text, strlen(text));
    return *kept ? MAPLOC_OK : out_of_memory(policy);
}

static maploc_status add(maploc_policy *policy, ml_rule_kind kind, const char *text, ml_rule rule,
                         unsigned flags) {
    ML_TRY(keep_text(policy, text, &text));
    if (flags & ~MAPLOC_OPTIONAL) return refuse(policy, "a rule's flags are 0 or MAPLOC_OPTIONAL");
    ml_rules *rules = &policy->rules[kind];
    size_t position = rules->list.count, length = strlen(text);
    bool plain = kind == ML_RULE_RENAME || kind == ML_RULE_BIND;
    rule.pattern =
        plain ? (ml_pattern){text, length, length, length, false} : ml_pattern_read(text);
    rule.optional = flags & MAPLOC_OPTIONAL;
    /* Space first, so that no table is left with a rule that the list lacks. */
    if (!ML_RESERVE(&rules->list, 1) || !ml_table_reserve(&rules->chains, rules->chains.count + 1))
        return out_of_memory(policy);
    size_t same = ml_heads_add(&rules->heads, rule.pattern.text, rule.pattern.head, position);
    if (same == ML_NOT_FOUND) return out_of_memory(policy);
    rule.first = ml_table_add(&rules->chains, text, length, position);

    ml_rule *items = rules->list.items;
    rule.last = position;
    rule.same_head = ML_NOT_FOUND;
    if (rule.first == position && same != position) {
        rule.same_head = items[same].same_head;
        items[same].same_head = position;
    }
    items[rules->list.count++] = rule;
    items[items[rule.first].last].next = position;
    items[position].next = ML_NOT_FOUND;
    items[rule.first].last = position;
    return MAPLOC_OK;
}

maploc_status maploc_policy_map_location(maploc_policy *policy, const char *text) {
    ML_TRY(keep_text(policy, text, &text));
    ml_map map;
    maploc_error error;
    maploc_status status = ml_map_read(maploc_map_string(text), &map, &error);
    ml_map_free(&map);
    if (status != MAPLOC_OK) return ml_policy_fail(policy, &error);
    policy->map_location = text;
    return MAPLOC_OK;
}

maploc_status maploc_policy_place(maploc_policy *policy, const char *pattern, maploc_device device,
                                  unsigned flags) {
    ML_TRY(check_device(policy, &device));
    return add(policy, ML_RULE_PLACE, pattern, (ml_rule){.device = device}, flags);
}

maploc_status ml_policy_device_map_key(maploc_policy *policy, const char *key,
                                       maploc_device device) {
    policy->has_device_map = true;
    return add(policy, ML_RULE_PLACE, key, (ml_rule){.device = device, .of_device_map = true}, 0);
}

maploc_status maploc_policy_cast(maploc_policy *policy, const char *pattern, maploc_dtype dtype,
                                 unsigned flags) {
    if (ml_dtype_kind_of(dtype) != ML_KIND_FLOAT)
        return refuse(policy, "a cast goes to float64, float32, float16 or bfloat16");
    return add(policy, ML_RULE_CAST, pattern, (ml_rule){.dtype = dtype}, flags);
}

maploc_status maploc_policy_only(maploc_policy *policy, const char *pattern, unsigned flags) {
    return add(policy, ML_RULE_ONLY, pattern, (ml_rule){0}, flags);
}

maploc_status maploc_policy_exclude(maploc_policy *policy, const char *pattern, unsigned flags) {
    return add(policy, ML_RULE_EXCLUDE, pattern, (ml_rule){0}, flags);
}

maploc_status maploc_policy_root(maploc_policy *policy, const char *path) {
    ML_TRY(keep_text(policy, path, &path));
    size_t length = strlen(path);
    if (length > 0 && path[length - 1] != '.') path = ml_arena_format(&policy->arena, "%s.", path);
    if (!path) return out_of_memory(policy);
    policy->root = length > 0 ? path : NULL;
    return MAPLOC_OK;
}

maploc_status maploc_policy_rename(maploc_policy *policy, const char *from, const char *to,
                                   unsigned flags) {
    ML_TRY(keep_text(policy, to, &to));
    return add(policy, ML_RULE_RENAME, from, (ml_rule){.to = to}, flags);
}

maploc_status maploc_policy_contiguous(maploc_policy *policy, const char *pattern, unsigned flags) {
    return add(policy, ML_RULE_CONTIGUOUS, pattern, (ml_rule){0}, flags);
}

maploc_status maploc_policy_range(maploc_policy *policy, const char *pattern, int dim,
                                  int64_t start, int64_t length, unsigned flags) {
    if (length < 0) return refuse(policy, "the length of a range cannot be negative");
    ml_rule rule = {.dim = dim, .start = start, .length = length};
    return add(policy, ML_RULE_RANGE, pattern, rule, flags);
}

maploc_status maploc_policy_slice(maploc_policy *policy, const char *pattern, int dim,
                                  unsigned flags) {
    return add(policy, ML_RULE_SLICE, pattern, (ml_rule){.dim = dim}, flags);
}

maploc_status maploc_policy_rank(maploc_policy *policy, int rank, int world) {
    if (!policy || rank < 0 || rank >= world)
        return refuse(policy, "the world is at least 1, and a rank is from 0 to world - 1");
    policy->rank = rank;
    policy->world = world;
    return MAPLOC_OK;
}

maploc_status maploc_policy_max_memory(maploc_policy *policy, maploc_device device,
                                       uint64_t nbytes) {
    ML_TRY(check_device(policy, &device));
    if (device.type == MAPLOC_DEVICE_META)
        return refuse(policy, "meta holds no bytes, so it takes no max-memory");
    return ML_PUSH(&policy->budgets, (ml_max_memory){device, nbytes}) ? MAPLOC_OK
                                                                      : out_of_memory(policy);
}

maploc_status maploc_policy_fallback(maploc_policy *policy, maploc_device device) {
    ML_TRY(check_device(policy, &device));
    policy->fallback = device;
    return MAPLOC_OK;
}

maploc_status maploc_policy_bind(maploc_policy *policy, const char *name,
                                 const maploc_binding *binding, unsigned flags) {
    if (!binding) return refuse(policy, "a binding is NULL");
    ml_rule rule = {0};
    maploc_error error;
    if (ml_sized_read(binding, &rule.binding, sizeof rule.binding,
                      ML_SIZE_THROUGH(maploc_binding, row_pitch), "maploc_binding",
                      &error) != MAPLOC_OK)
        return ml_policy_fail(policy, &error);
    if (rule.binding.device.type == MAPLOC_DEVICE_UNSET) rule.binding.device = maploc_cpu();
    ML_TRY(check_device(policy, &rule.binding.device));
    if (rule.binding.device.type == MAPLOC_DEVICE_META)
        return refuse(policy, "a binding's memory is on the CPU or a GPU, not on meta");
    if (rule.binding.dtype != MAPLOC_DTYPE_UNSET && maploc_dtype_size(rule.binding.dtype) == 0)
        return refuse(policy, "a binding's dtype is no maploc_dtype");
    const int64_t *shape = rule.binding.shape;
    if (!shape && rule.binding.ndim > 0)
        return refuse(policy, "a binding has an ndim, and no shape");
    if (shape && (rule.binding.ndim > SIZE_MAX / sizeof *shape ||
                  !(rule.binding.shape =
                        ml_arena_copy(&policy->arena, shape, rule.binding.ndim * sizeof *shape))))
        return out_of_memory(policy);
    return add(policy, ML_RULE_BIND, name, rule, flags);
}
