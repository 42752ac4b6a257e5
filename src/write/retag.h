/* The tags that a map_location gives to a file that is written. Unlike a load's devices, they may
 * be any of PyTorch's, such as "mps", and need not be on this machine. */
#ifndef ML_WRITE_RETAG_H
#define ML_WRITE_RETAG_H

#include "check/tag.h"
#include "plan/plan.h"
#include "plan/policy/map.h"

enum {
    ML_MOST_TAGGED_GPUS = 128 /* PyTorch keeps an index in a signed byte */
};

typedef struct ml_retag {
    ml_map map;
    const char *device; /* the one target; NULL for any other form */
    maploc_device_text device_name;
    const ml_facts *facts;
} ml_retag;

/* The map that counts: the policy's, where the call has none. `policy` may be NULL. */
maploc_map ml_map_or_policys(maploc_map map, const maploc_policy *policy);

/* Free it after a failure too. */
maploc_status ml_retag_read(ml_retag *retag, maploc_map map, const ml_facts *facts,
                            maploc_error *error);
void ml_retag_free(ml_retag *retag);

/* Where a storage with this tag goes; empty unless the map is a device, or a dict that lists it. */
ml_tag ml_retag_look_up(const ml_retag *retag, const ml_tag *saved);

/* The same, but it gives the saved tag in place of an empty one. */
ml_tag ml_retag_apply(const ml_retag *retag, const char *saved);

ml_tag ml_tag_of_device(maploc_device device);

#endif
