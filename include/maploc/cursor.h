/* A cursor reads a plan's tensors through one window of host memory, so a checkpoint of any size
 * can be looked at or passed on:
 *
 *     maploc_cursor *cursor = maploc_cursor_new(plan, NULL, 0, 0, &error);
 *     size_t count;
 *     while (maploc_cursor_next(cursor, &count, &error) == MAPLOC_OK && count > 0)
 *         for (size_t i = 0; i < count; i++) use(maploc_cursor_part_at(cursor, i));
 *     maploc_cursor_free(cursor);
 *
 * - Values come after all of the plan's rules, in row-major order and native byte order.
 * - The plan's devices and bindings play no part: plan for meta, and no GPU is needed.
 * - The plan's options apply. Give them a workspace, or each window starts its own threads.
 * - A CRC-32 is known to match only at its record's end. So trust what you have read once
 *   maploc_cursor_next has given 0 parts, and not before.
 * - Each byte is read once, compressed ones too, unless the order asks for more. A tensor that is
 *   transposed and larger than the window costs up to one pass over its bytes for each window, and
 *   one more for its CRC. Tied tensors are each read.
 */
#ifndef MAPLOC_CURSOR_H
#define MAPLOC_CURSOR_H

#include <maploc/maploc.h>

#ifdef __cplusplus
extern "C" {
#endif

/* For one thread at a time. */
typedef struct maploc_cursor maploc_cursor;

/* Consecutive values of one tensor. Library-owned, and valid until the next window. Every tensor
 * has at least one part. */
typedef struct maploc_part {
    const maploc_tensor *tensor; /* the plan's */
    size_t position;             /* of the tensor in the cursor's list */
    uint64_t start;              /* the bytes of the tensor's values that came before */
    size_t nbytes;               /* whole elements; 0 where `data` is NULL */

    /* On a multiple of 64 bytes. NULL for a tensor that is empty, or was saved on meta. */
    const void *data;
} maploc_part;

/* `tensors` are the plan's, in any order, and may include the scales of quantized ones. NULL means
 * all that have a name. `window_bytes` of 0 gives each thread enough to do, in at most 64 MiB.
 * Fails with MAPLOC_ERROR_LIMIT where ties and views would add more than max_expanded_bytes to what
 * the file holds. The plan must outlive the cursor, which the caller frees. */
MAPLOC_API maploc_cursor *maploc_cursor_new(const maploc_plan *plan,
                                            const maploc_tensor *const *tensors, size_t count,
                                            size_t window_bytes, maploc_error *error);
MAPLOC_API void maploc_cursor_free(maploc_cursor *cursor);

/* Fills the next window, and gives the number of its parts: 0 after the last. Once it has failed,
 * it gives the same error again. */
MAPLOC_API maploc_status maploc_cursor_next(maploc_cursor *cursor, size_t *part_count,
                                            maploc_error *error);
MAPLOC_API const maploc_part *maploc_cursor_part_at(const maploc_cursor *cursor, size_t position);

#ifdef __cplusplus
}
#endif

#endif
