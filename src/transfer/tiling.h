/* Where a piece that is not a run is cut into tiles, each of which is read as one run of bytes.
 *
 * A tile steps over the gaps between its rows where they are small, or where other pieces want what
 * lies in them. The column thirds of a matrix are thus cut at the same rows, and share each read.
 */
#ifndef ML_TRANSFER_TILING_H
#define ML_TRANSFER_TILING_H

#include "base/table.h"
#include "base/vector.h"
#include "piece/box.h"
#include "plan/work/buffer.h"

/* How much the pieces that are not runs want of each record. A zeroed one is empty. */
typedef struct ml_demands {
    ml_table records; /* from the address of each to its item */
    ML_VECTOR(struct ml_demand) items;
} ml_demands;

/* False without memory. */
bool ml_demands_add(ml_demands *demands, const ml_work *work);
void ml_demands_free(ml_demands *demands);

/* A tile takes `rows` positions of `axis`, and all of the axes inside it, which span `inner`
 * elements. */
typedef struct ml_tiling {
    size_t axis;
    uint64_t rows, inner;
} ml_tiling;

static inline uint64_t ml_tile_span(const ml_axis *axis, uint64_t rows, uint64_t inner) {
    return (rows - 1) * axis->from + inner;
}

/* For a piece that was added, and its box in origin order. */
ml_tiling ml_tiling_choose(const ml_demands *demands, const ml_piece *piece, const ml_box *box);

#endif
