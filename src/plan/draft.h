/* A draft is a plan in the making. This lists the stages that work on it, which plan.c runs.
 * layout/ derives tensors from the saved ones, select/ decides which are taken and their shapes,
 * place/ their devices, and work/ turns them into buffers.
 *
 * The stages have these words:
 *
 *     listing     the names that patterns are matched with: see select/listing.h
 *     item        what is known of a tensor that is taken
 *     dependent   a tensor without a name that belongs to another, its owner: the scales or the
 *                 zero points of a weight that is quantized by channel
 *     cut         a tensor that gets a row-major buffer of its own, and is no longer a view
 *     chain       the rules of one kind that have the same pattern, in the order given
 *     retry       planning again after an allocation failed: see plan.c
 *
 * A memory policy is one of the map_locations "auto", "balanced" and "round-robin". */
#ifndef ML_PLAN_DRAFT_H
#define ML_PLAN_DRAFT_H

#include "plan/plan.h"
#include "plan/policy/map.h"
#include "plan/policy/policy.h"
#include "plan/select/listing.h"

/* The rule of a tensor that nothing sends elsewhere. */
#define ML_AS_SAVED "as saved"

/* What the stages know of a tensor besides its maploc_tensor. */
typedef struct ml_item {
    const ml_entry *entry;
    ml_pieces pieces;       /* if it is cut */
    void *address;          /* of its binding */
    size_t next;            /* the next item on its storage, or ML_NOT_FOUND */
    size_t owner;           /* of a dependent; else its own position */
    size_t first_dependent; /* of a named tensor */
    bool cut;               /* it gets a row-major buffer; else it stays a view, with its strides */
    bool dropped;           /* skipped by the callback */
    bool placed, bound;
} ml_item;

/* What a plan may use of the CPU or of a GPU. */
typedef struct ml_budget {
    maploc_device device;
    uint64_t limit;
    const char *limit_name; /* what set it, for messages */
    bool asked;             /* the limit takes the device's free memory into account */
    unsigned refusals;      /* by its allocator */
    uint64_t used;          /* as last measured */
} ml_budget;

typedef struct ml_draft {
    ml_plan *plan;    /* whose arena takes all that lasts */
    ml_arena scratch; /* freed when the plan is made */
    maploc_error *error;
    maploc_options options;
    const maploc_policy *policy; /* an empty one for none. NULL in a retry, like `facts` */
    const ml_facts *facts;
    ml_granularities granularities;

    ml_listing listing;
    bool partial;            /* rules choose among the listing's tensors */
    bool owns_listing_names; /* until the plan takes that table over */

    /* The tensors that are taken, then their dependents in the same order. A tensor's device is
     * unset while a memory policy has yet to choose it. */
    maploc_tensor *tensors;
    ml_item *items;
    size_t named_count, count;
    const ml_table *taken_names; /* to the first tensor of that name */
    size_t *first_items;         /* for each storage that has any, in the order of the file */
    size_t storage_count;
    const maploc_binding **bindings; /* for each named tensor; NULL without any */

    ml_budget cpu;
    ml_budget *gpus; /* NULL until they are counted */
    size_t gpu_count;
    int current_gpu;
    const char *no_gpu_reason;
    maploc_device fallback; /* unset for none */
} ml_draft;

static inline const ml_storage *ml_storage_of(const ml_draft *draft, const ml_item *item) {
    return ml_storage_in(draft->plan->catalog, item->entry);
}

/* Where a listing's names and entries are allocated. A plan that takes only some tensors copies
 * theirs later, so the rest can be scratch. With a fallback they must last, since a retry looks at
 * all names again. */
static inline ml_arena *ml_listing_arena(ml_draft *draft) {
    bool lasts = !draft->partial || draft->fallback.type != MAPLOC_DEVICE_UNSET;
    return lasts ? &draft->plan->arena : &draft->scratch;
}

/* ---- layout/ ---- */

maploc_status ml_lay_out(ml_draft *draft);

/* Starts a failure's message with the step at this position, and gives `status`. */
maploc_status ml_blame_step(ml_draft *draft, size_t position, maploc_status status);

/* ---- select/ ---- */

/* rules.c. Gives for each named tensor the first rule of the chain that wins it, or NULL where no
 * rule matches. The array itself is NULL where the policy has no rule of that kind. */
maploc_status ml_match_rules(ml_draft *draft, ml_rule_kind kind, const ml_rule ***winners);

