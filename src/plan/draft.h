/* A plan in the making, and the stages that work on it. plan.c runs them. */
#ifndef ML_PLAN_DRAFT_H
#define ML_PLAN_DRAFT_H

#include "plan/policy/map.h"
#include "plan/policy/policy.h"

/* The rule of a tensor that nothing sends elsewhere. */
#define ML_AS_SAVED "as saved"

/* The elements of a tensor that gets a row-major buffer of its own. */
typedef struct ml_cut {
    ml_piece *pieces;
    size_t piece_count;
    bool is_run;   /* one piece, whose elements are neighbours in the file and in the buffer */
    void *address; /* of its binding */
} ml_cut;

/* What the stages know of a tensor besides its maploc_tensor. */
typedef struct ml_item {
    const ml_entry *entry;
    const ml_cut *cut; /* NULL: it stays a view, with its saved strides */
    size_t next;       /* the next item on its storage, or ML_NOT_FOUND */
    size_t owner;      /* whose scales or zero points it holds; else its own position */
    bool dropped, placed, bound;
} ml_item;

/* The memory of the CPU or of a GPU. */
typedef struct ml_room {
    maploc_device device;
    uint64_t budget;
    const char *budget_name; /* what set it, for messages */
    bool asked;              /* the budget takes its free memory into account */
    unsigned refusals;       /* by its allocator */
    uint64_t used;           /* as last measured */
} ml_room;

typedef struct ml_draft {
    ml_plan *plan;    /* whose arena takes all that lasts */
    ml_arena scratch; /* freed when the plan is made */
    maploc_error *error;
    const ml_catalog *catalog;
    maploc_options options;
    const maploc_policy *policy; /* an empty one for none. NULL in a retry, like `facts` */
    const ml_facts *facts;
    ml_granularities granularities;

    /* The catalog's entries, then two for each that has scales and zero points per channel. A
     * tensor's device is unset while a memory policy has yet to choose it. */
    maploc_tensor *tensors;
    ml_item *items;
    size_t named_count, count;
    size_t *first_on;                /* for each storage its first item, or ML_NOT_FOUND */
    const maploc_binding **bindings; /* for each named tensor; NULL without any */
    bool partial;                    /* by an `only` rule */

    ml_room cpu;
    ml_room *gpus; /* NULL until they are counted */
    size_t gpu_count;
    int current_gpu;
    const char *no_gpu_reason;
    maploc_device fallback; /* unset for none */
} ml_draft;

/* rules.c. Gives for each named tensor the first rule of the chain that wins it, or NULL. The array
 * is NULL too where the policy has no rule of that kind. */
maploc_status ml_match_rules(ml_draft *draft, ml_rule_kind kind, const ml_rule ***winners);
const ml_rule *ml_last_of_chain(const ml_draft *draft, ml_rule_kind kind, const ml_rule *first);
maploc_status ml_fail_unmatched(ml_draft *draft, ml_rule_kind kind, const ml_rule *rule);

/* names.c */
maploc_status ml_rename(ml_draft *draft);
maploc_status ml_keep_only(ml_draft *draft);

/* cast.c */
maploc_status ml_cast(ml_draft *draft);
bool ml_can_cast(maploc_dtype from);
maploc_status ml_remeasure(ml_draft *draft, maploc_tensor *tensor);

/* bind.c. The check needs the buffers. */
maploc_status ml_bind(ml_draft *draft);
maploc_status ml_check_bindings(ml_draft *draft);

/* cut.c */
maploc_status ml_cut_tensors(ml_draft *draft);
maploc_status ml_check_expansion(ml_draft *draft);

/* locate.c: map_location, then place. */
maploc_status ml_locate(ml_draft *draft, const ml_map *map);

/* spread.c: auto, balanced and round-robin. */
maploc_status ml_spread(ml_draft *draft, ml_map_form form);

/* fallback.c: for devices that are full. */
maploc_status ml_fall_back(ml_draft *draft);

/* buffers.c. Appends the buffers of one storage to the work, and points its tensors at them. */
maploc_status ml_add_buffers(ml_draft *draft, size_t storage);
bool ml_saved_on_meta(const ml_storage *storage);

/* rooms.c. ml_measure makes the buffers and slabs anew, and sets what each room has used. */
void ml_rooms_begin(ml_draft *draft);
maploc_status ml_count_gpus(ml_draft *draft);
maploc_status ml_ask_free_memory(ml_draft *draft, ml_room *room);
maploc_status ml_measure(ml_draft *draft);
maploc_status ml_check_budgets(ml_draft *draft);

/* NULL for meta, and for a device that is unset or absent. */
ml_room *ml_room_of(ml_draft *draft, maploc_device device);

/* Gives "cuda" its index. Counts the GPUs if the device is one. */
maploc_status ml_resolve(ml_draft *draft, maploc_device *device, bool *present);

/* absent.c. `device` is unset for a saved tag that is no device of ours. `map` is NULL unless it
 * chose the device. */
maploc_status ml_fail_absent(ml_draft *draft, const maploc_tensor *tensor, maploc_device device,
                             const ml_map *map);
maploc_status ml_fail_absent_fallback(ml_draft *draft, const char *reason);

#endif
