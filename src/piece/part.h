/* Arithmetic on pieces: the pieces of a part of a tensor, put at other strides. Narrowing, joining,
 * permuting and pitched rows are all this one operation, and none reads a byte.
 *
 * Columns 2 to 4 of a 10x8 matrix, as a row-major 10x3 matrix, are the dimensions
 * {length 10, start 0, count 10, stride 3} and {length 8, start 2, count 3, stride 1}. With the
 * strides 1 and 10 they arrive transposed. */
#ifndef ML_PIECE_PART_H
#define ML_PIECE_PART_H

#include "base/arena.h"
#include "base/vector.h"
#include "piece/box.h"

/* One dimension of a row-major tensor. Any shape with the tensor's number of elements will do. */
typedef struct ml_dim {
    uint64_t length;
    uint64_t start, count; /* the positions that are taken */
    uint64_t stride;       /* between them in the result */
    uint64_t scale_stride; /* between their factors, where pieces are about to get a scale */
} ml_dim;

static inline ml_dim ml_whole_dim(uint64_t length, uint64_t stride) {
    return (ml_dim){.length = length, .count = length, .stride = stride};
}

/* Collects the pieces of one result after another. Zero it and set the arena. */
typedef struct ml_assembler {
    ml_arena *arena; /* takes the finished pieces */
    ML_VECTOR(ml_piece) pieces;
    ML_VECTOR(struct ml_fragment) waiting;
    uint64_t splits, taken; /* how often pieces were split, and how many there were */
} ml_assembler;

/* Adds the part that `dims` take of a tensor, with its first element at `to`. Fails with
 * MAPLOC_ERROR_LIMIT where the part falls into far more pieces than the tensor has. */
maploc_status ml_assembler_add(ml_assembler *assembler, ml_pieces tensor, const ml_dim *dims,
                               size_t ndim, uint64_t to, maploc_error *error);

/* Gives what was added, in the arena, and starts the next result. */
maploc_status ml_assembler_finish(ml_assembler *assembler, ml_piece **pieces, size_t *count,
                                  maploc_error *error);
void ml_assembler_free(ml_assembler *assembler);

/* Gives a piece this box, in its simplest form: a run where it is one. False without memory. */
bool ml_piece_set_box(ml_piece *piece, ml_box *box, ml_arena *arena);

#endif
