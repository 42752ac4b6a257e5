/* A strict simulated CUDA Runtime, linked in place of the real one. It defines the functions of
 * <cuda_runtime_api.h> that the library and its tests call, and takes every liberty that the API
 * allows, so that code which works by luck on a GPU fails here:
 *
 * - The host faults when it touches device memory.
 * - Queued work happens only when something waits for it. A copy from page-locked memory reads its
 *   source then; one from pageable memory reads it at once, and still lands late.
 * - Each call that needs a context creates one on its thread's device, which starts as 0.
 * - cudaFree waits for all of its GPU's work, and cudaFreeHost for that of every GPU.
 * - While a graph is captured, allocations, frees and waits fail and spoil it, unless their
 * thread's capture mode is relaxed.
 * - What the API forbids, and what a library must not do to its host program, is noted as misuse.
 *
 * This header is the tests' side of it. A program that never calls sim_reset gets its GPUs from
 * MAPLOC_SIMULATED_GPUS, their sizes in MiB ("1024,1024"), and exits with SIM_EXIT_UNCLEAN if it
 * leaves a leak or misuse. */
#ifndef TESTS_SIMULATED_SIMULATED_H
#define TESTS_SIMULATED_SIMULATED_H

#include <cuda_runtime_api.h>

#include <stdbool.h>
#include <stdint.h>

enum {
    SIM_MAX_GPUS = 8,
    SIM_EXIT_UNCLEAN = 70
};

typedef struct sim_gpu {
    uint64_t total_bytes;
    uint64_t used_bytes, peak_bytes; /* rounded up as the driver does */
    uint64_t asked_bytes;            /* of all its cudaMalloc calls that succeeded */
    uint64_t first_copy, last_copy;  /* places, from 1, in the order that copies were queued */
    uint64_t pending_copies;
    bool has_context;
} sim_gpu;

typedef struct sim_record {
    sim_gpu gpus[SIM_MAX_GPUS];
    uint64_t calls;
    uint64_t copies, pageable_copies, pending_copies;
    uint64_t copied_rows; /* one for each copy that has no pitch */
    uint64_t pinned_bytes, peak_pinned_bytes;
    uint64_t pinnings, streams_made;
    uint64_t spinning_waits;     /* for unfinished work, and not through an event that blocks */
    int most_gpus_busy;          /* with copies pending at one moment */
    int blocks, streams, events; /* made and not yet freed */
    int misuses;
    char first_misuse[200];
} sim_record;

/* Frees and forgets everything, and gives the machine these GPUs. With none it has no driver. */
void sim_reset(int gpus, uint64_t bytes_each);

/* How a machine may differ from the usual. sim_reset ends them. */
typedef struct sim_quirks {
    cudaError_t refusal_of_gpu_0; /* what making a context there gives: it is full, or taken */
    bool lazy_contexts;           /* cudaSetDevice makes none, as in CUDA 11 */
    int old_driver;               /* its version, such as 10020 */
    bool integrated; /* the page cache has all free memory, and gives way to allocations */
} sim_quirks;

void sim_set_quirks(sim_quirks quirks);

sim_record sim_look(void);
bool sim_is_pinned(const void *address);

/* False, after saying why on stderr, if there was misuse or anything is not freed. */
bool sim_is_clean(void);

/* From now on, the calls of this name (NULL: all) fail with `code`. A wait that fails loses the
 * work that it waited for; a free that fails still frees. */
void sim_fail(const char *name, cudaError_t code);

/* From now on, a call fails with what `verdict` gives for its name. */
void sim_fail_by(cudaError_t (*verdict)(const char *name));

/* Makes each copy take this long, during which other threads go on. */
void sim_delay_copies(unsigned microseconds);

/* Whether this thread is inside the runtime, whose own allocations are not the library's. */
bool sim_is_inside(void);

#endif
