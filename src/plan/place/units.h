/* Units: the sets of tensors that memory policies and the fallback move as one. */
#ifndef ML_PLAN_PLACE_UNITS_H
#define ML_PLAN_PLACE_UNITS_H

#include "plan/draft.h"

typedef struct ml_unit {
    uint64_t nbytes; /* the footprints of its buffers */
    bool placed;     /* a place rule chose the device of one of its tensors */
    maploc_device device;
    const char *rule;
} ml_unit;

typedef struct ml_units {
    ml_unit *list; /* in the model's order */
    size_t count;
    size_t *of_item; /* ML_NOT_FOUND for those that do not move */
} ml_units;

/* Makes units of the unbound tensors that are on `device`, as last measured; unset ones are costed
 * for a GPU. A unit holds whole storages, and tensors with their dependents and companions. With
 * `by_group` it also holds the groups of groups.c, for devices that have up to `space` bytes. */
maploc_status ml_units_make(ml_draft *draft, maploc_device device, bool by_group, uint64_t space,
                            ml_units *units);

/* Sends the tensors where their units go, and measures. */
maploc_status ml_units_apply(ml_draft *draft, const ml_units *units);

/* order.c. Takes units that stand in the order of their first tensors. */
maploc_status ml_units_order(ml_draft *draft, ml_units *units);

/* groups.c. For each named tensor that `moves` and is in a group, sets `leaders` to the position of
 * that group's first tensor. `nbytes` has the footprint of each, and `space` is that of the largest
 * device. */
maploc_status ml_find_groups(ml_draft *draft, const bool *moves, const uint64_t *nbytes,
                             uint64_t space, size_t *leaders);

/* One device being filled with units. A unit is charged its footprint (see work/pack.h), which
 * leaves out the rounding of shared slabs. So the result is measured, and if it is past the budget,
 * the device is filled again with less allowed. */
typedef struct ml_filling {
    ml_budget *budget;
    uint64_t fixed;   /* bytes of the tensors that cannot move */
    uint64_t load;    /* those, and the units taken so far */
    uint64_t allowed; /* the most that the load may be */
    unsigned tightenings;
} ml_filling;

bool ml_filling_take(ml_filling *filling, uint64_t nbytes);

/* Lowers what is allowed, if the device is past its budget and that can help. */
bool ml_filling_tighten(const ml_draft *draft, ml_filling *filling);

#endif
