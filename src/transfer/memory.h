/* The memory that buffers go to, and its owners. */
#ifndef ML_TRANSFER_MEMORY_H
#define ML_TRANSFER_MEMORY_H

#include "base/shared.h"
#include "plan/work/buffer.h"
#include "transfer/workspace.h"

typedef enum ml_memory_kind {
    ML_MEMORY_OWN,     /* from the device's back end */
    ML_MEMORY_PINNED,  /* host memory from the back end of `owner` */
    ML_MEMORY_CALLERS, /* from the caller's allocator */
    ML_MEMORY_MAPPED
} ml_memory_kind;

/* One allocation, freed with its last reference. */
typedef struct ml_memory {
    ml_shared shared;
    ml_memory_kind kind;
    maploc_device owner; /* the device that frees it */
    void *data;
    size_t nbytes;
    maploc_release_fn release;
    void *user;
    struct ml_usage *usage;      /* which parts of it a model uses; NULL until one does */
    maploc_workspace *workspace; /* a reference to the one whose threads free it, or NULL */
    struct ml_memory *next;      /* in a list of unused ones */
} ml_memory;

/* Drops a reference; NULL is fine. `unused` starts as NULL, and gathers those whose last reference
 * is dropped. They are freed together, so that each GPU's frees share one thread. */
void ml_memory_drop(ml_memory *memory, ml_memory **unused);
void ml_memory_free_list(ml_memory *unused);

/* Where one buffer is. */
typedef struct ml_buffer_data {
    unsigned char *data; /* NULL for ML_TO_NOWHERE */
    ml_memory *memory;   /* NULL where the library does not own it */
    bool verified;
    _Atomic uint64_t *overflows; /* see ml_converter; mostly NULL */
} ml_buffer_data;

/* The memory for the buffers of one ml_work, with one reference to each allocation. */
typedef struct ml_allocation {
    ml_buffer_data *buffers; /* one for each buffer */
    ml_memory **memories;    /* those of the slabs, then the mappings */
    size_t memory_count;
    maploc_device full; /* after a failure: the device that refused a slab, else unset */
    uint64_t granted;   /* and the bytes that it gave before */
} ml_allocation;

/* Allocates every slab, maps what is to be mapped, and checks that the caller's memory is on the
 * GPUs that it is said to be on. A failure leaves nothing to free. */
maploc_status ml_allocate(const ml_work *work, const maploc_options *options,
                          ml_allocation *allocation, maploc_error *error);
void ml_allocation_free(ml_allocation *allocation);

#endif
