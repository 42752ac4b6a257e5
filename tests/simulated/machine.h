/* The state that the simulated runtime's files share. One lock guards it. */
#ifndef TESTS_SIMULATED_MACHINE_H
#define TESTS_SIMULATED_MACHINE_H

#include "simulated/simulated.h"

enum {
    SIM_HOST = -1
};

extern sim_record sim_state;
extern sim_quirks sim_machine;

/* A call takes the lock with one of the first three, which give the failure due, and ends with the
 * last. */
cudaError_t sim_begin(const char *name);
cudaError_t sim_begin_in_context(const char *name);
cudaError_t sim_begin_unsafe(const char *name); /* in a context, and forbidden during a capture */
cudaError_t sim_end(cudaError_t result);

/* Notes what the running call did wrong, and gives `result`. */
cudaError_t sim_misuse(cudaError_t result, const char *what);

int sim_current_gpu(void);
void *sim_zeroed(size_t nbytes);

void sim_lock(void);
void sim_unlock(void);
void sim_await_change(void);
void sim_announce_change(void);

/* From cudaMalloc, or from cudaHostAlloc where `gpu` is SIM_HOST. */
typedef struct sim_block {
    struct sim_block *next;
    char *address; /* what the program holds */
    char *bytes;   /* where the contents are */
    size_t nbytes;
    int gpu;
    bool portable;
    int pinned_by;
    uint64_t pending; /* queued work that touches it */
} sim_block;

/* The block that holds this address; NULL for pageable memory. */
sim_block *sim_block_at(const void *address);
void sim_forget_blocks(void);

typedef struct sim_side {
    sim_block *block;
    char *bytes;
    size_t pitch;
} sim_side;

/* A host function, a copy, or else a fill with `value`. */
typedef struct sim_work {
    struct sim_work *next;
    uint64_t number; /* in the order that all work was queued */
    cudaHostFn_t function;
    void *argument;
    sim_side to, from;
    size_t width, rows;
    int value;
    char *snapshot; /* of a pageable source; owned */
} sim_work;

/* Turns a handle into its stream, and gives the stream's GPU. */
cudaError_t sim_find_stream(cudaStream_t *stream, int *gpu);
void sim_queue(cudaStream_t stream, const sim_work *work);
void sim_finish_work_of(int gpu); /* SIM_HOST: of every GPU */
void sim_forget_streams(void);
void sim_forget_capture(void);

#endif
