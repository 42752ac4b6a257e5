#include "ranks.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef HAVE_MPI
#include <mpi.h>

void ranks_begin(int *rank, int *world) {
    int threading;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &threading);
    MPI_Comm_rank(MPI_COMM_WORLD, rank);
    MPI_Comm_size(MPI_COMM_WORLD, world);
}

void ranks_end(void) {
    MPI_Finalize();
}

void ranks_add_up(float *values, int count) {
    MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

#else

void ranks_begin(int *rank, int *world) {
    *rank = 0;
    *world = 1;
}

void ranks_end(void) {}

void ranks_add_up(float *values, int count) {
    (void)values;
    (void)count;
}

#endif

_Noreturn void stop(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
#ifdef HAVE_MPI
    MPI_Abort(MPI_COMM_WORLD, 1);
#endif
    _Exit(1); /* exit would clean up libraries that the load's threads may still be in */
}

void *allocate(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    if (!memory) stop("out of memory");
    return memory;
}
