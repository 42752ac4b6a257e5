/* The last stage: a draft's tensors and devices become the plan's, which then never changes. */
#include "plan/draft.h"

#include "base/checked.h"
#include "base/geometry.h"
#include "plan/component.h"

#include <assert.h>

bool ml_draft_copy(const ml_draft *draft, ml_draft *copy, ml_arena *arena) {
    *copy = *draft;
    copy->scratch = (ml_arena){0};
    copy->policy = NULL;
    copy->facts = NULL;
    copy->bindings = NULL;
    copy->listing.own_names = (ml_table){0};
    copy->owns_listing_names = false;
    copy->tensors = ml_arena_copy(arena, draft->tensors, draft->count * sizeof *draft->tensors);
    copy->gpus = ml_arena_copy(arena, draft->gpus, draft->gpu_count * sizeof *draft->gpus);
    return copy->tensors && copy->gpus;
}

static bool keep_draft(ml_draft *draft) {
    ml_draft *kept = ML_NEW(&draft->plan->arena, ml_draft, 1);
    draft->plan->draft = kept;
    return kept && ml_draft_copy(draft, kept, &draft->plan->arena);
}

static size_t dependents_kept(const ml_draft *draft) {
    size_t count = 0;
    for (size_t i = draft->named_count; i < draft->count; i++) count += !draft->items[i].dropped;
    return count;
}

/* Takes the tensors that the callback skipped out of the array, and links the dependents. */
static bool list_tensors(ml_draft *draft) {
    ml_plan *plan = draft->plan;
    size_t link_count = dependents_kept(draft);
    ml_link *links = ML_NEW(&plan->arena, ml_link, link_count);
    maploc_quantization *quantizations = ML_NEW(&plan->arena, maploc_quantization, link_count);
    if (!links || !quantizations) return false;
    plan->links = links;
    plan->tensors = draft->tensors;
    for (size_t i = 0; i < draft->count; i++) {
        const ml_item *item = &draft->items[i];
        if (item->dropped) continue;
        size_t position = plan->tensor_count++;
        plan->named_count += i < draft->named_count;
        for (size_t j = 0; link_count > 0 && j < item->entry->dependent_count; j++)
            *links++ = (ml_link){position, item->entry->dependents[j].role};
        if (position == i) continue;
        plan->tensors[position] = draft->tensors[i];
        if (plan->layers && i < draft->named_count) plan->layers[position] = plan->layers[i];
    }
    ml_link_dependents(plan, plan->tensors, quantizations);
    return true;
}

bool ml_index_names(ml_table *names, const maploc_tensor *tensors, size_t count) {
    if (!ml_table_reserve(names, count)) return false;
    for (size_t i = 0; i < count; i++)
        ml_table_add(names, tensors[i].name, tensors[i].name_length, i);
    return true;
}

#ifndef NDEBUG
/* What the executor relies on. */
static bool is_sound(const ml_plan *plan) {
    const ml_work *work = &plan->work;
    for (const maploc_tensor *tensor = plan->tensors; tensor < plan->tensors + plan->tensor_count;
         tensor++) {
        assert(tensor->storage < work->buffer_count && tensor->rule);
        const ml_buffer *buffer = &work->buffers[tensor->storage];
        assert(tensor->device.type != MAPLOC_DEVICE_UNSET &&
               maploc_device_equal(tensor->device, buffer->device));
        assert(tensor->numel == 0 || ml_within(ml_tensor_offset_bytes(tensor),
                                               ml_tensor_span_bytes(tensor), buffer->nbytes));
    }
    for (const ml_buffer *buffer = work->buffers; buffer < work->buffers + work->buffer_count;
         buffer++) {
        if (buffer->destination == ML_TO_NOWHERE) continue;
        assert(buffer->piece_count > 0);
        for (const ml_piece *piece = buffer->pieces; piece < buffer->pieces + buffer->piece_count;
             piece++)
            assert(
                ml_within(piece->from, ml_piece_span(piece),
                          piece->origin.record->size / maploc_dtype_size(piece->conversion.from)));
        if (buffer->destination != ML_TO_SLAB) continue;
        const ml_slab *slab = &work->slabs[buffer->slab];
        assert(maploc_device_equal(slab->device, buffer->device));
        assert(slab->nbytes == UINT64_MAX ||
               ml_within(buffer->slab_offset, buffer->nbytes, slab->nbytes));
    }
    return true;
}
#endif

static bool list_devices(ml_draft *draft) {
    ml_plan *plan = draft->plan;
    size_t cpu = draft->gpu_count, meta = cpu + 1;
    ml_device_use *uses = ML_NEW(&plan->arena, ml_device_use, meta + 1);
    if (!uses) return false;
    for (size_t i = 0; i < plan->tensor_count; i++) {
        maploc_device device = plan->tensors[i].device;
        size_t slot = device.type == MAPLOC_DEVICE_CPU    ? cpu
                      : device.type == MAPLOC_DEVICE_META ? meta
                                                          : (size_t)device.index;
        uses[slot].device = device;
    }
    plan->devices = uses;
    for (size_t slot = 0; slot <= meta; slot++) {
        maploc_device device = uses[slot].device;
        const ml_budget *budget = ml_budget_of(draft, device);
        if (device.type != MAPLOC_DEVICE_UNSET)
            uses[plan->device_count++] = (ml_device_use){device, budget ? budget->used : 0};
    }
    return true;
}

maploc_status ml_publish(ml_draft *draft) {
    ml_plan *plan = draft->plan;
    if (draft->fallback.type != MAPLOC_DEVICE_UNSET && !keep_draft(draft))
        return ml_fail_memory(draft->error);
    if (!list_tensors(draft) || !list_devices(draft)) return ml_fail_memory(draft->error);
    assert(is_sound(plan));
    if (plan->earlier) {
        plan->names = plan->earlier->names;
        plan->layers = plan->earlier->layers;
        plan->warnings = plan->earlier->warnings;
        return MAPLOC_OK;
    }
    bool skips = plan->named_count < draft->named_count;
    plan->names = skips ? &plan->kept_names : draft->taken_names;
    return !skips || ml_index_names(&plan->kept_names, plan->tensors, plan->named_count)
               ? MAPLOC_OK
               : ml_fail_memory(draft->error);
}