/* Fills an empty vector with the rising positions in the listing that any such rule takes. */
maploc_status ml_find_matches(ml_draft *draft, ml_rule_kind kind, ml_positions *found);
const ml_rule *ml_last_of_chain(const ml_draft *draft, ml_rule_kind kind, const ml_rule *first);
maploc_status ml_fail_unmatched(ml_draft *draft, ml_rule_kind kind, const ml_rule *rule);

/* relist.c. Replaces the listing's items with these, which it borrows. `origins` gives for each the
 * position in the old listing that it comes from; NULL means the same positions. Two items with one
 * name are an error, unless the old listing had that duplicate too. */
maploc_status ml_relist(ml_draft *draft, ml_listed *items, const size_t *origins, size_t count);

/* Notes that a saved tensor is gone from the listing, so that its storage is not read whole. */
maploc_status ml_listing_note_gone(ml_draft *draft, const ml_entry *entry);

/* rename.c, take.c */
maploc_status ml_take_root(ml_draft *draft);
maploc_status ml_rename(ml_draft *draft);
maploc_status ml_take(ml_draft *draft);

/* cast.c */
maploc_status ml_cast(ml_draft *draft);
bool ml_can_cast(maploc_dtype from);
/* Sets numel, nbytes and contiguous anew, after a change of dtype or shape. */
maploc_status ml_remeasure(ml_draft *draft, maploc_tensor *tensor);

/* bind.c. ml_bind attaches the bindings. Their sizes and overlaps are validated later, when the
 * buffers show which tensors are tied and so may share memory. */
maploc_status ml_bind(ml_draft *draft);
maploc_status ml_validate_bindings(ml_draft *draft);

/* cut.c, and sources.c after it */
maploc_status ml_cut_tensors(ml_draft *draft);
maploc_status ml_list_sources(ml_draft *draft);

/* ---- place/ ---- */

/* locate.c: map_location, then place. */
maploc_status ml_locate(ml_draft *draft, const ml_map *map);

/* spread.c: auto, balanced and round-robin. */
maploc_status ml_spread(ml_draft *draft, ml_map_form form);

/* fallback.c: for devices that are full. */
maploc_status ml_fall_back(ml_draft *draft);

/* budgets.c. ml_measure makes the buffers and slabs anew, and sets what each device has used. */
void ml_budgets_begin(ml_draft *draft);
maploc_status ml_count_gpus(ml_draft *draft);
maploc_status ml_ask_free_memory(ml_draft *draft, ml_budget *budget);
maploc_status ml_measure(ml_draft *draft);
maploc_status ml_enforce_budgets(ml_draft *draft);

/* NULL for meta, and for a device that is unset or absent. */
ml_budget *ml_budget_of(ml_draft *draft, maploc_device device);

/* Gives the current GPU its index. Counts the GPUs if the device is one. */
maploc_status ml_resolve(ml_draft *draft, maploc_device *device, bool *present);

/* absent.c. `device` is unset for a saved tag that is no device of ours. `map` is NULL unless it
 * chose the device. */
maploc_status ml_fail_absent(ml_draft *draft, const maploc_tensor *tensor, maploc_device device,
                             const ml_map *map);
maploc_status ml_fail_absent_fallback(ml_draft *draft, const char *reason);

/* ---- work/ ---- */

/* buffers.c. Appends the buffers of the storage with this first item to the work, and points its
 * tensors at them. */
maploc_status ml_add_buffers(ml_draft *draft, size_t first_item);

/* expansion.c */
maploc_status ml_limit_expansion(ml_draft *draft);

/* ---- warnings.c ---- */

/* `name` is that of a tensor, or NULL. */
maploc_status ml_warn(ml_draft *draft, maploc_finding_kind kind, const char *name,
                      const char *format, ...) ML_PRINTF(4);
maploc_status ml_warn_of_draft(ml_draft *draft, const ml_map *map);

/* Tensors that share one warning. */
typedef struct ml_tally {
    const maploc_tensor *first;
    size_t count;
} ml_tally;

typedef struct ml_tally_text {
    char text[240];
} ml_tally_text;

void ml_tally_add(ml_tally *tally, const maploc_tensor *tensor);

/* Such as `"fc.weight" and 3 more`. */
ml_tally_text ml_tally_name(const ml_tally *tally);

/* ---- publish.c ---- */

/* The last stage: a draft's tensors and devices become the plan's. */
maploc_status ml_publish(ml_draft *draft);

/* Fills an empty table. This and the next give false when out of memory. */
bool ml_index_names(ml_table *names, const maploc_tensor *tensors, size_t count);

/* Makes a draft for a retry. The arrays that a retry changes are copied into the arena, and the
 * others are shared. */
bool ml_draft_copy(const ml_draft *draft, ml_draft *copy, ml_arena *arena);

#endif
