/* The layout steps that make one tensor of several. The result stands where its first source stood:
 * that of a join's first template, or number 0 of a stack. */
#include "plan/layout/pass.h"

#include "base/checked.h"
#include "base/dtype.h"
#include "base/geometry.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* As torch.cat promotes; MAPLOC_DTYPE_UNSET for a mix that no cast of ours gives. */
static maploc_dtype promote(maploc_dtype a, maploc_dtype b) {
    if (a == b) return a;
    if (ml_dtype_kind_of(a) != ML_KIND_FLOAT || ml_dtype_kind_of(b) != ML_KIND_FLOAT)
        return MAPLOC_DTYPE_UNSET;
    return a == MAPLOC_FLOAT64 || b == MAPLOC_FLOAT64 ? MAPLOC_FLOAT64 : MAPLOC_FLOAT32;
}

/* `dim` may differ; for a stack it is past the last. */
static bool shapes_fit(const maploc_tensor *a, const maploc_tensor *b, size_t dim) {
    for (size_t i = 0; a->ndim == b->ndim && i < a->ndim; i++)
        if (i != dim && a->shape[i] != b->shape[i]) return false;
    return a->ndim == b->ndim;
}

static bool is_on_meta(const ml_pass *pass, const ml_listed *tensor) {
    return ml_saved_on_meta(ml_storage_in(pass->derive.catalog, tensor->entry));
}

static maploc_status require_fit(ml_pass *pass, const ml_listed *first, const ml_listed *other,
                                 size_t dim, maploc_dtype *dtype) {
    const maploc_tensor *a = &first->entry->tensor, *b = &other->entry->tensor;
    *dtype = promote(*dtype, b->dtype);
    const char *why =
        !shapes_fit(a, b, dim)
            ? dim < a->ndim ? "their shapes differ in another dimension too" : "their shapes differ"
        : *dtype == MAPLOC_DTYPE_UNSET ? "only float64, float32, float16 and bfloat16 can be mixed"
        : is_on_meta(pass, first) != is_on_meta(pass, other) ? "one was saved on meta, without data"
        : a->quantization                                    ? "each has a quantization of its own"
                                                             : NULL;
    if (!why) return MAPLOC_OK;
    return ml_fail(pass->draft->error, MAPLOC_ERROR_MISMATCH,
                   "tensor \"%.200s\" %s of %s does not go with \"%.200s\" %s of %s: %s",
                   first->name, ml_shape_name(a).text, maploc_dtype_name(a->dtype), other->name,
                   ml_shape_name(b).text, maploc_dtype_name(b->dtype), why);
}

static maploc_status join(ml_pass *pass, const size_t *positions, size_t count, bool stacks) {
    ml_draft *draft = pass->draft;
    ml_listed first = ml_listing_at(&draft->listing, positions[0]);
    maploc_dtype dtype = first.entry->tensor.dtype;
    size_t dim = 0;
    if (!stacks && !ml_tensor_dim(&first.entry->tensor, pass->step->dim, &dim))
        return ml_pass_blame(pass, &first,
                             ml_fail(draft->error, MAPLOC_ERROR_MISMATCH,
                                     "it has no dimension %d to join along", pass->step->dim));
    const ml_entry **parts = ML_NEW(&draft->scratch, const ml_entry *, count);
    if (!parts) return ml_fail_memory(draft->error);
    for (size_t i = 0; i < count; i++) {
        ml_listed part = ml_listing_at(&draft->listing, positions[i]);
        ML_TRY(ml_pass_use(pass, positions[i]));
        if (i > 0) ML_TRY(require_fit(pass, &first, &part, stacks ? SIZE_MAX : dim, &dtype));
        parts[i] = part.entry;
    }
    ml_entry *made;
    maploc_status status = ml_derive_join(&pass->derive, parts, count, dim, stacks, dtype, &made);
    if (status == MAPLOC_OK)
        status = ml_block_scale_join(draft, &pass->derive, parts, count, dim, stacks, made);
    ML_TRY(ml_pass_blame(pass, &first, status));
    return ml_pass_put_as(pass, pass->step->to, made);
}

