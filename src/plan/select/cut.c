/* The stage that gives a tensor a row-major buffer of its own: for a range, a slice, a contiguous
 * rule or a binding, and for any tensor that is made of pieces already.
 *
 * Each dimension keeps a list of the stretches that are wanted of it; at first one, which is all of
 * it. Each choice of one stretch per dimension is a part of the tensor, whose pieces go to their
 * place in the buffer. Rows 0 to 1 and 6 to 7 of an 8x4 matrix, of which rank 1 of 2 takes half the
 * columns, are two stretches and one: two parts of 2x2, at rows 0 and 2 of a 4x2 result. */
#include "plan/select/cut.h"

#include "base/checked.h"
#include "base/dtype.h"
#include "base/geometry.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>

enum {
    MOST_PARTS = 1 << 16
};

typedef struct cutter {
    ml_draft *draft;
    const ml_rule **ranges, **slices, **contiguous;
    ML_VECTOR(ml_choice) choices;
    ML_VECTOR(ml_stretch) stretches;
    ML_VECTOR(ml_dim) dims;
    ml_assembler assembler;
    ml_cut_signatures *signatures; /* for each named tensor; NULL without ranges and slices */
} cutter;

static const ml_rule *next_range(const ml_draft *draft, const ml_rule *rule) {
    const ml_rule *rules = draft->policy->rules[ML_RULE_RANGE].list.items;
    return rule->next == ML_NOT_FOUND ? NULL : &rules[rule->next];
}

static maploc_status find_dim(ml_draft *draft, const maploc_tensor *tensor, const ml_rule *rule,
                              size_t *dim) {
    if (ml_tensor_dim(tensor, rule->dim, dim)) return MAPLOC_OK;
    return ml_fail(draft->error, MAPLOC_ERROR_MISMATCH,
                   "the rule \"%.200s\" cuts along dimension %d, but tensor \"%.200s\" has %zu; "
                   "narrow the pattern or choose another dimension",
                   rule->pattern.text, rule->dim, tensor->name, tensor->ndim);
}

/* Every dimension starts whole, with space for all the ranges of the chain. */
static maploc_status begin_choices(cutter *cut, const maploc_tensor *tensor, const ml_rule *range) {
    size_t most = 1, ndim = tensor->ndim;
    for (; range; range = next_range(cut->draft, range)) most++;
    if (!ML_RESERVE(&cut->choices, ndim + 1) || !ML_RESERVE(&cut->dims, ndim + 1) ||
        !ML_RESERVE(&cut->stretches, ndim * most))
        return ml_fail_memory(cut->draft->error);
    for (size_t dim = 0; dim < ndim; dim++) {
        ml_stretch *all = &cut->stretches.items[dim * most];
        *all = (ml_stretch){0, tensor->shape[dim], 0};
        cut->choices.items[dim] = (ml_choice){all, all->length > 0, all->length, false};
    }
    return MAPLOC_OK;
}

static maploc_status add_range(cutter *cut, const maploc_tensor *tensor, const ml_rule *rule) {
    size_t dim;
    ML_TRY(find_dim(cut->draft, tensor, rule, &dim));
    ml_choice *along = &cut->choices.items[dim];
    if (!along->ranged) *along = (ml_choice){along->stretches, 0, 0, true};
    int64_t size = tensor->shape[dim], start = rule->start < 0 ? rule->start + size : rule->start;
    ml_stretch added = {start, rule->length, along->length};
    if (!ml_within((uint64_t)start, (uint64_t)rule->length, (uint64_t)size) ||
        __builtin_add_overflow(along->length, rule->length, &along->length))
        return ml_fail(cut->draft->error, MAPLOC_ERROR_MISMATCH,
                       "the range with start %" PRId64 " and length %" PRId64 " does not fit "
                       "tensor \"%.200s\", whose dimension %d has length %" PRId64,
                       rule->start, rule->length, tensor->name, rule->dim, size);
    if (rule->length > 0) along->stretches[along->count++] = added;
    return MAPLOC_OK;
}

/* Keeps a rank's share of the stretches, as if they had been joined first. */
static void keep_share(ml_choice *along, int rank, int world) {
    uint64_t skip, left;
    ml_rank_share((uint64_t)along->length, rank, world, &skip, &left);
    along->length = (int64_t)left;
    size_t kept = 0;
    for (size_t i = 0; i < along->count; i++) {
        ml_stretch whole = along->stretches[i];
        uint64_t skipped = ml_min(skip, (uint64_t)whole.length);
        uint64_t taken = ml_min(left, (uint64_t)whole.length - skipped);
        if (taken)
            along->stretches[kept++] = (ml_stretch){whole.start + (int64_t)skipped, (int64_t)taken,
                                                    along->length - (int64_t)left};
        skip -= skipped;
        left -= taken;
    }
    along->count = kept;
}

