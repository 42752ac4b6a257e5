/* The devices that a plan sees, and their budgets. The facts are asked as late as possible. */
#include "plan/draft.h"

#include "base/checked.h"
#include "base/text.h"
#include "plan/work/pack.h"

#include <inttypes.h>
#include <string.h>

ml_budget *ml_budget_of(ml_draft *draft, maploc_device device) {
    if (device.type == MAPLOC_DEVICE_CPU) return &draft->cpu;
    bool present = ml_is_gpu(device) && (size_t)device.index < draft->gpu_count;
    return present ? &draft->gpus[device.index] : NULL;
}

static maploc_device with_index(ml_draft *draft, maploc_device device) {
    if (!ml_is_gpu(device) || device.index != MAPLOC_CURRENT_GPU || draft->gpu_count == 0)
        return device;
    if (draft->current_gpu == MAPLOC_CURRENT_GPU)
        draft->current_gpu = draft->facts->current_gpu(draft->facts->context);
    return ml_gpu(draft->current_gpu);
}

static void apply_max_memory(ml_draft *draft, bool of_gpus) {
    for (size_t i = 0; i < draft->policy->budgets.count; i++) {
        const ml_max_memory *given = &draft->policy->budgets.items[i];
        ml_budget *budget = ml_budget_of(draft, with_index(draft, given->device));
        if (!budget || ml_is_gpu(budget->device) != of_gpus) continue;
        budget->limit = given->nbytes;
        budget->limit_name = "its max-memory";
    }
}

void ml_budgets_begin(ml_draft *draft) {
    draft->cpu = (ml_budget){.device = maploc_cpu(), .limit = UINT64_MAX, .asked = true};
    draft->current_gpu = MAPLOC_CURRENT_GPU;
    draft->fallback = draft->policy->fallback;
    apply_max_memory(draft, false);
}

maploc_status ml_count_gpus(ml_draft *draft) {
    if (draft->gpus) return MAPLOC_OK;
    maploc_error reason;
    ml_error_clear(&reason);
    int count = draft->facts->gpu_count(draft->facts->context, &reason);
    draft->gpus = ML_NEW(&draft->scratch, ml_budget, (size_t)count);
    draft->no_gpu_reason =
        ml_arena_text(&draft->plan->arena, reason.message, strlen(reason.message));
    if (!draft->gpus || !draft->no_gpu_reason) return ml_fail_memory(draft->error);
    draft->gpu_count = (size_t)count;
    for (int i = 0; i < count; i++)
        draft->gpus[i] = (ml_budget){.device = ml_gpu(i), .limit = UINT64_MAX};
    apply_max_memory(draft, true);
    for (int i = 0; i < count && draft->facts->assumed; i++)
        ML_TRY(ml_ask_free_memory(draft, &draft->gpus[i]));
    return MAPLOC_OK;
}

maploc_status ml_resolve(ml_draft *draft, maploc_device *device, bool *present) {
    *present = device->type != MAPLOC_DEVICE_UNSET;
    if (!ml_is_gpu(*device)) return MAPLOC_OK;
    ML_TRY(ml_count_gpus(draft));
    *device = with_index(draft, *device);
    *present = ml_budget_of(draft, *device) != NULL;
    return MAPLOC_OK;
}

maploc_status ml_ask_free_memory(ml_draft *draft, ml_budget *budget) {
    if (budget->asked || budget->limit == 0 || !draft->facts) return MAPLOC_OK;
    budget->asked = true;
    uint64_t usable = 0;
    ML_TRY(draft->facts->gpu_bytes(draft->facts->context, budget->device.index, &usable,
                                   draft->error));
    if (usable >= budget->limit) return MAPLOC_OK;
    budget->limit = usable;
    budget->limit_name = draft->facts->assumed ? "its assumed memory" : "its usable free memory";
    return MAPLOC_OK;
}

maploc_status ml_measure(ml_draft *draft) {
    ml_work *work = &draft->plan->work;
    work->buffer_count = 0;
    for (size_t i = 0; i < draft->storage_count; i++)
        ML_TRY(ml_add_buffers(draft, draft->first_items[i]));
    ML_TRY(
        ml_pack(work, &draft->options, &draft->granularities, &draft->plan->arena, draft->error));
    draft->cpu.used = 0;
    for (size_t i = 0; i < draft->gpu_count; i++) draft->gpus[i].used = 0;
    for (size_t i = 0; i < work->slab_count; i++) {
        ml_budget *budget = ml_budget_of(draft, work->slabs[i].device);
        if (budget) budget->used = ml_add_saturating(budget->used, work->slabs[i].nbytes);
    }
    return MAPLOC_OK;
}

static maploc_status enforce(ml_draft *draft, const ml_budget *budget) {
    if (budget->used <= budget->limit) return MAPLOC_OK;
    ml_error_set(draft->error, MAPLOC_ERROR_OUT_OF_MEMORY,
                 "the plan needs %s (%" PRIu64 " bytes) on %s, which is past the budget: %s is %s. "
                 "Load less, cast to a smaller dtype, or let tensors go elsewhere: map_location "
                 "\"auto\", or a fallback device with room",
                 ml_size_name(budget->used).text, budget->used,
                 maploc_device_name(budget->device).text, budget->limit_name,
                 ml_size_name(budget->limit).text);
    draft->error->device = budget->device;
    return MAPLOC_ERROR_OUT_OF_MEMORY;
}

maploc_status ml_enforce_budgets(ml_draft *draft) {
    for (size_t i = 0; i < draft->gpu_count; i++) ML_TRY(enforce(draft, &draft->gpus[i]));
    return enforce(draft, &draft->cpu);
}
