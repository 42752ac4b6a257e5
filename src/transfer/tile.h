/* Takes a tile, whose bytes are in memory, apart into lines: runs of its result.
 *
 * The transpose of a 2x3 matrix is 3 lines of 2 elements, which stand 3 apart in the origin. Larger
 * ones are first turned, a strip of columns at a time, so that each line is read without gaps. */
#ifndef ML_TRANSFER_TILE_H
#define ML_TRANSFER_TILE_H

#include "piece/box.h"
#include "transfer/convert.h"

#define ML_STRIP_BYTES (256 * ML_KIB)

/* Puts a line at element `to` of the result. */
typedef maploc_status (*ml_line_writer)(void *context, const ml_line *line, uint64_t to,
                                        maploc_error *error);

typedef struct ml_tile {
    ml_box box;
    const unsigned char *from; /* its first element */
    size_t element_size;
    uint64_t to;
    const float *factor; /* of its first element, or NULL */

    size_t longest_line;
    bool in_order;        /* the lines are to follow each other as they do in the result */
    unsigned char *strip; /* ML_STRIP_BYTES to work in */
    ml_line_writer write, write_turned; /* the second takes the lines out of the strip */
    void *context;
} ml_tile;

/* Changes the box. */
maploc_status ml_tile_write(ml_tile *tile, maploc_error *error);

#endif