static maploc_status fail_missing(ml_pass *pass, const char *missing, const ml_listed *present) {
    return ml_fail(
        pass->draft->error, MAPLOC_ERROR_NOT_FOUND,
        "tensor \"%.200s\" is missing, and \"%.200s\" %s needs it; correct the template, "
        "or get the whole checkpoint",
        missing, present->name, ml_shape_name(&present->entry->tensor).text);
}

maploc_status ml_step_join(ml_pass *pass, const ml_listed *tensor) {
    const ml_layout_step *step = pass->step;
    size_t *positions = ML_NEW(&pass->draft->scratch, size_t, step->from_count);
    if (!positions) return ml_fail_memory(pass->draft->error);
    positions[0] = pass->position;
    for (size_t i = 1; i < step->from_count; i++) {
        ml_span name;
        ML_TRY(ml_pass_find(pass, &step->from[i], &name, &positions[i]));
        if (positions[i] == ML_NOT_FOUND) return fail_missing(pass, name.start, tensor);
    }
    return join(pass, positions, step->from_count, false);
}

/* The capture that a stack counts by: the last number that the result's name lacks. */
static ml_span *counter_of(ml_pass *pass) {
    unsigned left_out = pass->step->from->numbers & ~pass->step->to->numbers;
    return &pass->captures.of[31 - __builtin_clz(left_out)];
}

static int64_t value_of(ml_span digits) {
    int64_t value = 0;
    for (size_t i = 0; i < digits.length; i++) value = value * 10 + (digits.start[i] - '0');
    return value;
}

/* Finds a sibling by its number, spelt with at least `width` digits. */
static maploc_status find_numbered(ml_pass *pass, int64_t number, size_t width, ml_span *name,
                                   size_t *position) {
    char digits[ML_MOST_DIGITS + 3];
    ml_span *counter = counter_of(pass), before = *counter;
    int length =
        snprintf(digits, sizeof digits, "%0*" PRId64, (int)ml_min(width, ML_MOST_DIGITS), number);
    *counter = (ml_span){digits, (size_t)length};
    maploc_status status = ml_pass_find(pass, pass->step->from, name, position);
    *counter = before;
    return status;
}

static maploc_status stack(ml_pass *pass, ml_positions *found) {
    size_t width = counter_of(pass)->length;
    size_t position = pass->position;
    do {
        if (!ML_PUSH(found, position)) return ml_fail_memory(pass->draft->error);
        ml_span name;
        ML_TRY(find_numbered(pass, (int64_t)found->count, width, &name, &position));
    } while (position != ML_NOT_FOUND);
    return join(pass, found->items, found->count, true);
}

maploc_status ml_step_stack(ml_pass *pass, const ml_listed *tensor) {
    (void)tensor;
    if (value_of(*counter_of(pass)) != 0) return MAPLOC_OK;
    ml_positions found = {0};
    maploc_status status = stack(pass, &found);
    free(found.items);
    return status;
}

/* A stack stops at a gap, so the first number that is missing lies below this tensor's. */
static maploc_status fail_gap(ml_pass *pass, const ml_listed *tensor) {
    ml_span counter = *counter_of(pass), name;
    size_t width = *counter.start == '0' ? counter.length : 1, position = 0;
    for (int64_t number = 0; position != ML_NOT_FOUND && number < value_of(counter); number++)
        ML_TRY(find_numbered(pass, number, width, &name, &position));
    if (position == ML_NOT_FOUND) return fail_missing(pass, name.start, tensor);
    return ml_pass_blame(pass, tensor,
                         ml_fail(pass->draft->error, MAPLOC_ERROR_MISMATCH,
                                 "its number is given twice, or padded otherwise than the first"));
}

maploc_status ml_step_require_joined(ml_pass *pass, const ml_listed *tensor) {
    const ml_layout_step *step = pass->step;
    for (size_t i = 0; i < step->from_count; i++) {
        if (!ml_template_match(&step->from[i], tensor->name, tensor->length, &pass->captures))
            continue;
        if (step->kind == ML_STEP_STACK) return fail_gap(pass, tensor);
        ml_span first = ml_template_fill(step->from, &pass->captures, &pass->draft->scratch);
        return first.start ? fail_missing(pass, first.start, tensor)
                           : ml_fail_memory(pass->draft->error);
    }
    return MAPLOC_OK;
}
