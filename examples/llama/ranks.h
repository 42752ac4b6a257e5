/* The processes that share the model: one alone, or with HAVE_MPI those that mpirun starts. */
#ifndef EXAMPLES_LLAMA_RANKS_H
#define EXAMPLES_LLAMA_RANKS_H

#include <stddef.h>

void ranks_begin(int *rank, int *world);
void ranks_end(void);

/* Replaces each rank's values with their sum over all ranks. */
void ranks_add_up(float *values, int count);

/* Prints the message and ends all ranks: one that merely left would keep the others waiting. */
_Noreturn void stop(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Zeroed memory, or a stop. */
void *allocate(size_t count, size_t size);

#endif