static maploc_status choose(cutter *cut, const maploc_tensor *tensor, const ml_rule *range,
                            const ml_rule *slice) {
    ml_draft *draft = cut->draft;
    ML_TRY(begin_choices(cut, tensor, range));
    for (; range; range = next_range(draft, range)) ML_TRY(add_range(cut, tensor, range));
    if (!slice) return MAPLOC_OK;
    size_t dim;
    ML_TRY(find_dim(draft, tensor, ml_last_of_chain(draft, ML_RULE_SLICE, slice), &dim));
    keep_share(&cut->choices.items[dim], draft->policy->rank, draft->policy->world);
    return MAPLOC_OK;
}

static bool is_whole(const maploc_tensor *tensor, const ml_choice *choices) {
    for (size_t dim = 0; dim < tensor->ndim; dim++)
        if (choices[dim].length != tensor->shape[dim] || choices[dim].count > 1) return false;
    return true;
}

static maploc_status apply_pitch(ml_draft *draft, const maploc_tensor *tensor, size_t pitch,
                                 int64_t *shape) {
    uint64_t row_bytes, elements = pitch / maploc_dtype_size(tensor->dtype);
    int64_t *last = &shape[tensor->ndim - 1];
    if (elements >= (uint64_t)*last) {
        *last = (int64_t)elements;
        return MAPLOC_OK;
    }
    ml_dtype_bytes(tensor->dtype, (uint64_t)*last, &row_bytes);
    return ml_fail(draft->error, MAPLOC_ERROR_MISMATCH,
                   "the binding of \"%.200s\" has a row_pitch of %zu bytes, but a row takes "
                   "%" PRIu64,
                   tensor->name, pitch, row_bytes);
}

static maploc_status reshape(ml_draft *draft, maploc_tensor *tensor, const ml_choice *choices,
                             size_t pitch) {
    size_t ndim = tensor->ndim;
    int64_t *shape = ML_NEW(&draft->plan->arena, int64_t, 2 * ndim);
    if (!shape) return ml_fail_memory(draft->error);
    for (size_t dim = 0; dim < ndim; dim++) shape[dim] = choices[dim].length;
    /* The strides of pitched rows are those of a tensor whose rows are as long as the pitch. */
    if (pitch && ndim > 1) ML_TRY(apply_pitch(draft, tensor, pitch, shape));
    bool fits = ml_row_major_strides(ndim, shape, shape + ndim);
    if (ndim > 0) shape[ndim - 1] = choices[ndim - 1].length;
    tensor->shape = shape;
    tensor->stride = shape + ndim;
    tensor->offset = fits ? 0 : -1;
    return ml_remeasure(draft, tensor);
}

/* `number` picks one stretch of each dimension, the last counting fastest. */
static maploc_status add_part(cutter *cut, ml_pieces whole, size_t number, const ml_choice *choices,
                              const maploc_tensor *before, const maploc_tensor *after) {
    uint64_t to = 0;
    for (size_t dim = before->ndim; dim-- > 0; number /= choices[dim].count) {
        const ml_stretch *chosen = &choices[dim].stretches[number % choices[dim].count];
        cut->dims.items[dim] = (ml_dim){.length = (uint64_t)before->shape[dim],
                                        .start = (uint64_t)chosen->start,
                                        .count = (uint64_t)chosen->length,
                                        .stride = (uint64_t)after->stride[dim]};
        to += (uint64_t)(chosen->to * after->stride[dim]);
    }
    maploc_status status = ml_assembler_add(&cut->assembler, whole, cut->dims.items, before->ndim,
                                            to, cut->draft->error);
    if (status == MAPLOC_ERROR_LIMIT)
        ml_error_prepend(cut->draft->error, "tensor \"%.200s\" cannot be cut so: ", after->name);
    return status;
}

static maploc_status add_parts(cutter *cut, ml_pieces whole, const ml_choice *choices,
                               const maploc_tensor *before, const maploc_tensor *after) {
    size_t count = after->numel > 0;
    for (size_t dim = 0; dim < after->ndim && count <= MOST_PARTS; dim++)
        count *= choices[dim].count;
    if (count > MOST_PARTS)
        return ml_fail(cut->draft->error, MAPLOC_ERROR_LIMIT,
                       "the ranges cut tensor \"%.200s\" into more than %d pieces; join some",
                       after->name, MOST_PARTS);
    for (size_t i = 0; i < count; i++) ML_TRY(add_part(cut, whole, i, choices, before, after));
    return MAPLOC_OK;
}

/* Gives the item its pieces. A whole tensor that is neither pitched nor cast uses the entry's as
 * they are. */
