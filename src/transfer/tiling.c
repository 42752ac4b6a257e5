#include "transfer/tiling.h"

#include "transfer/task.h"

#include <stdlib.h>

/* Between two wanted rows, fewer bytes than this are cheaper to read than to skip. */
#define SMALLEST_SKIPPED_GAP (16 * ML_KIB)

/* A task of its own for a shorter run would cost as much as reading this many bytes. */
#define LEAST_RUN_COST 512U

/* The rows of a tile that transposes become the lines that it writes. It grows from the smaller
 * size to the larger until those are this long. */
#define WANTED_LINE_BYTES 512U
#define SMALLEST_TURNED_TILE ML_MIB
#define LARGEST_TURNED_TILE ML_JOB_BYTES

typedef struct ml_demand {
    uint64_t start, end; /* the bytes that the pieces span together */
    uint64_t cost;       /* of reading each by itself, in bytes */
} ml_demand;

static uint64_t cost_of(const ml_piece *piece, const ml_box *box) {
    uint64_t run = 1, size = maploc_dtype_size(piece->conversion.from);
    for (size_t i = box->axis_count; i-- > 0 && box->axes[i].from == run;)
        run *= box->axes[i].length;
    uint64_t span = ml_piece_span(piece) * size, cost;
    bool fits = ml_multiply(piece->count / run, ml_max(run * size, LEAST_RUN_COST), &cost);
    return fits ? ml_min(cost, span) : span;
}

static bool add_piece(ml_demands *demands, const ml_piece *piece) {
    size_t size = maploc_dtype_size(piece->conversion.from), count = demands->items.count;
    size_t at =
        ml_table_add(&demands->records, &piece->origin.record, sizeof(const ml_record *), count);
    if (at == ML_NOT_FOUND ||
        (at == count && !ML_PUSH(&demands->items, (ml_demand){.start = UINT64_MAX})))
        return false;
    ml_box box;
    ml_box_of_piece(&box, piece);
    ml_box_arrange(&box, ML_ORIGIN_ORDER);
    ml_demand *demand = &demands->items.items[at];
    demand->start = ml_min(demand->start, piece->from * size);
    demand->end = ml_max(demand->end, (piece->from + ml_piece_span(piece)) * size);
    demand->cost = ml_add_saturating(demand->cost, cost_of(piece, &box));
    return true;
}

bool ml_demands_add(ml_demands *demands, const ml_work *work) {
    for (size_t i = 0; i < work->buffer_count; i++) {
        const ml_buffer *buffer = &work->buffers[i];
        for (size_t j = 0; buffer->destination != ML_TO_NOWHERE && j < buffer->piece_count; j++) {
            const ml_piece *piece = &buffer->pieces[j];
            if (piece->axis_count > 0 && piece->origin.record && !add_piece(demands, piece))
                return false;
        }
    }
    return true;
}

void ml_demands_free(ml_demands *demands) {
    ml_table_free(&demands->records);
    free(demands->items.items);
}

/* The fraction of the bytes around a piece that other pieces want. It may exceed 1. */
static double wanted_by_others(const ml_demands *demands, const ml_piece *piece,
                               const ml_box *box) {
    if (!piece->origin.record) return 0;
    const ml_demand *demand = &demands->items.items[ml_table_find(
        &demands->records, &piece->origin.record, sizeof(const ml_record *))];
    return (double)(demand->cost - cost_of(piece, box)) / (double)(demand->end - demand->start);
}

/* The most elements that a tile spans. `line` is the axis along which a transpose writes. */
static uint64_t limit_of(const ml_piece *piece, const ml_axis *line) {
    uint64_t size = maploc_dtype_size(piece->conversion.from);
    if (!line) return ML_PORTION_BYTES / size;
    uint64_t range = piece->origin.record ? ml_range_bytes(piece->origin.record->source) : 0;
    uint64_t largest = range ? ml_min(range, LARGEST_TURNED_TILE) : LARGEST_TURNED_TILE;
    uint64_t rows = WANTED_LINE_BYTES / maploc_dtype_size(piece->conversion.to);
    uint64_t wanted = ml_min(line->from * size, largest) * rows;
    return ml_max(ml_min(wanted, largest), SMALLEST_TURNED_TILE) / size;
}

/* NULL where the piece does not transpose. */
static const ml_axis *find_turned_line(const ml_box *box) {
    for (size_t i = 0; i + 1 < box->axis_count; i++)
        if (box->axes[i].to == 1 && box->axes[i].from > 1) return &box->axes[i];
    return NULL;
}

ml_tiling ml_tiling_choose(const ml_demands *demands, const ml_piece *piece, const ml_box *box) {
    const ml_axis *line = find_turned_line(box);
    const uint64_t limit = limit_of(piece, line);
    const uint64_t far = SMALLEST_SKIPPED_GAP / maploc_dtype_size(piece->conversion.from);
    const double others = wanted_by_others(demands, piece, box);
    ml_tiling cut = {0};
    bool is_cut = false, interleaved = false;
    uint64_t inner = 1;
    for (size_t i = box->axis_count; i-- > 0;) {
        const ml_axis *axis = &box->axes[i];
        interleaved |= axis->from > 0 && axis->from < inner;
        if (!is_cut) {
            bool skips = (double)axis->from * (1 - others) >= (double)(inner + far);
            /* Where rows do not overlap, only their pitch counts, which all their columns share. */
            uint64_t fitting = axis->from == 0       ? axis->length
                               : skips               ? 1
                               : axis->from >= inner ? ml_max(limit / axis->from, 1)
                                                     : (limit - inner) / axis->from + 1;
            /* A power of two makes lines of whole cache lines and vectors. */
            if (axis == line && fitting < axis->length)
                fitting = (uint64_t)1 << (63 - __builtin_clzll(fitting));
            cut = (ml_tiling){i, ml_min(fitting, axis->length), inner};
            is_cut = cut.rows < axis->length;
        }
        /* Tiles of a view that overlaps itself would read the same bytes again and again. */
        if (i == 0 && interleaved) cut = (ml_tiling){0, axis->length, inner};
        inner = ml_tile_span(axis, axis->length, inner);
    }
    return cut;
}
