/* The tensors of an index, a plan or a checkpoint, with what they take on each device. */
#ifndef CLI_LISTING_LISTING_H
#define CLI_LISTING_LISTING_H

#include "commands.h"

typedef struct listed_tensor {
    const maploc_tensor *tensor;
    maploc_device_text device_name;
    bool has_digest;
    uint32_t digest;
} listed_tensor;

typedef struct device_total {
    const listed_tensor *first; /* a tensor that is on it */
    size_t tensor_count;
    uint64_t nbytes; /* that its tensors span, shared bytes counted once */
} device_total;

typedef struct listing {
    command_set source;      /* INSPECT, PLAN or LOAD */
    const maploc_plan *plan; /* for PLAN */
    size_t without_checksum; /* for LOAD */
    bool has_digests;
    listed_tensor *tensors;
    size_t count;
    device_total *devices;
    size_t device_count;
} listing;

/* The caller frees each with listing_free. `choice` is NULL for all of the index, or a plan without
 * renames, whose tensors alone are listed. */
listing list_index(const maploc_index *index, const maploc_plan *choice);
listing list_plan(const maploc_plan *plan);
listing list_checkpoint(const maploc_checkpoint *model);
void listing_free(listing *list);

/* Where it is or will be; in an index, its saved tag. */
const char *listed_device(const listed_tensor *listed);

/* The addresses of the list's tensors, sorted by a qsort comparison. The caller frees them. */
listed_tensor **listing_sorted(const listing *list, int (*compare)(const void *, const void *));

#endif