static maploc_status assemble(cutter *cut, size_t position, const ml_choice *choices) {
    ml_draft *draft = cut->draft;
    const maploc_tensor *tensor = &draft->tensors[position];
    ml_item *item = &draft->items[position];
    const maploc_tensor *saved = &item->entry->tensor;
    bool unmoved = is_whole(saved, choices) && tensor->contiguous;
    ml_pieces whole;
    if (!ml_entry_pieces(item->entry, ml_storage_of(draft, item),
                         unmoved ? &draft->plan->arena : &draft->scratch, &whole))
        return ml_fail_memory(draft->error);
    item->cut = true;
    item->pieces = whole;
    if (unmoved && tensor->dtype == saved->dtype) return MAPLOC_OK;
    ML_TRY(add_parts(cut, whole, choices, saved, tensor));
    ml_piece *pieces;
    ML_TRY(ml_assembler_finish(&cut->assembler, &pieces, &item->pieces.count, draft->error));
    for (size_t i = 0; i < item->pieces.count; i++) pieces[i].conversion.to = tensor->dtype;
    item->pieces.items = pieces;
    return MAPLOC_OK;
}

static maploc_status make_cut(cutter *cut, size_t position, const ml_choice *choices) {
    ml_draft *draft = cut->draft;
    const maploc_binding *binding = draft->items[position].bound ? draft->bindings[position] : NULL;
    ML_TRY(reshape(draft, &draft->tensors[position], choices, binding ? binding->row_pitch : 0));
    draft->items[position].address = binding ? binding->data : NULL;
    return assemble(cut, position, choices);
}

static maploc_status cut_dependents(cutter *cut, const ml_item *owner) {
    const maploc_tensor *saved = &owner->entry->tensor;
    for (size_t i = 0; i < owner->entry->dependent_count; i++) {
        const ml_dependent *dependent = &owner->entry->dependents[i];
        const maploc_tensor *channels = &dependent->entry.tensor;
        assert(dependent->dim < saved->ndim);
        const ml_choice *along = &cut->choices.items[dependent->dim];
        if (channels->ndim != 1 || channels->shape[0] != saved->shape[dependent->dim])
            return ml_fail(cut->draft->error, MAPLOC_ERROR_CORRUPT,
                           "tensor \"%.200s\" does not have one scale and zero point per channel",
                           saved->name);
        if (!is_whole(channels, along)) ML_TRY(make_cut(cut, owner->first_dependent + i, along));
    }
    return MAPLOC_OK;
}

static maploc_status cut_tensor(cutter *cut, size_t position) {
    ml_draft *draft = cut->draft;
    const maploc_tensor *tensor = &draft->tensors[position];
    const ml_item *item = &draft->items[position];
    const ml_rule *range = cut->ranges ? cut->ranges[position] : NULL;
    const ml_rule *slice = cut->slices ? cut->slices[position] : NULL;
    bool row_major = cut->contiguous && cut->contiguous[position];
    bool needs_buffer = item->bound || item->entry->pieces.items;
    if (!(range || slice || row_major || needs_buffer)) return MAPLOC_OK;

    ML_TRY(choose(cut, tensor, range, slice));
    bool whole = is_whole(tensor, cut->choices.items);
    if (whole && tensor->contiguous && !needs_buffer) return MAPLOC_OK;
    if (ml_dtype_packing(tensor->dtype) > 1 &&
        (!whole || (item->bound && draft->bindings[position]->row_pitch)))
        return ml_fail(draft->error, MAPLOC_ERROR_UNSUPPORTED,
                       "tensor \"%.200s\" is %s, whose elements share bytes; load it whole, with "
                       "no range, slice or row_pitch",
                       tensor->name, maploc_dtype_name(tensor->dtype));
    if (!whole)
        ML_TRY(ml_sign_cut(draft, item->entry, cut->choices.items, &cut->signatures[position]));
    ML_TRY(cut_dependents(cut, item));
    return make_cut(cut, position, cut->choices.items);
}

static maploc_status cut_all(cutter *cut) {
    ml_draft *draft = cut->draft;
    ML_TRY(ml_match_rules(draft, ML_RULE_RANGE, &cut->ranges));
    ML_TRY(ml_match_rules(draft, ML_RULE_SLICE, &cut->slices));
    ML_TRY(ml_match_rules(draft, ML_RULE_CONTIGUOUS, &cut->contiguous));
    if (cut->slices && draft->policy->world == 0)
        return ml_fail(draft->error, MAPLOC_ERROR_ARGUMENT,
                       "a slice rule needs a rank and a world; give both");
    if ((cut->ranges || cut->slices) &&
        !(cut->signatures = ML_NEW(&draft->scratch, ml_cut_signatures, draft->named_count)))
        return ml_fail_memory(draft->error);
    for (size_t i = 0; i < draft->named_count; i++) ML_TRY(cut_tensor(cut, i));
    return cut->signatures ? ml_warn_of_parted_scales(draft, cut->signatures) : MAPLOC_OK;
}

maploc_status ml_cut_tensors(ml_draft *draft) {
    cutter cut = {.draft = draft, .assembler.arena = &draft->plan->arena};
    maploc_status status = cut_all(&cut);
    free(cut.choices.items);
    free(cut.stretches.items);
    free(cut.dims.items);
    ml_assembler_free(&cut.assembler);
    return status;
}
