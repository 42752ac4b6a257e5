/* The stage that makes row-major copies: ranges, slices, contiguous tensors and bindings.
 * Each dimension keeps a list of runs, and each choice of one run per dimension is a piece. */
#include "plan/draft.h"

#include "base/checked.h"
#include "base/dtype.h"
#include "base/geometry.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    MOST_PIECES = 1 << 16,
    READS_PER_WRITE = 16 /* so many bytes that are read again count as one that is added */
};

typedef struct run {
    int64_t start, length;
    int64_t lands_at; /* its start in the result */
} run;

typedef struct axis {
    run *runs; /* none is empty */
    size_t count;
    int64_t length; /* of all runs together */
    bool ranged;
} axis;

typedef struct cutter {
    ml_draft *draft;
    const ml_rule **ranges, **slices, **contiguous;
    ML_VECTOR(axis) axes;
    ML_VECTOR(run) runs;
} cutter;

static const ml_rule *next_range(const ml_draft *draft, const ml_rule *rule) {
    const ml_rule *rules = draft->policy->rules[ML_RULE_RANGE].list.items;
    return rule->next == ML_NOT_FOUND ? NULL : &rules[rule->next];
}

static maploc_status find_dim(ml_draft *draft, const maploc_tensor *tensor, const ml_rule *rule,
                              size_t *dim) {
    int64_t wrapped = rule->dim < 0 ? rule->dim + (int64_t)tensor->ndim : rule->dim;
    *dim = (size_t)wrapped;
    if (*dim < tensor->ndim) return MAPLOC_OK;
    return ml_fail(draft->error, MAPLOC_ERROR_MISMATCH,
                   "the rule \"%.200s\" cuts along dimension %d, but tensor \"%.200s\" has %zu; "
                   "narrow the pattern or choose another dimension",
                   rule->pattern.text, rule->dim, tensor->name, tensor->ndim);
}

/* Every axis starts whole, with room for all the ranges of the chain. */
static maploc_status begin_axes(cutter *cut, const maploc_tensor *tensor, const ml_rule *range) {
    size_t room = 1;
    for (; range; range = next_range(cut->draft, range)) room++;
    if (!ML_RESERVE(&cut->axes, tensor->ndim + 1) || !ML_RESERVE(&cut->runs, tensor->ndim * room))
        return ml_fail_memory(cut->draft->error);
    for (size_t dim = 0; dim < tensor->ndim; dim++) {
        run *runs = &cut->runs.items[dim * room];
        runs[0] = (run){0, tensor->shape[dim], 0};
        cut->axes.items[dim] = (axis){runs, tensor->shape[dim] > 0, tensor->shape[dim], false};
    }
    return MAPLOC_OK;
}

static maploc_status add_range(cutter *cut, const maploc_tensor *tensor, const ml_rule *rule) {
    size_t dim;
    ML_TRY(find_dim(cut->draft, tensor, rule, &dim));
    axis *along = &cut->axes.items[dim];
    if (!along->ranged) *along = (axis){along->runs, 0, 0, true};
    int64_t size = tensor->shape[dim], start = rule->start < 0 ? rule->start + size : rule->start;
    run added = {start, rule->length, along->length};
    if (!ml_within((uint64_t)start, (uint64_t)rule->length, (uint64_t)size) ||
        __builtin_add_overflow(along->length, rule->length, &along->length))
        return ml_fail(cut->draft->error, MAPLOC_ERROR_MISMATCH,
                       "the range with start %" PRId64 " and length %" PRId64 " does not fit "
                       "tensor \"%.200s\", whose dimension %d has length %" PRId64,
                       rule->start, rule->length, tensor->name, rule->dim, size);
    if (rule->length > 0) along->runs[along->count++] = added;
    return MAPLOC_OK;
}

/* torch.chunk: all ranks get the rounded-up share until nothing is left. */
static void keep_chunk(axis *along, int rank, int world) {
    uint64_t size = (uint64_t)along->length;
    uint64_t share = (size + (uint64_t)world - 1) / (uint64_t)world;
    uint64_t skip = ml_min(share * (uint64_t)rank, size), left = ml_min(share, size - skip);
    along->length = (int64_t)left;
    size_t kept = 0;
    for (size_t i = 0; i < along->count; i++) {
        run whole = along->runs[i];
        uint64_t skipped = ml_min(skip, (uint64_t)whole.length);
        uint64_t taken = ml_min(left, (uint64_t)whole.length - skipped);
        if (taken)
            along->runs[kept++] = (run){whole.start + (int64_t)skipped, (int64_t)taken,
                                        along->length - (int64_t)left};
        skip -= skipped;
        left -= taken;
    }
    along->count = kept;
}

