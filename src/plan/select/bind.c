/* Bindings: tensors that go into the caller's memory. All are checked before a plan exists. */
#include "plan/draft.h"

#include "base/checked.h"
#include "base/dtype.h"
#include "base/geometry.h"

#include <inttypes.h>
#include <stdlib.h>

#define fail_binding(draft, tensor, ...)                                                           \
    (ml_error_set((draft)->error, MAPLOC_ERROR_MISMATCH, __VA_ARGS__),                             \
     ml_error_prepend((draft)->error, "the binding of \"%.200s\" ", (tensor)->name),               \
     MAPLOC_ERROR_MISMATCH)

/* The bytes that a binding writes: `rows` runs of `row_bytes`, each `pitch` after the last. */
typedef struct target {
    const maploc_tensor *tensor;
    uint64_t start, end, rows, row_bytes, pitch;
} target;

static maploc_status attach(ml_draft *draft, size_t position, const maploc_binding *binding) {
    maploc_tensor *tensor = &draft->tensors[position];
    const maploc_tensor *saved = &draft->items[position].entry->tensor;
    if (ml_saved_on_meta(ml_storage_of(draft, &draft->items[position])))
        return fail_binding(draft, tensor,
                            "cannot be filled: the tensor was saved on meta, without data");
    if (binding->dtype != MAPLOC_DTYPE_UNSET) tensor->dtype = binding->dtype;
    if (tensor->dtype != saved->dtype &&
        !(ml_can_cast(saved->dtype) && ml_dtype_kind_of(tensor->dtype) == ML_KIND_FLOAT))
        return fail_binding(draft, tensor,
                            "has the dtype %s, but the tensor is %s; only floating tensors are "
                            "cast, to float64, float32, float16 or bfloat16",
                            maploc_dtype_name(tensor->dtype), maploc_dtype_name(saved->dtype));
    size_t element_size = maploc_dtype_size(tensor->dtype);
    if ((uintptr_t)binding->data % element_size != 0 || binding->row_pitch % element_size != 0)
        return fail_binding(draft, tensor,
                            "is misaligned: its address and row_pitch must be multiples of %zu, "
                            "the size of a %s",
                            element_size, maploc_dtype_name(tensor->dtype));
    draft->bindings[position] = binding;
    draft->items[position].bound = true;
    return ml_remeasure(draft, tensor);
}

maploc_status ml_bind(ml_draft *draft) {
    const ml_rules *rules = &draft->policy->rules[ML_RULE_BIND];
    if (rules->list.count == 0) return MAPLOC_OK;
    draft->bindings = ML_NEW(&draft->scratch, const maploc_binding *, draft->named_count);
    if (!draft->bindings) return ml_fail_memory(draft->error);
    for (size_t i = 0; i < rules->list.count; i++) {
        const ml_rule *rule = &rules->list.items[i];
        if (rule->next != ML_NOT_FOUND) continue; /* a later one replaces it */
        size_t found = ml_table_find(draft->taken_names, rule->pattern.text, rule->pattern.length);
        if (found != ML_NOT_FOUND)
            ML_TRY(attach(draft, found, &rule->binding));
        else if (rule->optional)
            continue;
        else if (ml_table_find(ml_listing_table(&draft->listing), rule->pattern.text,
                               rule->pattern.length) == ML_NOT_FOUND)
            return ml_fail_unmatched(draft, ML_RULE_BIND, rule);
        else
            return ml_fail(draft->error, MAPLOC_ERROR_NOT_FOUND,
                           "\"%.200s\" is bound, but no only rule takes it, or it is excluded; "
                           "change those, or mark the "
                           "binding optional",
                           rule->pattern.text);
    }
    return MAPLOC_OK;
}

static maploc_status require_shape(ml_draft *draft, const maploc_tensor *tensor,
                                   const maploc_binding *binding) {
    if (!binding->shape || ml_shape_fits(binding->ndim, binding->shape, tensor)) return MAPLOC_OK;
    return fail_binding(draft, tensor,
                        "expects the shape %s, but the tensor is %s; load the checkpoint that the "
                        "model was made for, or correct the rules",
                        ml_lengths_name(binding->ndim, binding->shape).text,
                        ml_shape_name(tensor).text);
}

static maploc_status find_target(ml_draft *draft, size_t position, target *found) {
    const maploc_tensor *tensor = &draft->tensors[position];
    const maploc_binding *binding = draft->bindings[position];
    uint64_t span = ml_tensor_span_bytes(tensor), start = (uintptr_t)binding->data;
    if (!binding->data) return fail_binding(draft, tensor, "has NULL as its data");
    if (span > binding->capacity)
        return fail_binding(draft, tensor,
                            "has a capacity of %zu bytes, but the tensor needs %" PRIu64 " as %s",
                            binding->capacity, span, maploc_dtype_name(tensor->dtype));
    *found = (target){tensor, start, ml_add_saturating(start, span), 1, span, span};
    if (tensor->contiguous) return MAPLOC_OK;
    found->rows = tensor->numel / (uint64_t)tensor->shape[tensor->ndim - 1];
    found->row_bytes = tensor->nbytes / found->rows;
    found->pitch = binding->row_pitch;
    return MAPLOC_OK;
}

static int by_address(const void *left, const void *right) {
    const target *a = left, *b = right;
    return a->start != b->start ? ml_order(a->start, b->start)
                                : ml_order((uintptr_t)a->tensor, (uintptr_t)b->tensor);
}

/* `later` starts within the extent of `earlier`. With one pitch, its first row tells for all. */
static bool collide(const target *earlier, const target *later) {
    uint64_t rows = earlier->pitch == later->pitch ? 1 : later->rows;
    for (uint64_t at = later->start; rows-- > 0 && at < earlier->end; at += later->pitch) {
        uint64_t column = (at - earlier->start) % earlier->pitch;
        if (column < earlier->row_bytes || column + later->row_bytes > earlier->pitch) return true;
    }
    return false;
}

static maploc_status refuse_overlaps(ml_draft *draft, target *targets, size_t count) {
    qsort(targets, count, sizeof *targets, by_address);
    for (size_t i = 0; i < count; i++) {
        for (size_t j = i + 1; j < count && targets[j].start < targets[i].end; j++) {
            const maploc_tensor *a = targets[i].tensor, *b = targets[j].tensor;
            bool tied = a->storage == b->storage;
            if (!tied && maploc_device_equal(a->device, b->device) &&
                collide(&targets[i], &targets[j]))
                return fail_binding(
                    draft, a, "overlaps that of \"%.200s\"; give each its own bytes", b->name);
        }
    }
    return MAPLOC_OK;
}

maploc_status ml_validate_bindings(ml_draft *draft) {
    if (!draft->bindings) return MAPLOC_OK;
    target *targets =
        ML_NEW(&draft->scratch, target, draft->policy->rules[ML_RULE_BIND].list.count);
    if (!targets) return ml_fail_memory(draft->error);
    size_t count = 0;
    for (size_t i = 0; i < draft->named_count; i++) {
        if (!draft->bindings[i]) continue;
        ML_TRY(require_shape(draft, &draft->tensors[i], draft->bindings[i]));
        if (draft->tensors[i].numel > 0) ML_TRY(find_target(draft, i, &targets[count++]));
    }
    return refuse_overlaps(draft, targets, count);
}
