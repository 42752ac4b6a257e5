/* What the examples that split a layer among MPI's ranks share. */
#ifndef EXAMPLES_COMMON_MPI_RANKS_H
#define EXAMPLES_COMMON_MPI_RANKS_H

#include <maploc/maploc.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

/* The library's threads make no MPI call. */
static inline void join_ranks(int *argc, char ***argv, int *rank, int *world) {
    int threading;
    MPI_Init_thread(argc, argv, MPI_THREAD_FUNNELED, &threading);
    MPI_Comm_rank(MPI_COMM_WORLD, rank);
    MPI_Comm_size(MPI_COMM_WORLD, world);
}

/* A rank that merely left would keep the others waiting. */
static inline _Noreturn void stop(const char *message) {
    fprintf(stderr, "%s\n", message);
    MPI_Abort(MPI_COMM_WORLD, 1);
    exit(1);
}

static inline void *allocate(size_t count, size_t size) {
    void *memory = calloc(count + 1, size);
    if (!memory) stop("out of memory");
    return memory;
}

/* Takes the policy. */
static inline maploc_checkpoint *load_or_stop(const maploc_index *index, maploc_device device,
                                              maploc_policy *policy) {
    maploc_options options = MAPLOC_OPTIONS_INIT;
    options.policy = policy;
    maploc_error error;
    maploc_checkpoint *model =
        maploc_load_index(index, maploc_map_device(device), &options, &error);
    maploc_policy_free(policy);
    if (!model) stop(error.message);
    return model;
}

#endif
