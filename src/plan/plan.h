/* The planner: a catalog, a map_location, a policy and facts about devices give a plan. It reads
 * no file and asks no device itself. */
#ifndef ML_PLAN_PLAN_H
#define ML_PLAN_PLAN_H

#include "base/granularity.h"
#include "catalog/catalog.h"
#include "plan/work/buffer.h"

/* Asked on the calling thread, and only when the answer matters: a plan for the CPU asks nothing,
 * and gpu_bytes, which creates a context, only of GPUs that a memory policy considers. */
typedef struct ml_facts {
    ml_granularities granularities;
    /* With a count of 0, `reason` may be given a message that says why. */
    int (*gpu_count)(void *context, maploc_error *reason);
    int (*current_gpu)(void *context);
    maploc_status (*gpu_bytes)(void *context, int gpu, uint64_t *usable, maploc_error *error);
    bool assumed; /* gpu_bytes is plain data, so it bounds every plan */
    void *context;
} ml_facts;

typedef struct ml_device_use {
    maploc_device device;
    uint64_t nbytes; /* the sum of its slabs */
} ml_device_use;

/* Whose a dependent tensor is. */
typedef struct ml_link {
    size_t owner;
    ml_dependence role;
} ml_link;

/* Immutable once made. A checkpoint keeps a reference, for the names, shapes and values. */
typedef struct ml_plan {
    ml_shared shared;
    ml_arena arena;
    ml_catalog *catalog; /* a reference */

    /* The named tensors, then their dependents, in the same order.
     * `storage` is a position in work.buffers, and `offset` counts from that buffer's start. */
    maploc_tensor *tensors;
    size_t named_count, tensor_count;
    const ml_link *links;  /* one for each dependent */
    const ml_table *names; /* to the first tensor of that name */
    ml_name_order order;

    maploc_report *warnings; /* a retry's are those of `earlier` */

    ml_work work;
    uint64_t reuses;        /* how often its layout can use a saved tensor anew */
    ml_device_use *devices; /* those with a tensor: GPUs in order, the CPU, meta */
    size_t device_count;

    /* The planner's own. */
    void *arrays; /* one allocation for all that has an element per tensor or storage */
    size_t array_bytes;
    ml_piece *runs;               /* the piece of each buffer that is one run */
    ml_table taken_names;         /* where the catalog's do not serve */
    ml_table kept_names;          /* where the callback skipped some of those */
    const ml_layer **layers;      /* of each named tensor; NULL if the file records none */
    const struct ml_draft *draft; /* to plan again from; NULL without a fallback */
    struct ml_plan *earlier;      /* a reference to the plan whose text and shapes a retry uses */
} ml_plan;

/* `options` have been through ml_options_read. The caller puts the file's name on errors. */
maploc_status ml_plan_make(ml_catalog *catalog, maploc_map map, const maploc_options *options,
                           const ml_facts *facts, ml_plan **plan, maploc_error *error);

/* After `full` refused a slab, having granted `granted` bytes: plans again with a lower budget
 * there, without the map, the policy or the facts. Leaves `*again` NULL where no fallback was asked
 * for or none can help. Repeating this ends after a few rounds. */
maploc_status ml_plan_retry(const ml_plan *plan, maploc_device full, uint64_t granted,
                            ml_plan **again, maploc_error *error);

void ml_plan_release(ml_plan *plan);

#endif
