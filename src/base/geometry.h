/* Shapes and strides. */
#ifndef ML_BASE_GEOMETRY_H
#define ML_BASE_GEOMETRY_H

#include <maploc/maploc.h>

/* Sets numel, nbytes and contiguous from dtype, ndim, shape, stride and offset. False if one of
 * those is negative, or if nbytes or the byte at which the tensor ends is past int64_t. */
bool ml_tensor_measure(maploc_tensor *tensor);

/* For a measured tensor: the bytes from its first element to the end of its last; 0 if empty. */
uint64_t ml_tensor_span_bytes(const maploc_tensor *tensor);

/* For a measured tensor with elements: the bytes from the start of its storage to its first. */
uint64_t ml_tensor_offset_bytes(const maploc_tensor *tensor);

/* Takes a dimension as PyTorch does, a negative one from the end. False if it has no such. */
bool ml_tensor_dim(const maploc_tensor *tensor, int given, size_t *dim);

/* A rank's part of `length`, as torch.chunk deals it: all get the rounded-up share until nothing is
 * left. */
void ml_rank_share(uint64_t length, int rank, int world, uint64_t *start, uint64_t *count);

/* Writes PyTorch's contiguous strides. False on overflow or a negative length. */
bool ml_row_major_strides(size_t ndim, const int64_t *shape, int64_t *stride);

/* Whether the tensor has this shape, in which -1 takes any length. */
bool ml_shape_fits(size_t ndim, const int64_t *shape, const maploc_tensor *tensor);

enum {
    ML_LENGTHS_SHOWN = 12
};

typedef struct ml_shape_text {
    char text[ML_LENGTHS_SHOWN * 22 + 8];
} ml_shape_text;

/* Such as "[3, any]", where -1 is given. */
ml_shape_text ml_lengths_name(size_t count, const int64_t *lengths);
ml_shape_text ml_shape_name(const maploc_tensor *tensor);

#endif
