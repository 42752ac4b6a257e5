#include "plan/place/units.h"

#include "base/checked.h"
#include "plan/select/companion.h"
#include "plan/work/pack.h"

/* The first few tightenings of a filling take off only its excess. Each later one takes off twice
 * the share of the one before, up to all, so that the loop ends whatever the sizes are. */
enum {
    GENTLE_TIGHTENINGS = 4,
    DOUBLINGS = 8
};

/* Disjoint sets of items, each named by its first. */
static size_t root_of(size_t *parents, size_t item) {
    while (parents[item] != item) item = parents[item] = parents[parents[item]];
    return item;
}

static void join(size_t *parents, size_t a, size_t b) {
    a = root_of(parents, a);
    b = root_of(parents, b);
    parents[ml_max(a, b)] = ml_min(a, b);
}

static void join_storages(const ml_draft *draft, const bool *moves, size_t *parents) {
    for (size_t storage = 0; storage < draft->storage_count; storage++) {
        size_t leader = ML_NOT_FOUND;
        for (size_t i = draft->first_items[storage]; i != ML_NOT_FOUND; i = draft->items[i].next) {
            if (!moves[i]) continue;
            if (leader == ML_NOT_FOUND) leader = i;
            join(parents, leader, i);
            join(parents, draft->items[i].owner, i);
        }
    }
}

static void join_companions(const ml_draft *draft, const bool *moves, size_t *parents) {
    for (size_t i = 0; i < draft->named_count; i++) {
        if (!moves[i]) continue;
        size_t weight = ml_find_weight_of(draft->taken_names, draft->tensors[i].name,
                                          draft->tensors[i].name_length);
        if (weight != ML_NOT_FOUND && moves[weight]) join(parents, weight, i);
    }
}

/* Charges each buffer to the first named tensor that needs it. */
static maploc_status charge(ml_draft *draft, maploc_device device, bool *moves, uint64_t *nbytes) {
    const ml_work *work = &draft->plan->work;
    bool *charged = ML_NEW(&draft->scratch, bool, work->buffer_count);
    if (!charged) return ml_fail_memory(draft->error);
    maploc_device costed_for = device.type == MAPLOC_DEVICE_UNSET ? ml_gpu(0) : device;
    for (size_t i = 0; i < draft->count; i++) {
        size_t owner = draft->items[i].owner, buffer = draft->tensors[i].storage;
        moves[i] = !draft->items[i].dropped && !draft->items[i].bound &&
                   maploc_device_equal(draft->tensors[i].device, device) &&
                   (owner == i || moves[owner]);
        if (!moves[i] || charged[buffer] || work->buffers[buffer].destination != ML_TO_SLAB)
            continue;
        charged[buffer] = true;
        nbytes[owner] = ml_add_saturating(
            nbytes[owner], ml_footprint(work->buffers[buffer].nbytes, &draft->options,
                                        ml_granularity_of(&draft->granularities, costed_for)));
    }
    return MAPLOC_OK;
}

maploc_status ml_units_make(ml_draft *draft, maploc_device device, bool by_group, uint64_t space,
                            ml_units *units) {
    bool *moves = ML_NEW(&draft->scratch, bool, draft->count);
    uint64_t *nbytes = ML_NEW(&draft->scratch, uint64_t, draft->count);
    size_t *parents = ML_NEW(&draft->scratch, size_t, draft->count);
    *units = (ml_units){.list = ML_NEW(&draft->scratch, ml_unit, draft->count),
                        .of_item = ML_NEW(&draft->scratch, size_t, draft->count)};
    if (!moves || !nbytes || !parents || !units->list || !units->of_item)
        return ml_fail_memory(draft->error);
    ML_TRY(charge(draft, device, moves, nbytes));
    for (size_t i = 0; i < draft->count; i++) parents[i] = i;
    if (by_group) ML_TRY(ml_find_groups(draft, moves, nbytes, space, parents));
    join_storages(draft, moves, parents);
    join_companions(draft, moves, parents);

    for (size_t i = 0; i < draft->count; i++) {
        units->of_item[i] = ML_NOT_FOUND;
        if (!moves[i]) continue;
        size_t root = root_of(parents, i);
        units->of_item[i] = root == i ? units->count++ : units->of_item[root];
        ml_unit *unit = &units->list[units->of_item[i]];
        unit->nbytes = ml_add_saturating(unit->nbytes, nbytes[i]);
        unit->placed |= draft->items[i].placed;
    }
    return ml_units_order(draft, units);
}

maploc_status ml_units_apply(ml_draft *draft, const ml_units *units) {
    for (size_t i = 0; i < draft->count; i++) {
        if (units->of_item[i] == ML_NOT_FOUND) continue;
        const ml_unit *unit = &units->list[units->of_item[i]];
        draft->tensors[i].device = unit->device;
        if (unit->rule) draft->tensors[i].rule = unit->rule;
    }
    return ml_measure(draft);
}

bool ml_filling_take(ml_filling *filling, uint64_t nbytes) {
    if (nbytes > 0 && !ml_within(filling->load, nbytes, filling->allowed)) return false;
    filling->load += nbytes;
    return true;
}

bool ml_filling_tighten(const ml_draft *draft, ml_filling *filling) {
    const ml_budget *budget = filling->budget;
    if (budget->used <= budget->limit || filling->load == filling->fixed) return false;
    /* Less than one page of excess is the last slab's rounding, which the step below removes. */
    uint64_t excess = budget->used - budget->limit;
    uint64_t cut = excess - ml_min(excess, draft->granularities.gpu.page_bytes);
    if (++filling->tightenings > GENTLE_TIGHTENINGS) {
        unsigned left =
            DOUBLINGS - (unsigned)ml_min(filling->tightenings - GENTLE_TIGHTENINGS, DOUBLINGS);
        cut = ml_max(excess, filling->load >> left);
    }
    filling->allowed =
        cut < filling->load
            ? ml_full_slabs_below(filling->load - cut,
                                  ml_granularity_of(&draft->granularities, budget->device))
            : 0;
    return true;
}
