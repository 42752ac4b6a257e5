/* Tensor parallelism: each rank loads only its rows of a linear layer, onto its local GPU or the
 * CPU, and together they compute the layer. Rank 0 then checks them against a single process.
 *
 *     mpirun -n 4 mpi_layer CHECKPOINT LAYER
 *     mpirun -n 4 mpi_layer s3://BUCKET/FOLDER LAYER
 */
#include "common/linear.h"
#include "common/mpi_ranks.h"
#include "common/show.h"

#include <math.h>
#include <mpi.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef HAVE_REMOTE
#include <maploc/remote.h>
#endif

static atomic_size_t nbytes_read; /* reads come from several threads */

typedef struct layer {
    maploc_checkpoint *model;
    const maploc_tensor *weight, *bias;
} layer;

static void count_bytes(uint64_t nbytes, void *unused) {
    (void)unused;
    nbytes_read += (size_t)nbytes;
}

static maploc_status read_counted(const maploc_store_file *file, void *buffer, size_t nbytes,
                                  uint64_t offset, maploc_store_call *call, void *user) {
    count_bytes(nbytes, NULL);
    return maploc_local_store()->read(file, buffer, nbytes, offset, call, user);
}

/* maploc_remote_open alone would do. The rest shows how little a rank reads. */
static maploc_index *open_counted(const char *location, maploc_error *error) {
#ifdef HAVE_REMOTE
    maploc_remote_options remote = {.size = sizeof remote, .on_request = count_bytes};
    if (maploc_remote_is_url(location)) return maploc_remote_open(location, NULL, &remote, error);
#endif
    maploc_store store = *maploc_local_store();
    store.size = sizeof store;
    store.read = read_counted;
    return maploc_open_store(&store, location, NULL, error);
}

/* The ranks of one machine take its GPUs in turn. */
static maploc_device local_device(void) {
    MPI_Comm machine;
    int local_rank, gpus = linear_gpu_count();
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
    MPI_Comm_rank(machine, &local_rank);
    MPI_Comm_free(&machine);
    return gpus > 0 ? maploc_cuda(local_rank % gpus) : maploc_cpu();
}

static layer load_rows(const maploc_index *index, const char *name, maploc_device device, int rank,
                       int world) {
    maploc_policy *policy = maploc_policy_new();
    if (!policy) stop("out of memory");
    maploc_policy_rename(policy, name, "layer", 0);
    maploc_policy_only(policy, "layer", 0);
    maploc_policy_slice(policy, "layer", 0, 0);
    maploc_policy_rank(policy, rank, world);
    maploc_policy_cast(policy, "layer", MAPLOC_FLOAT32, 0);

    layer rows = {.model = load_or_stop(index, device, policy)};
    rows.weight = maploc_find(rows.model, "layer.weight");
    rows.bias = maploc_find(rows.model, "layer.bias");
    if (!rows.weight || !rows.bias || rows.weight->ndim != 2 ||
        rows.weight->dtype != MAPLOC_FLOAT32 || rows.bias->dtype != MAPLOC_FLOAT32 ||
        rows.bias->numel != (size_t)rows.weight->shape[0])
        stop("LAYER must name a linear layer with a weight and a bias");
    return rows;
}

/* The layer's output for the input cos 0, cos 1, cos 2... */
static float *forward(layer rows) {
    size_t columns = (size_t)rows.weight->shape[1];
    float *x = allocate(columns, sizeof *x), *y = allocate(rows.bias->numel, sizeof *y);
    for (size_t i = 0; i < columns; i++) x[i] = cosf((float)i);
    if (!linear(rows.model, rows.weight, rows.bias, x, y)) stop("cannot compute the layer");
    free(x);
    return y;
}

/* Every rank's outputs, end to end. The last ranks may have fewer, or none. */
static float *gather(const float *mine, int count, int world) {
    int *counts = allocate((size_t)world, sizeof *counts);
    int *starts = allocate((size_t)world + 1, sizeof *starts);
    MPI_Allgather(&count, 1, MPI_INT, counts, 1, MPI_INT, MPI_COMM_WORLD);
    for (int rank = 0; rank < world; rank++) starts[rank + 1] = starts[rank] + counts[rank];
    float *all = allocate((size_t)starts[world], sizeof *all);
    MPI_Allgatherv(mine, count, MPI_FLOAT, all, counts, starts, MPI_FLOAT, MPI_COMM_WORLD);
    free(counts);
    free(starts);
    return all;
}

static bool equals_single_process(const maploc_index *index, const char *name, const float *all) {
    layer whole = load_rows(index, name, maploc_cpu(), 0, 1);
    float *expected = forward(whole);
    size_t wrong = 0, count = whole.bias->numel;
    printf("output:");
    for (size_t i = 0; i < count; i++) {
        if (i < 10) printf(" %.4f", all[i]);
        /* A GPU adds in another order. */
        wrong += !(fabsf(all[i] - expected[i]) <= 1e-3f * (1 + fabsf(expected[i])));
    }
    printf("\n%zu of %zu outputs equal those of a single process\n", count - wrong, count);
    free(expected);
    maploc_close(whole.model);
    return wrong == 0;
}

int main(int argc, char **argv) {
    if (argc != 3) return show_usage(argv[0], "CHECKPOINT LAYER");
    int rank, world;
    join_ranks(&argc, &argv, &rank, &world);

    maploc_error error;
    maploc_index *index = open_counted(argv[1], &error);
    if (!index) stop(error.message);
    size_t index_bytes = nbytes_read;
    layer rows = load_rows(index, argv[2], local_device(), rank, world);
    printf("rank %d: %zu rows on %s, read %zu bytes of weights and %zu to index the file\n", rank,
           rows.bias->numel, maploc_device_name(rows.weight->device).text,
           nbytes_read - index_bytes, index_bytes);
    fflush(stdout);

    float *mine = forward(rows);
    float *all = gather(mine, (int)rows.bias->numel, world);
    bool equal = rank != 0 || equals_single_process(index, argv[2], all);

    free(all);
    free(mine);
    maploc_close(rows.model);
    maploc_index_close(index);
    MPI_Finalize();
    return equal ? 0 : 1;
}
