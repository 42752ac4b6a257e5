/* The calls that add a layout step to a policy. Each checks what it can without a checkpoint. */
#include "plan/policy/policy.h"

#include "base/dtype.h"

#include <string.h>

#define refuse(error, ...) ml_fail(error, MAPLOC_ERROR_ARGUMENT, __VA_ARGS__)

/* A step as the caller gave it. */
typedef struct given_step {
    ml_layout_step step; /* whose lengths are still the caller's */
    const char *const *from, *const *to;
    const char *notation;
    const maploc_axis_size *sizes;
    size_t size_count;
    unsigned flags;
} given_step;

static maploc_status read_templates(const char *const *texts, size_t count, bool declares,
                                    ml_captures *known, ml_arena *arena, const ml_template **made,
                                    maploc_error *error) {
    ml_template *templates = ML_NEW(arena, ml_template, count);
    if (!templates) return ml_fail_memory(error);
    for (size_t i = 0; i < count; i++) {
        if (!texts || !texts[i]) return refuse(error, "a layout step was given NULL as a name");
        const char *text = ml_arena_text(arena, texts[i], strlen(texts[i]));
        if (!text) return ml_fail_memory(error);
        ML_TRY(ml_template_read(text, declares && i == 0, known, arena, &templates[i], error));
    }
    *made = templates;
    return MAPLOC_OK;
}

static maploc_status require_patterns(const ml_layout_step *step, maploc_error *error) {
    for (size_t i = 0; i < (step->kind == ML_STEP_JOIN ? step->from_count : 1); i++) {
        if (!ml_template_is_pattern(&step->from[i]))
            return refuse(error, "the template \"%.200s\" has a capture twice; name one otherwise",
                          step->from[i].text);
        if (step->from[i].captures != step->from->captures)
            return refuse(error, "the template \"%.200s\" lacks a capture of \"%.200s\"",
                          step->from[i].text, step->from->text);
    }
    if (step->kind != ML_STEP_STACK || step->from->numbers & ~step->to->numbers) return MAPLOC_OK;
    return refuse(error, "a stack counts by a {#} that \"%.200s\" has and \"%.200s\" lacks",
                  step->from->text, step->to->text);
}

static maploc_status require_numbers(const ml_layout_step *step, maploc_error *error) {
    bool is_block = step->kind == ML_STEP_DEQUANTIZE;
    if (step->from_count == 0 || (step->kind == ML_STEP_SPLIT && step->to_count == 0))
        return refuse(error, "a %s step needs at least one part", ml_step_name(step->kind));
    if (step->length_count > 0 && !step->lengths) return refuse(error, "the block is NULL");
    for (size_t i = 0; i < step->length_count; i++)
        if (step->lengths[i] < is_block)
            return refuse(error, is_block ? "a block is at least 1 long in each dimension"
                                          : "the size of a part cannot be negative");
    if (step->unit < 0) return refuse(error, "a shard's unit cannot be negative");
    if (is_block && ml_dtype_kind_of(step->dtype) != ML_KIND_FLOAT)
        return refuse(error, "dequantize gives float64, float32, float16 or bfloat16");
    return MAPLOC_OK;
}

static maploc_status read_step(given_step *given, ml_arena *arena, maploc_error *error) {
    ml_layout_step *step = &given->step;
    ml_captures known = {.count = 0};
    if (given->flags & ~MAPLOC_OPTIONAL)
        return refuse(error, "a step's flags are 0 or MAPLOC_OPTIONAL");
    step->optional = given->flags & MAPLOC_OPTIONAL;
    ML_TRY(require_numbers(step, error));
    ML_TRY(read_templates(given->from, step->from_count, true, &known, arena, &step->from, error));
    ML_TRY(read_templates(given->to, step->to_count, false, &known, arena, &step->to, error));
    ML_TRY(require_patterns(step, error));
    const int64_t *lengths = step->lengths;
    step->lengths = NULL;
    if (step->length_count > 0 &&
        !(step->lengths = ml_arena_copy(arena, lengths, step->length_count * sizeof *lengths)))
        return ml_fail_memory(error);
    if (step->kind != ML_STEP_REARRANGE) return MAPLOC_OK;
    if (!given->notation) return refuse(error, "a rearrange step was given NULL as its notation");
    return ml_notation_read(given->notation, given->sizes, given->size_count, arena,
                            &step->notation, error);
}

