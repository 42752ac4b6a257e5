#include "transfer/tile.h"

#include "base/checked.h"
#include "base/error.h"

#include <string.h>

enum {
    CACHE_LINE = 64,
    SHORTEST_TURNED_SIDE = 4,
    LARGEST_TURNED_ELEMENT = 8
};

/* Leaves the axis of the lines last in the box, and gives the way of the factors along it. A block
 * is joined with its neighbours, so that a small one costs no call of its own. */
static ml_factors find_lines(ml_box *box) {
    ml_box_arrange(box, ML_RESULT_ORDER);
    if (box->axes[box->axis_count - 1].to != 1) box->axes[box->axis_count++] = ml_run_axis(1);
    ml_axis *line = &box->axes[box->axis_count - 1];
    ml_factors factors = {.block = line->scale ? 1 : line->length, .stride = line->scale};
    if (line->scale == 0 && box->axis_count > 1 && line[-1].from == line->from * line->length &&
        line[-1].to == line->length) {
        factors.stride = line[-1].scale;
        line[-1] = (ml_axis){line[-1].length * line->length, line->from, 1, 0};
        box->axis_count--;
    }
    box->axes[box->axis_count - 1].scale = 0;
    return factors;
}

static maploc_status write_lines(const ml_tile *tile, ml_factors factors, maploc_error *error) {
    size_t last = tile->box.axis_count - 1;
    ml_line line = {.stride = tile->box.axes[last].from, .factors = factors};
    ml_walk walk;
    ml_walk_start(&walk, tile->box.axes, tile->box.axis_count, tile->longest_line);
    do {
        line.from = tile->from + walk.from * tile->element_size;
        line.count = walk.length;
        if (tile->factor) line.factors.first = tile->factor + walk.scale;
        line.factors.skipped = walk.at[last];
        ML_TRY(tile->write(tile->context, &line, tile->to + walk.to, error));
    } while (ml_walk_next(&walk));
    return MAPLOC_OK;
}

/* The axis along which the origin has no gaps, if turning the tile is worth it; else the
 * number of axes. */
static size_t find_columns(const ml_tile *tile) {
    const ml_box *box = &tile->box;
    const ml_axis *line = &box->axes[box->axis_count - 1];
    if (line->from <= 1 || line->length < SHORTEST_TURNED_SIDE ||
        tile->element_size > LARGEST_TURNED_ELEMENT)
        return box->axis_count;
    for (size_t i = box->axis_count - 1; i-- > 0;) {
        if (box->axes[i].from == 1 && box->axes[i].length >= SHORTEST_TURNED_SIDE) return i;
        if (tile->in_order) break;
    }
    return box->axis_count;
}

/* A matrix within the tile, whose columns become lines. */
typedef struct matrix {
    ml_axis rows, columns;
    ml_factors factors;
    ml_transposer turn;
} matrix;

/* Writes `count` columns from `first` on, of the matrix at this place of the walk. */
static maploc_status write_strip(const ml_tile *tile, const matrix *of, const ml_walk *place,
                                 uint64_t first, size_t count, maploc_error *error) {
    size_t size = tile->element_size;
    size_t longest = ml_min(tile->longest_line, ML_STRIP_BYTES / CACHE_LINE - CACHE_LINE);
    ml_line line = {.stride = 1, .factors = of->factors};
    for (uint64_t row = 0; row < of->rows.length; row += line.count) {
        line.count = ml_min(longest, of->rows.length - row);
        line.factors.skipped = row;
        /* At a pitch that is a power of two, the lines would push each other out of the cache. */
        size_t pitch = line.count * size + CACHE_LINE;
        of->turn(tile->strip, pitch,
                 tile->from + (place->from + row * of->rows.from + first) * size,
                 of->rows.from * size, line.count, count);
        for (uint64_t column = first; column < first + count; column++) {
            line.from = tile->strip + (column - first) * pitch;
            if (tile->factor)
                line.factors.first = tile->factor + place->scale + column * of->columns.scale;
            ML_TRY(tile->write_turned(tile->context, &line,
                                      tile->to + place->to + column * of->columns.to + row, error));
        }
    }
    return MAPLOC_OK;
}

static maploc_status write_turned(ml_tile *tile, size_t columns, ml_factors factors,
                                  maploc_error *error) {
    ml_box *box = &tile->box;
    const matrix of = {box->axes[box->axis_count - 1], box->axes[columns], factors,
                       ml_kernels_at(0)->transpose[__builtin_ctzll(tile->element_size)]};
    memmove(&box->axes[columns], &box->axes[columns + 1],
            (box->axis_count - 2 - columns) * sizeof *box->axes);
    box->axes[box->axis_count - 2] = ml_run_axis(1);

    uint64_t width = CACHE_LINE / tile->element_size, strips = (of.columns.length - 1) / width + 1;
    /* Every tile of a transpose touches all pages of the result. Threads that began at the same one
     * would fault each page in together, and all but one would clear it in vain. */
    uint64_t start = tile->in_order ? 0 : (tile->to * 0x9e3779b97f4a7c15U >> 32) % strips;
    ml_walk walk;
    ml_walk_start(&walk, box->axes, box->axis_count - 1, 1);
    do {
        for (uint64_t i = 0; i < strips; i++) {
            uint64_t first = (start + i) % strips * width;
            ML_TRY(write_strip(tile, &of, &walk, first, ml_min(width, of.columns.length - first),
                               error));
        }
    } while (ml_walk_next(&walk));
    return MAPLOC_OK;
}

maploc_status ml_tile_write(ml_tile *tile, maploc_error *error) {
    ml_factors factors = find_lines(&tile->box);
    size_t columns = find_columns(tile);
    return columns < tile->box.axis_count ? write_turned(tile, columns, factors, error)
                                          : write_lines(tile, factors, error);
}
