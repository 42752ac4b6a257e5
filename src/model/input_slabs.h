/* The memory of copied inputs. A caller may free an input while its kernels still read it, and
 * only the runtime's own free can tell when they are done: it waits for all of the GPU's work.
 *
 * So that few frees wait, the checkpoint holds the GPU slabs that inputs lie in, and uses each byte
 * of them once. When it holds too much, it lets go of them all with the next input's free. */
#ifndef ML_MODEL_INPUT_SLABS_H
#define ML_MODEL_INPUT_SLABS_H

#include "model/hold.h"

#include <pthread.h>

enum {
    ML_MOST_INPUT_SLABS = 32
};

typedef struct ml_input_slabs {
    pthread_mutex_t lock;
    size_t count, nbytes;
    ml_hold *unused; /* the part of each that no input has had; NULL while there is none */
    maploc_device devices[ML_MOST_INPUT_SLABS];
} ml_input_slabs;

/* Gives a buffer that is not filled yet. Threads may share `slabs` for this call. */
maploc_status ml_input_slabs_take(ml_input_slabs *slabs, maploc_device device, size_t nbytes,
                                  const maploc_options *options, maploc_buffer **buffer,
                                  maploc_error *error);

/* Frees those in which no input is left. Each of the others goes with its last input. */
void ml_input_slabs_drop(ml_input_slabs *slabs);

#endif
