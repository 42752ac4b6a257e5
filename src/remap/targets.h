/* What a map_location makes of each device in a file. */
#ifndef ML_REMAP_TARGETS_H
#define ML_REMAP_TARGETS_H

#include "write/retag.h"

typedef enum ml_role {
    ML_ROLE_STORAGE, /* it says where a tensor is */
    ML_ROLE_VALUE    /* it stands in code, an attribute or a constant */
} ml_role;

/* What becomes of "cpu" where the map_location is a single device. A dict moves "cpu" only if it
 * has that key. */
typedef enum ml_host_rule {
    ML_HOST_BY_ROLE, /* storages move, and values stay */
    ML_HOST_MOVES,
    ML_HOST_STAYS
} ml_host_rule;

typedef struct ml_targets {
    ml_retag retag;
    ml_host_rule host;

    /* What the lookups have met. */
    bool matched, meta_stayed;
    uint64_t changes; /* how many have given another device */
    ml_tag first_saved;
} ml_targets;

/* Refuses the maps that need a plan. Free the targets after a failure too. */
maploc_status ml_targets_read(maploc_map map, const maploc_policy *policy, const ml_facts *facts,
                              ml_targets *targets, maploc_error *error);
void ml_targets_free(ml_targets *targets);

/* Where a storage with this tag would go; empty if the map does not say. */
ml_tag ml_targets_look_up(const ml_targets *targets, const ml_tag *saved);

/* Leaves `target` empty where the device stays as it is. */
maploc_status ml_target_of(ml_targets *targets, const ml_tag *saved, ml_role role, ml_tag *target,
                           maploc_error *error);

#endif
