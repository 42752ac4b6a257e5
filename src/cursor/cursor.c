#include "cursor/cursor.h"

#include "base/checked.h"
#include "base/text.h"
#include "cursor/row_major.h"
#include "plan/work/expansion.h"
#include "transfer/chunks.h"
#include "transfer/transfer.h"

#include <assert.h>

static maploc_status confirm(const ml_cursor *cursor, maploc_status status, maploc_error *error) {
    return cursor->index ? ml_index_confirm(cursor->index, status, error) : status;
}

static maploc_status add_tensor(ml_cursor *cursor, const ml_plan *plan, const maploc_tensor *tensor,
                                ml_expansion *expansion, maploc_error *error) {
    ml_cursor_tensor *added = &cursor->tensors[cursor->count++];
    added->tensor = tensor;
    ML_TRY(ml_row_major_pieces(plan, tensor, &cursor->assembler, &added->pieces, error));
    if (added->pieces.count > 0)
        cursor->progress.total = ml_add_saturating(cursor->progress.total, tensor->nbytes);
    if (!ml_plan_has_tensor(plan, tensor)) return MAPLOC_OK;
    if (!ml_expansion_add(expansion, added->pieces, true)) return ml_fail_memory(error);
    uint64_t limit = ml_expansion_limit(plan->catalog, &cursor->options);
    if (ml_expansion_bytes(expansion) <= limit) return MAPLOC_OK;
    return ml_fail(error, MAPLOC_ERROR_LIMIT,
                   "writing out tensors such as \"%.200s\", which repeat elements or share them "
                   "with others, adds more than %s; exclude them, or raise "
                   "options.max_expanded_bytes",
                   tensor->name, ml_size_name(limit).text);
}

static maploc_status open_chunks(ml_cursor *cursor, maploc_error *error) {
    ml_work work = {.buffers = ML_NEW(&cursor->window_arena, ml_buffer, cursor->count),
                    .buffer_count = cursor->count},
            opened;
    if (!work.buffers) return ml_fail_memory(error);
    for (size_t i = 0; i < cursor->count; i++)
        work.buffers[i] = (ml_buffer){.pieces = cursor->tensors[i].pieces.items,
                                      .piece_count = cursor->tensors[i].pieces.count,
                                      .destination = ML_TO_CALLER};
    const maploc_options options = ml_progress_next(&cursor->progress, 0);
    maploc_status status = ml_open_chunks(&work, &options, &cursor->arena, &opened, error);
    if (status != MAPLOC_OK) return confirm(cursor, status, error);
    for (size_t i = 0; i < cursor->count; i++)
        cursor->tensors[i].pieces =
            (ml_pieces){opened.buffers[i].pieces, opened.buffers[i].piece_count};
    return MAPLOC_OK;
}

maploc_status ml_cursor_begin(ml_cursor *cursor, const maploc_index *index, const ml_plan *plan,
                              const maploc_tensor *const *tensors, size_t count,
                              const maploc_options *options, maploc_error *error) {
    *cursor = (ml_cursor){.index = index,
                          .progress.options = &cursor->options,
                          .options = *options,
                          .assembler.arena = &cursor->arena};
    cursor->tensors = ML_NEW(&cursor->arena, ml_cursor_tensor, count);
    maploc_status status =
        cursor->tensors ? confirm(cursor, MAPLOC_OK, error) : ml_fail_memory(error);
    ml_expansion expansion = {.reuses = plan ? plan->reuses : 0};
    for (size_t i = 0; i < count && status == MAPLOC_OK; i++)
        status =
            add_tensor(cursor, plan, tensors ? tensors[i] : &plan->tensors[i], &expansion, error);
    ml_expansion_free(&expansion);
    cursor->assembler.arena = &cursor->window_arena;
    return status == MAPLOC_OK ? open_chunks(cursor, error) : status;
}

maploc_status ml_cursor_begin_with_pieces(ml_cursor *cursor, const maploc_index *index,
                                          ml_cursor_tensor *tensors, size_t count,
                                          const maploc_options *options, maploc_error *error) {
    ML_TRY(ml_cursor_begin(cursor, index, NULL, NULL, 0, options, error));
    cursor->tensors = tensors;
    cursor->count = count;
    for (size_t i = 0; i < count; i++)
        cursor->progress.total =
            ml_add_saturating(cursor->progress.total, tensors[i].tensor->nbytes);
    return open_chunks(cursor, error);
}

static maploc_status cut_part(ml_cursor *cursor, const ml_window_part *part, ml_buffer *buffer,
                              maploc_error *error) {
    assert(part->position < cursor->count);
    const ml_cursor_tensor *whole = &cursor->tensors[part->position];
    const maploc_tensor *tensor = whole->tensor;
    size_t size = maploc_dtype_size(tensor->dtype);
    assert(whole->pieces.count > 0 && ml_within(part->start, part->nbytes, tensor->nbytes));
    assert(part->start % size == 0 && part->nbytes % size == 0);
    *buffer = (ml_buffer){.pieces = whole->pieces.items,
                          .piece_count = whole->pieces.count,
                          .destination = ML_TO_CALLER,
                          .device = maploc_cpu(),
                          .nbytes = part->nbytes,
                          .address = part->to,
                          .name = tensor->name};
    if (part->nbytes == tensor->nbytes) return MAPLOC_OK;
    const ml_dim taken = {.length = tensor->nbytes / size,
                          .start = part->start / size,
                          .count = part->nbytes / size,
                          .stride = 1};
    ML_TRY(ml_assembler_add(&cursor->assembler, whole->pieces, &taken, 1, 0, error));
    ml_piece *pieces;
    ML_TRY(ml_assembler_finish(&cursor->assembler, &pieces, &buffer->piece_count, error));
    buffer->pieces = pieces;
    return MAPLOC_OK;
}

maploc_status ml_cursor_fill(ml_cursor *cursor, const ml_window_part *parts, size_t count,
                             maploc_error *error) {
    ml_arena_clear(&cursor->window_arena);
    ml_work work = {.buffers = ML_NEW(&cursor->window_arena, ml_buffer, count)};
    ml_buffer_data *data = ML_NEW(&cursor->window_arena, ml_buffer_data, count);
    if (!work.buffers || !data) return ml_fail_memory(error);
    uint64_t nbytes = 0;
    for (const ml_window_part *part = parts; part < parts + count; part++) {
        if (part->nbytes == 0) continue;
        data[work.buffer_count].data = part->to;
        if (cursor->counts_overflows)
            data[work.buffer_count].overflows = &cursor->tensors[part->position].overflows;
        ML_TRY(cut_part(cursor, part, &work.buffers[work.buffer_count++], error));
        nbytes += part->nbytes;
    }
    const maploc_options options = ml_progress_next(&cursor->progress, nbytes);
    maploc_status status = ml_fill_window(&cursor->windows, &work, data, &options, error);
    /* Asking a store may be a round trip, so a window that succeeds leaves that to the end. */
    return status == MAPLOC_OK ? status : confirm(cursor, status, error);
}

maploc_status ml_cursor_end(ml_cursor *cursor, maploc_error *error) {
    const maploc_options options = ml_progress_next(&cursor->progress, 0);
    bool verified;
    maploc_status status = ml_fill_windows_end(&cursor->windows, &options, &verified, error);
    ML_TRY(confirm(cursor, status, error));
    return ml_progress_end(&cursor->progress, error);
}

void ml_cursor_free(ml_cursor *cursor) {
    ml_assembler_free(&cursor->assembler);
    ml_windows_free(&cursor->windows);
    ml_arena_free(&cursor->window_arena);
    ml_arena_free(&cursor->arena);
}