static maploc_status add(maploc_policy *policy, given_step given) {
    if (!policy) return MAPLOC_ERROR_ARGUMENT;
    maploc_error error;
    maploc_status status = read_step(&given, &policy->arena, &error);
    if (status == MAPLOC_OK && !ML_PUSH(&policy->steps, given.step))
        status = ml_fail_memory(&error);
    return status == MAPLOC_OK ? status : ml_policy_fail(policy, &error);
}

static maploc_status add_named(maploc_policy *policy, ml_step_kind kind, const char *from,
                               const char *to, unsigned flags) {
    return add(policy, (given_step){{.kind = kind, .from_count = 1, .to_count = 1},
                                    .from = &from,
                                    .to = &to,
                                    .flags = flags});
}

maploc_status maploc_layout_rename(maploc_policy *policy, const char *from, const char *to,
                                   unsigned flags) {
    return add_named(policy, ML_STEP_RENAME, from, to, flags);
}

maploc_status maploc_layout_alias(maploc_policy *policy, const char *from, const char *to,
                                  unsigned flags) {
    return add_named(policy, ML_STEP_ALIAS, from, to, flags);
}

maploc_status maploc_layout_stack(maploc_policy *policy, const char *from, const char *to,
                                  unsigned flags) {
    return add_named(policy, ML_STEP_STACK, from, to, flags);
}

maploc_status maploc_layout_split(maploc_policy *policy, const char *from, const char *const *to,
                                  const int64_t *sizes, size_t count, int dim, unsigned flags) {
    ml_layout_step step = {.kind = ML_STEP_SPLIT,
                           .from_count = 1,
                           .to_count = count,
                           .dim = dim,
                           .lengths = sizes,
                           .length_count = sizes ? count : 0};
    return add(policy, (given_step){step, .from = &from, .to = to, .flags = flags});
}

maploc_status maploc_layout_join(maploc_policy *policy, const char *const *from, size_t count,
                                 const char *to, int dim, unsigned flags) {
    ml_layout_step step = {.kind = ML_STEP_JOIN, .from_count = count, .to_count = 1, .dim = dim};
    return add(policy, (given_step){step, .from = from, .to = &to, .flags = flags});
}

maploc_status maploc_layout_rearrange(maploc_policy *policy, const char *name, const char *notation,
                                      const maploc_axis_size *sizes, size_t size_count,
                                      unsigned flags) {
    return add(policy, (given_step){{.kind = ML_STEP_REARRANGE, .from_count = 1},
                                    .from = &name,
                                    .notation = notation,
                                    .sizes = sizes,
                                    .size_count = size_count,
                                    .flags = flags});
}

maploc_status maploc_layout_shard(maploc_policy *policy, const char *name, int dim, int64_t unit,
                                  unsigned flags) {
    ml_layout_step step = {.kind = ML_STEP_SHARD, .from_count = 1, .dim = dim, .unit = unit};
    return add(policy, (given_step){step, .from = &name, .flags = flags});
}

maploc_status maploc_layout_dequantize(maploc_policy *policy, const char *weight, const char *scale,
                                       const int64_t *block, size_t block_ndim, maploc_dtype dtype,
                                       unsigned flags) {
    const char *from[] = {weight, scale};
    ml_layout_step step = {.kind = ML_STEP_DEQUANTIZE,
                           .from_count = 2,
                           .lengths = block,
                           .length_count = block_ndim,
                           .dtype = dtype};
    return add(policy, (given_step){step, .from = from, .flags = flags});
}
