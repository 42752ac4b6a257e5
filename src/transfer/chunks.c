#include "transfer/chunks.h"

#include "base/checked.h"
#include "base/table.h"
#include "piece/part.h"
#include "transfer/chunk_opener.h"

#include <assert.h>
#include <stdlib.h>

/* Makes a copy of the work whose pieces read opened chunks. */
typedef struct reviser {
    ml_arena *arena;
    maploc_error *error;
    ML_VECTOR(ml_wanted_chunk) chunks;
    ML_VECTOR(ml_scale) scales;                /* copies of those that the work uses */
    ml_table chunk_positions, scale_positions; /* by the addresses of records and of scales */
    ml_assembler assembler;
    ML_VECTOR(ml_dim) dims;
} reviser;

static bool is_chunk(const ml_piece *piece) {
    return piece->origin.record && piece->origin.record->chunk;
}

static ml_pieces pieces_of(const ml_buffer *buffer) {
    return (ml_pieces){buffer->pieces,
                       buffer->destination == ML_TO_NOWHERE ? 0 : buffer->piece_count};
}

/* ---- Finding the chunks ---- */

static bool want_chunk(reviser *r, const ml_piece *piece) {
    if (!is_chunk(piece)) return true;
    size_t at =
        ml_table_add(&r->chunk_positions, &piece->origin.record, sizeof(void *), r->chunks.count);
    if (at == ML_NOT_FOUND ||
        (at == r->chunks.count &&
         !ML_PUSH(&r->chunks, (ml_wanted_chunk){.record = piece->origin.record})))
        return false;
    uint64_t *used = &r->chunks.items[at].used_bytes;
    *used = ml_add_saturating(*used, piece->count * maploc_dtype_size(piece->conversion.from));
    return true;
}

static bool want_scale(reviser *r, const ml_piece *piece) {
    if (!piece->scale) return true;
    size_t at = ml_table_add(&r->scale_positions, &piece->scale, sizeof(void *), r->scales.count);
    if (at != r->scales.count) return at != ML_NOT_FOUND;
    for (size_t i = 0; i < piece->scale->pieces.count; i++)
        if (!want_chunk(r, &piece->scale->pieces.items[i])) return false;
    return ML_PUSH(&r->scales, *piece->scale);
}

/* ---- Pointing the pieces at the opened chunks ---- */

static bool swap_sides(ml_piece *piece, ml_arena *arena) {
    ml_box box;
    ml_box_of_piece(&box, piece);
    for (ml_axis *axis = box.axes; axis < box.axes + box.axis_count; axis++)
        *axis = (ml_axis){axis->length, axis->to, axis->from, axis->scale};
    uint64_t from = piece->from;
    piece->from = piece->to;
    piece->to = from;
    return ml_piece_set_box(piece, &box, arena);
}

/* The assembler moves the result's side of a piece from row-major order to other strides. Here it
 * is the origin's side that has to move, so the sides change places meanwhile. */
static maploc_status add_restrided(reviser *r, ml_piece piece, const ml_chunk *chunk,
                                   const ml_opened_chunk *opened) {
    if (!ML_RESERVE(&r->dims, chunk->ndim) || !swap_sides(&piece, r->arena))
        return ml_fail_memory(r->error);
    for (size_t i = 0; i < chunk->ndim; i++)
        r->dims.items[i] = ml_whole_dim((uint64_t)chunk->shape[i], (uint64_t)opened->stride[i]);
    size_t first = r->assembler.pieces.count;
    ML_TRY(ml_assembler_add(&r->assembler, (ml_pieces){&piece, 1}, r->dims.items, chunk->ndim,
                            opened->first, r->error));
    for (size_t i = first; i < r->assembler.pieces.count; i++)
        if (!swap_sides(&r->assembler.pieces.items[i], r->arena)) return ml_fail_memory(r->error);
    return MAPLOC_OK;
}

/* Where the opened chunks and the copied scales lie for good. */
typedef struct lasting {
    ml_wanted_chunk *chunks;
    ml_scale *scales;
} lasting;

static maploc_status add_piece(reviser *r, const lasting *in, ml_piece piece) {
    if (piece.scale)
        piece.scale = &in->scales[ml_table_find(&r->scale_positions, &piece.scale, sizeof(void *))];
    if (is_chunk(&piece)) {
        const ml_chunk *chunk = piece.origin.record->chunk;
        size_t at = ml_table_find(&r->chunk_positions, &piece.origin.record, sizeof(void *));
        const ml_opened_chunk *opened = &in->chunks[at].opened;
        assert(maploc_dtype_size(piece.conversion.from) == maploc_dtype_size(chunk->dtype));
        piece.origin.record = &opened->record;
        piece.conversion.swap = opened->swap;
        piece.conversion.conjugate ^= opened->conjugate;
        piece.conversion.negate ^= opened->negate;
        if (!opened->row_major) return add_restrided(r, piece, chunk, opened);
        piece.from += opened->first;
    }
    return ML_PUSH(&r->assembler.pieces, piece) ? MAPLOC_OK : ml_fail_memory(r->error);
}

static maploc_status copy_pieces(reviser *r, const lasting *in, ml_pieces *pieces) {
    for (size_t i = 0; i < pieces->count; i++) ML_TRY(add_piece(r, in, pieces->items[i]));
    ml_piece *copy;
    ML_TRY(ml_assembler_finish(&r->assembler, &copy, &pieces->count, r->error));
    pieces->items = copy;
    return MAPLOC_OK;
}

static maploc_status open_and_copy(reviser *r, const maploc_options *options, ml_work *work) {
    for (size_t i = 0; i < work->buffer_count; i++) {
        ml_pieces pieces = pieces_of(&work->buffers[i]);
        for (const ml_piece *piece = pieces.items; pieces.count-- > 0; piece++)
            if (!want_chunk(r, piece) || !want_scale(r, piece)) return ml_fail_memory(r->error);
    }
    if (r->chunks.count == 0) return MAPLOC_OK;
    lasting in = {ml_arena_copy(r->arena, r->chunks.items, r->chunks.count * sizeof *in.chunks),
                  ml_arena_copy(r->arena, r->scales.items, r->scales.count * sizeof *in.scales)};
    work->buffers = ml_arena_copy(r->arena, work->buffers, work->buffer_count * sizeof(ml_buffer));
    if (!in.chunks || !in.scales || !work->buffers) return ml_fail_memory(r->error);
    ML_TRY(ml_open_wanted(in.chunks, r->chunks.count, options, r->arena, r->error));
    for (size_t i = 0; i < r->scales.count; i++) ML_TRY(copy_pieces(r, &in, &in.scales[i].pieces));
    for (ml_buffer *buffer = work->buffers; buffer < work->buffers + work->buffer_count; buffer++) {
        ml_pieces pieces = pieces_of(buffer);
        if (pieces.count == 0) continue;
        ML_TRY(copy_pieces(r, &in, &pieces));
        buffer->pieces = pieces.items;
        buffer->piece_count = pieces.count;
    }
    return MAPLOC_OK;
}

maploc_status ml_open_chunks(const ml_work *work, const maploc_options *options, ml_arena *arena,
                             ml_work *opened, maploc_error *error) {
    *opened = *work;
    reviser r = {.arena = arena, .error = error, .assembler.arena = arena};
    maploc_status status = open_and_copy(&r, options, opened);
    free(r.chunks.items);
    free(r.scales.items);
    free(r.dims.items);
    ml_table_free(&r.chunk_positions);
    ml_table_free(&r.scale_positions);
    ml_assembler_free(&r.assembler);
    return status;
}
