/* The memory policies, which choose a device for the tensors that no rule has placed. */
#include "plan/place/units.h"

#include "base/checked.h"
#include "plan/work/pack.h"

static const maploc_device unset = {MAPLOC_DEVICE_UNSET, 0};

typedef struct spreader {
    ml_map_form form;
    uint64_t *fixed;     /* for each GPU, the footprints of what rules placed there */
    uint64_t open_bytes; /* the footprints of the rest */
    ml_filling *gpus;    /* those considered, in order */
    size_t gpu_count;
    size_t next_gpu; /* the first that has not been looked at */
    ml_units units;
    const char *rule, *spill_rule;
} spreader;

static maploc_status weigh(ml_draft *draft, spreader *spread) {
    ML_TRY(ml_count_gpus(draft));
    spread->gpus = ML_NEW(&draft->scratch, ml_filling, draft->gpu_count);
    spread->fixed = ML_NEW(&draft->scratch, uint64_t, draft->gpu_count);
    if (!spread->gpus || !spread->fixed) return ml_fail_memory(draft->error);
    for (size_t i = 0; i < draft->plan->work.buffer_count; i++) {
        const ml_buffer *buffer = &draft->plan->work.buffers[i];
        if (buffer->device.type == MAPLOC_DEVICE_CPU || buffer->destination != ML_TO_SLAB) continue;
        uint64_t *sum =
            ml_is_gpu(buffer->device) ? &spread->fixed[buffer->device.index] : &spread->open_bytes;
        *sum = ml_add_saturating(
            *sum, ml_footprint(buffer->nbytes, &draft->options, &draft->granularities.gpu));
    }
    for (size_t i = 0; i < draft->gpu_count; i++)
        if (spread->fixed[i] > 0) ML_TRY(ml_ask_free_memory(draft, &draft->gpus[i]));
    return MAPLOC_OK;
}

static uint64_t space_on(const ml_filling *gpu) {
    return gpu->allowed - ml_min(gpu->fixed, gpu->allowed);
}

static bool may_hold_all(const spreader *spread) {
    uint64_t sum = 0;
    for (size_t i = 0; i < spread->gpu_count; i++)
        sum = ml_add_saturating(sum, space_on(&spread->gpus[i]));
    return sum >= spread->open_bytes;
}

/* Asking a GPU for its free memory creates a context on it, so auto stops at the first one that
 * may be enough. */
static maploc_status consider_more_gpus(ml_draft *draft, spreader *spread) {
    while (spread->next_gpu < draft->gpu_count) {
        size_t index = spread->next_gpu++;
        ml_budget *budget = &draft->gpus[index];
        ML_TRY(ml_ask_free_memory(draft, budget));
        if (budget->limit == 0) continue;
        spread->gpus[spread->gpu_count++] =
            (ml_filling){.budget = budget, .fixed = spread->fixed[index], .allowed = budget->limit};
        if (spread->form == ML_MAP_AUTO && may_hold_all(spread)) break;
    }
    return MAPLOC_OK;
}

static uint64_t most_space(const spreader *spread) {
    uint64_t most = 0;
    for (size_t i = 0; i < spread->gpu_count; i++) most = ml_max(most, space_on(&spread->gpus[i]));
    return most;
}

static void give(const spreader *spread, ml_unit *unit, const ml_filling *gpu) {
    unit->device = gpu->budget->device;
    unit->rule = spread->rule;
}

/* Fills a GPU up to `level` bytes with the units from `first` on, and gives the first that is left.
 * A unit larger than `most` fits on no GPU, and is passed over. Without `assign` nothing is
 * changed. */
static size_t fill(spreader *spread, ml_filling *gpu, size_t first, uint64_t level, uint64_t most,
                   bool assign) {
    ml_filling trial = *gpu;
    trial.allowed = ml_min(level, gpu->allowed);
    for (; first < spread->units.count; first++) {
        ml_unit *unit = &spread->units.list[first];
        if (unit->nbytes > most) continue;
        if (!ml_filling_take(&trial, unit->nbytes)) break;
        if (assign) give(spread, unit, gpu);
    }
    if (assign) gpu->load = trial.load;
    return first;
}

/* The lowest level at which the GPUs from `gpu` on hold the units from `first` on. */
static uint64_t even_level(spreader *spread, size_t gpu, size_t first, uint64_t most) {
    uint64_t low = 0, high = 0;
    for (size_t i = gpu; i < spread->gpu_count; i++) high = ml_max(high, spread->gpus[i].allowed);
    while (low < high) {
        uint64_t level = low + (high - low) / 2;
        size_t left = first;
        for (size_t i = gpu; i < spread->gpu_count; i++)
            left = fill(spread, &spread->gpus[i], left, level, most, false);
        if (left == spread->units.count)
            high = level;
        else
            low = level + 1;
    }
    return high;
}