static bool is_whole(const axis *along, int64_t size) {
    return along->length == size && along->count <= 1;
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

static maploc_status reshape(ml_draft *draft, maploc_tensor *tensor, const axis *axes,
                             size_t pitch) {
    size_t ndim = tensor->ndim;
    int64_t *shape = ML_NEW(&draft->plan->arena, int64_t, 2 * ndim);
    if (!shape) return ml_fail_memory(draft->error);
    for (size_t dim = 0; dim < ndim; dim++) shape[dim] = axes[dim].length;
    /* The strides of pitched rows are those of a tensor whose rows are as long as the pitch. */
    if (pitch && ndim > 1) ML_TRY(apply_pitch(draft, tensor, pitch, shape));
    bool fits = ml_row_major_strides(ndim, shape, shape + ndim);
    if (ndim > 0) shape[ndim - 1] = axes[ndim - 1].length;
    tensor->shape = shape;
    tensor->stride = shape + ndim;
    tensor->offset = fits ? 0 : -1;
    return ml_remeasure(draft, tensor);
}

/* `number` picks one run of each axis, the last axis counting fastest. */
static void fill_piece(ml_piece *piece, ml_axis *made, size_t number, const axis *axes,
                       const maploc_tensor *saved, const maploc_tensor *tensor) {
    *piece = (ml_piece){
        .rank = (uint32_t)saved->ndim, .axes = made, .count = 1, .from = (uint64_t)saved->offset};
    for (size_t dim = saved->ndim; dim-- > 0; number /= axes[dim].count) {
        const run *chosen = &axes[dim].runs[number % axes[dim].count];
        made[dim] = (ml_axis){(uint64_t)chosen->length, (uint64_t)saved->stride[dim],
                              (uint64_t)tensor->stride[dim]};
        piece->count *= made[dim].length;
        piece->from += (uint64_t)chosen->start * made[dim].from;
        piece->to += (uint64_t)chosen->lands_at * made[dim].to;
    }
}

static bool is_run(const ml_cut *cut, const maploc_tensor *tensor) {
    if (cut->piece_count != 1 || !tensor->contiguous) return false;
    for (const ml_axis *each = cut->pieces->axes; each < cut->pieces->axes + cut->pieces->rank;
         each++)
        if (each->length > 1 && each->from != each->to) return false;
    return true;
}

static maploc_status make_cut(ml_draft *draft, size_t position, const axis *axes) {
    maploc_tensor *tensor = &draft->tensors[position];
    ml_item *item = &draft->items[position];
    const maploc_binding *binding = item->bound ? draft->bindings[position] : NULL;
    ML_TRY(reshape(draft, tensor, axes, binding ? binding->row_pitch : 0));
    size_t count = tensor->numel > 0;
    for (size_t dim = 0; dim < tensor->ndim && count <= MOST_PIECES; dim++)
        count *= axes[dim].count;
    if (count > MOST_PIECES)
        return ml_fail(draft->error, MAPLOC_ERROR_LIMIT,
                       "the ranges cut tensor \"%.200s\" into more than %d pieces; join some",
                       tensor->name, MOST_PIECES);

    ml_cut *cut = ML_NEW(&draft->plan->arena, ml_cut, 1);
    ml_piece *pieces = ML_NEW(&draft->plan->arena, ml_piece, count);
    ml_axis *shapes = ML_NEW(&draft->plan->arena, ml_axis, count * tensor->ndim);
    if (!cut || !pieces || !shapes) return ml_fail_memory(draft->error);
    for (size_t i = 0; i < count; i++)
        fill_piece(&pieces[i], shapes + i * tensor->ndim, i, axes, &item->entry->tensor, tensor);
    *cut = (ml_cut){pieces, count, false, binding ? binding->data : NULL};
    cut->is_run = is_run(cut, tensor);
    item->cut = cut;
    return MAPLOC_OK;
}

static maploc_status choose_runs(cutter *cut, const maploc_tensor *tensor, const ml_rule *range,
                                 const ml_rule *slice) {
    ml_draft *draft = cut->draft;
    ML_TRY(begin_axes(cut, tensor, range));
    for (; range; range = next_range(draft, range)) ML_TRY(add_range(cut, tensor, range));
    if (!slice) return MAPLOC_OK;
    size_t dim;
    ML_TRY(find_dim(draft, tensor, ml_last_of_chain(draft, ML_RULE_SLICE, slice), &dim));
    keep_chunk(&cut->axes.items[dim], draft->policy->rank, draft->policy->world);
    return MAPLOC_OK;
}

static maploc_status cut_channels(cutter *cut, const maploc_tensor *saved, size_t channels) {
    size_t dim = (size_t)saved->quantization->axis;
    for (size_t i = channels; i < channels + 2; i++) {
        const maploc_tensor *part = &cut->draft->tensors[i];
        if (dim >= saved->ndim || part->ndim != 1 || part->shape[0] != saved->shape[dim])
            return ml_fail(cut->draft->error, MAPLOC_ERROR_CORRUPT,
                           "tensor \"%.200s\" does not have one scale and zero point per channel",
                           saved->name);
        if (!is_whole(&cut->axes.items[dim], saved->shape[dim]))
            ML_TRY(make_cut(cut->draft, i, &cut->axes.items[dim]));
    }
    return MAPLOC_OK;
}

/* `channels` is the position of its scales, which its zero points follow; 0 if it has none. */
static maploc_status cut_tensor(cutter *cut, size_t position, size_t channels) {
    ml_draft *draft = cut->draft;
    const maploc_tensor *tensor = &draft->tensors[position];
    const ml_item *item = &draft->items[position];
    const ml_rule *range = cut->ranges ? cut->ranges[position] : NULL;
    const ml_rule *slice = cut->slices ? cut->slices[position] : NULL;
    bool row_major = cut->contiguous && cut->contiguous[position];
    if (item->dropped || !(range || slice || row_major || item->bound)) return MAPLOC_OK;

    ML_TRY(choose_runs(cut, tensor, range, slice));
    bool whole = true;
    for (size_t dim = 0; dim < tensor->ndim; dim++)
        whole &= is_whole(&cut->axes.items[dim], tensor->shape[dim]);
    if (whole && tensor->contiguous && !item->bound) return MAPLOC_OK;
    if (ml_dtype_packing(tensor->dtype) > 1 &&
        (!whole || (item->bound && draft->bindings[position]->row_pitch)))
        return ml_fail(draft->error, MAPLOC_ERROR_UNSUPPORTED,
                       "tensor \"%.200s\" is %s, whose elements share bytes; load it whole, with "
                       "no range, slice or row_pitch",
                       tensor->name, maploc_dtype_name(tensor->dtype));
    if (channels) ML_TRY(cut_channels(cut, &item->entry->tensor, channels));
    return make_cut(draft, position, cut->axes.items);
}

static maploc_status cut_all(cutter *cut) {
    ml_draft *draft = cut->draft;
    ML_TRY(ml_match_rules(draft, ML_RULE_RANGE, &cut->ranges));
    ML_TRY(ml_match_rules(draft, ML_RULE_SLICE, &cut->slices));
    ML_TRY(ml_match_rules(draft, ML_RULE_CONTIGUOUS, &cut->contiguous));
    if (cut->slices && draft->policy->world == 0)
        return ml_fail(draft->error, MAPLOC_ERROR_ARGUMENT,
                       "a slice rule needs a rank and a world; give both");
    if (!cut->ranges && !cut->slices && !cut->contiguous && !draft->bindings) return MAPLOC_OK;
    size_t channels = draft->named_count;
    for (size_t i = 0; i < draft->named_count; i++) {
        bool has_channels = channels < draft->count && draft->items[channels].owner == i;
        ML_TRY(cut_tensor(cut, i, has_channels ? channels : 0));
        if (has_channels) channels += 2;
    }
    return MAPLOC_OK;
}

maploc_status ml_cut_tensors(ml_draft *draft) {
    cutter cut = {.draft = draft};
    maploc_status status = cut_all(&cut);
    free(cut.axes.items);
    free(cut.runs.items);
    return status;
}

/* What the copies have left of their record, and what they have taken beyond it. */
typedef struct excess {
    uint64_t left, total;
} excess;

static void take(excess *of, uint64_t nbytes) {
    uint64_t covered = ml_min(nbytes, of->left);
    of->left -= covered;
    of->total = ml_add_saturating(of->total, nbytes - covered);
}

maploc_status ml_check_expansion(ml_draft *draft) {
    uint64_t limit = draft->options.max_expanded_bytes;
    if (!limit) limit = 32 * ML_MIB + 4 * ml_min(draft->catalog->file_bytes, INT64_MAX / 4);
    const ml_work *work = &draft->plan->work;
    const maploc_tensor **views =
        ML_NEW(&draft->scratch, const maploc_tensor *, work->buffer_count);
    if (!views) return ml_fail_memory(draft->error);
    for (size_t i = 0; i < draft->count; i++)
        if (draft->items[i].cut && !draft->items[i].dropped)
            views[draft->tensors[i].storage] = &draft->items[i].entry->tensor;

    const ml_record *record = NULL; /* the buffers of one record are neighbours */
    excess written = {0}, spanned = {0};
    for (size_t i = 0; i < work->buffer_count; i++) {
        const ml_buffer *buffer = &work->buffers[i];
        if (!views[i] || (buffer->destination != ML_TO_SLAB && buffer->destination != ML_TO_CALLER))
            continue;
        if (buffer->pieces->origin.record != record)
            written.left = spanned.left = buffer->pieces->origin.record->size;
        record = buffer->pieces->origin.record;
        if (buffer->destination == ML_TO_SLAB)
            take(&written, buffer->nbytes / maploc_dtype_size(buffer->pieces->conversion.to) *
                               maploc_dtype_size(buffer->pieces->conversion.from));
        if (buffer->pieces->rank) take(&spanned, ml_tensor_span_bytes(views[i]));
        if (ml_add_saturating(written.total, spanned.total / READS_PER_WRITE) > limit)
            return ml_fail(
                draft->error, MAPLOC_ERROR_LIMIT,
                "writing out views such as \"%.200s\", which repeat elements or overlap, adds "
                "more than %s; leave them as views, or raise options.max_expanded_bytes",
                buffer->name, ml_size_name(limit).text);
    }
    return MAPLOC_OK;
}
