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

#include "format/index.h"
#include "plan/plan.h"
#include "transfer/windows.h"

typedef struct ml_cursor_tensor {
    const maploc_tensor *tensor;
    ml_pieces pieces; /* none if it is empty, or has no values, as one that was saved on meta */
} ml_cursor_tensor;

typedef struct ml_cursor {
    ml_cursor_tensor *tensors;
    size_t count;

    const maploc_index *index;
    maploc_options options;
    uint64_t done, filling, total; /* bytes of values, for the progress callback */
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

/* Each tensor is the plan's, or else is measured and has its values at `data`, on any device. With
 * only such, the index and the plan may be NULL; with `tensors` NULL, the list is the plan's first
 * `count`. All but the list must outlast the cursor. `options` have been through ml_options_read;
 * their progress callback hears of all the tensors as one piece of work. Free it on failure too. */
maploc_status ml_cursor_begin(ml_cursor *cursor, const maploc_index *index, const ml_plan *plan,
                              const maploc_tensor *const *tensors, size_t count,
                              const maploc_options *options, maploc_error *error);

/* Parts without bytes are passed over; the tensors of the others have pieces. Any order is right,
 * but a record that is not read from its start to its end is read again for its CRC. */
maploc_status ml_cursor_fill(ml_cursor *cursor, const ml_window_part *parts, size_t count,
                             maploc_error *error);

/* Completes the CRCs, and confirms that no file has changed. */
maploc_status ml_cursor_end(ml_cursor *cursor, maploc_error *error);

void ml_cursor_free(ml_cursor *cursor);

#endif
