/* Reads a list of tensors a window at a time, in row-major order, into host memory that the caller
 * names. The pieces of each part of a window are cut from its tensor's, and one fill takes them
 * all.
 *
 *     ml_cursor cursor;
 *     ml_cursor_begin(&cursor, index, plan, tensors, count, options, error);
 *     for (each window) ml_cursor_fill(&cursor, parts, part_count, error);
 *     ml_cursor_end(&cursor, error);
 *     ml_cursor_free(&cursor);
 *
 * maploc/cursor.h says what it costs. After a failure, only free. */
#ifndef ML_CURSOR_CURSOR_H
#define ML_CURSOR_CURSOR_H

#include "cursor/progress.h"
#include "format/index.h"
#include "plan/plan.h"
#include "transfer/windows.h"

typedef struct ml_cursor_tensor {
    const maploc_tensor *tensor;
    ml_pieces pieces; /* none if it is empty, or has no values, as one that was saved on meta */
    _Atomic uint64_t overflows; /* with counts_overflows: the values that a cast made infinite */
} ml_cursor_tensor;

typedef struct ml_cursor {
    ml_cursor_tensor *tensors;
    size_t count;
    bool counts_overflows; /* may be set after the beginning */

    size_t position; /* with `start`, where ml_cursor_deal goes on */
    uint64_t start;
    const maploc_index *index;
    maploc_options options;
    ml_progress progress; /* in bytes of values */
    ml_windows windows;
    ml_arena arena, window_arena;
    ml_assembler assembler;
} ml_cursor;

/* Bytes of one tensor's values. `start`, `nbytes` and `to` are multiples of its element size. */
typedef struct ml_window_part {
    size_t position; /* in the cursor's list */
    uint64_t start, nbytes;
    void *to;
} ml_window_part;

/* A tensor is either one of the plan's, or has its values at `data` on any device, with its numel
 * and nbytes set. If none is the plan's, the index and the plan may be NULL. With `tensors` NULL,
 * the list is the plan's first `count`. All but the list must outlast the cursor.
 *
 * `options` have been through ml_options_read. Their progress callback counts all the tensors as
 * one total. Free the cursor after a failure too. */
maploc_status ml_cursor_begin(ml_cursor *cursor, const maploc_index *index, const ml_plan *plan,
                              const maploc_tensor *const *tensors, size_t count,
                              const maploc_options *options, maploc_error *error);

/* The same for tensors whose pieces the caller has, such as a plan's buffers. Of each, only the
 * name, the dtype and nbytes are read. It borrows the list. */
maploc_status ml_cursor_begin_with_pieces(ml_cursor *cursor, const maploc_index *index,
                                          ml_cursor_tensor *tensors, size_t count,
                                          const maploc_options *options, maploc_error *error);

enum {
    ML_MOST_WINDOW_PARTS = 4096
};

/* The size of window for ml_cursor_deal: about `asked`, or with 0 what suits the tensors, up to 64
 * MiB. */
size_t ml_cursor_window_bytes(const ml_cursor *cursor, size_t asked);

/* Lays out the next window: fills `parts`, which has space for ML_MOST_WINDOW_PARTS or for a part
 * of each tensor, and returns their count. They follow the list's order. A tensor without bytes
 * gets one empty part. */
size_t ml_cursor_deal(ml_cursor *cursor, unsigned char *window, size_t window_bytes,
                      ml_window_part *parts);

static inline bool ml_cursor_is_dealt(const ml_cursor *cursor) {
    return cursor->position == cursor->count;
}

/* Parts without bytes are passed over; the tensors of the others have pieces. Any order is right,
 * but a record that is not read from its start to its end is read again for its CRC. */
maploc_status ml_cursor_fill(ml_cursor *cursor, const ml_window_part *parts, size_t count,
                             maploc_error *error);

/* Completes the CRCs, and confirms that no file has changed. */
maploc_status ml_cursor_end(ml_cursor *cursor, maploc_error *error);

void ml_cursor_free(ml_cursor *cursor);

#endif
