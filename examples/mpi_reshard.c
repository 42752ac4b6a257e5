/* Any topology from any other. However many ranks saved a linear layer, and however they split it,
 * each rank here loads its columns of the weight. The ranks' products add up to the layer's output,
 * which rank 0 checks against a single process. The example's layer was saved on 4 ranks, by rows.
 *
 *     mpirun -n 3 mpi_reshard FILE LAYER
 */
#include "common/mpi_ranks.h"
#include "common/show.h"

#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

/* Only now are the ranks' files opened, and only those that hold a part of these columns. */
static maploc_checkpoint *load_columns(const maploc_index *index, const char *layer, int rank,
                                       int world) {
    maploc_policy *policy = maploc_policy_new();
    if (!policy) stop("out of memory");
    maploc_policy_rename(policy, layer, "layer", 0);
    maploc_policy_only(policy, "layer.weight", 0);
    maploc_policy_slice(policy, "layer.weight", 1, 0);
    maploc_policy_rank(policy, rank, world);
    maploc_policy_cast(policy, "layer.weight", MAPLOC_FLOAT32, 0);

    maploc_checkpoint *model = load_or_stop(index, maploc_cpu(), policy);
    const maploc_tensor *weight = maploc_tensor_at(model, 0);
    if (weight->ndim != 2 || weight->dtype != MAPLOC_FLOAT32)
        stop("LAYER must name a linear layer");
    return model;
}

/* The weight times its part of the input cos 0, cos 1, cos 2..., which starts at `first`. */
static double *multiply(const maploc_tensor *weight, int64_t first) {
    double *y = allocate((size_t)weight->shape[0], sizeof *y);
    const float *values = weight->data;
    for (int64_t column = 0; column < weight->shape[1]; column++) {
        double x = cos((double)(first + column));
        for (int64_t row = 0; row < weight->shape[0]; row++)
            y[row] += values[row * weight->stride[0] + column * weight->stride[1]] * x;
    }
    return y;
}

static bool equals_single_process(const maploc_index *index, const char *layer, const double *sum) {
    maploc_checkpoint *whole = load_columns(index, layer, 0, 1);
    const maploc_tensor *weight = maploc_tensor_at(whole, 0);
    double *expected = multiply(weight, 0);
    size_t equal = 0, count = (size_t)weight->shape[0];
    for (size_t i = 0; i < count; i++)
        equal += fabs(sum[i] - expected[i]) <= 1e-9 * (1 + fabs(expected[i]));
    printf("%zu of %zu outputs equal those of a single process\n", equal, count);
    free(expected);
    maploc_close(whole);
    return equal == count;
}

int main(int argc, char **argv) {
    if (argc != 3) return show_usage(argv[0], "FILE LAYER");
    int rank, world;
    join_ranks(&argc, &argv, &rank, &world);

    maploc_error error;
    maploc_index *index = maploc_open(argv[1], NULL, &error);
    if (!index) stop(error.message);
    maploc_checkpoint *model = load_columns(index, argv[2], rank, world);
    const maploc_tensor *weight = maploc_tensor_at(model, 0);
    int64_t end;
    MPI_Scan(&weight->shape[1], &end, 1, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
    int64_t first = end - weight->shape[1];
    printf("rank %d: %lld columns from %lld on\n", rank, (long long)weight->shape[1],
           (long long)first);
    fflush(stdout);

    double *y = multiply(weight, first);
    MPI_Allreduce(MPI_IN_PLACE, y, (int)weight->shape[0], MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    bool equal = rank != 0 || equals_single_process(index, argv[2], y);

    free(y);
    maploc_close(model);
    maploc_index_close(index);
    MPI_Finalize();
    return equal ? 0 : 1;
}