/* Units keep their order, so that an input passes each device once. */
static void deal_in_order(spreader *spread, bool balanced) {
    uint64_t most = most_space(spread);
    for (size_t gpu = 0, first = 0; gpu < spread->gpu_count && first < spread->units.count; gpu++) {
        uint64_t level = balanced ? even_level(spread, gpu, first, most) : UINT64_MAX;
        first = fill(spread, &spread->gpus[gpu], first, level, most, true);
    }
}

static void deal_in_turn(spreader *spread) {
    size_t turn = 0;
    for (size_t i = 0; i < spread->units.count; i++) {
        ml_unit *unit = &spread->units.list[i];
        for (size_t tried = 0; tried < spread->gpu_count; tried++) {
            ml_filling *gpu = &spread->gpus[turn++ % spread->gpu_count];
            if (!ml_filling_take(gpu, unit->nbytes)) continue;
            give(spread, unit, gpu);
            break;
        }
    }
}

static maploc_status name_rules(ml_draft *draft, spreader *spread) {
    spread->rule = spread->form == ML_MAP_AUTO       ? "auto"
                   : spread->form == ML_MAP_BALANCED ? "balanced"
                                                     : "round-robin";
    const char *why = draft->gpu_count == 0                  ? "there is no GPU"
                      : spread->gpu_count < draft->gpu_count ? "no room on the GPUs it may use"
                                                             : "no room on the GPUs";
    spread->spill_rule = ml_arena_format(&draft->plan->arena, "%s: %s", spread->rule, why);
    return spread->spill_rule ? MAPLOC_OK : ml_fail_memory(draft->error);
}

static bool any_open(const ml_draft *draft) {
    for (size_t i = 0; i < draft->named_count; i++)
        if (!draft->items[i].dropped && draft->tensors[i].device.type == MAPLOC_DEVICE_UNSET)
            return true;
    return false;
}

static void send_all(ml_units *units, maploc_device device, const char *rule) {
    for (size_t i = 0; i < units->count; i++) {
        units->list[i].device = device;
        units->list[i].rule = rule;
    }
}

/* Groups matter only if the tensors may end up on several devices, and finding them takes a look at
 * all names. Rounding to slabs less than doubles a size, so what takes at most half of the first
 * GPU surely fits there. */
static bool needs_groups(const ml_draft *draft, const spreader *spread) {
    if (spread->form == ML_MAP_ROUND_ROBIN || spread->gpu_count == 0) return false;
    uint64_t most = ml_add_saturating(spread->gpus->fixed, spread->open_bytes);
    most = ml_add_saturating(most, draft->granularities.gpu.page_bytes);
    return spread->form == ML_MAP_BALANCED || most > spread->gpus->budget->limit / 2;
}

static maploc_status deal(ml_draft *draft, spreader *spread) {
    bool by_group = needs_groups(draft, spread);
    ML_TRY(name_rules(draft, spread));
    for (size_t i = 0; i < spread->gpu_count; i++) {
        spread->gpus[i].allowed = spread->gpus[i].budget->limit;
        spread->gpus[i].tightenings = 0;
    }
    ML_TRY(ml_units_make(draft, unset, by_group, most_space(spread), &spread->units));
    for (bool again = true; again;) {
        for (size_t i = 0; i < spread->gpu_count; i++) spread->gpus[i].load = spread->gpus[i].fixed;
        send_all(&spread->units, maploc_cpu(), spread->spill_rule);
        if (spread->form == ML_MAP_ROUND_ROBIN)
            deal_in_turn(spread);
        else
            deal_in_order(spread, spread->form == ML_MAP_BALANCED);
        ML_TRY(ml_units_apply(draft, &spread->units));
        again = false;
        for (size_t i = 0; i < spread->gpu_count; i++)
            again |= ml_filling_tighten(draft, &spread->gpus[i]);
    }
    return MAPLOC_OK;
}

static bool any_spilled(const ml_units *units) {
    for (size_t i = 0; i < units->count; i++)
        if (units->list[i].device.type == MAPLOC_DEVICE_CPU) return true;
    return false;
}

maploc_status ml_spread(ml_draft *draft, ml_map_form form) {
    if (!any_open(draft)) return MAPLOC_OK;
    spreader spread = {.form = form};
    ML_TRY(weigh(draft, &spread));
    for (;;) {
        ML_TRY(consider_more_gpus(draft, &spread));
        ML_TRY(deal(draft, &spread));
        if (spread.next_gpu == draft->gpu_count || !any_spilled(&spread.units)) return MAPLOC_OK;
        send_all(&spread.units, unset, NULL);
        ML_TRY(ml_units_apply(draft, &spread.units));
    }
}
