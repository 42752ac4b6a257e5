/* Deals a cursor's tensors out to one window after another. */
#include "cursor/cursor.h"

#include "transfer/task.h"
#include "transfer/workspace.h"

#define LARGEST_DEFAULT_WINDOW (64 * ML_MIB)

enum {
    PART_ALIGNMENT = 64,
    JOBS_PER_THREAD = 4
};

/* Few large windows are best where a large tensor is transposed, since each window may read all of
 * it. So they are for a remote store, whose requests all have to finish at the end of each
 * window. */
static bool prefers_large_windows(const ml_cursor *cursor) {
    for (size_t i = 0; i < cursor->count; i++) {
        const ml_cursor_tensor *each = &cursor->tensors[i];
        const ml_piece *piece = each->pieces.count ? each->pieces.items : NULL;
        if (piece && piece->origin.record && piece->origin.record->source->concurrency) return true;
        if (piece && piece->axis_count > 0 && each->tensor->nbytes > JOBS_PER_THREAD * ML_JOB_BYTES)
            return true;
    }
    return false;
}

size_t ml_cursor_window_bytes(const ml_cursor *cursor, size_t asked) {
    size_t threads = cursor->options.threads ? cursor->options.threads : ml_default_threads();
    if (!asked && prefers_large_windows(cursor)) asked = LARGEST_DEFAULT_WINDOW;
    if (!asked) asked = ml_min(threads * JOBS_PER_THREAD * ML_JOB_BYTES, LARGEST_DEFAULT_WINDOW);
    uint64_t all = ml_add_saturating(cursor->progress.total, cursor->count * PART_ALIGNMENT);
    return ml_max(ml_min(asked, all) / PART_ALIGNMENT, 1) * PART_ALIGNMENT;
}

/* A tensor that is transposed or in several pieces starts a new window if the rest of this one
 * cannot hold it, since each of its parts might read all of its bytes. */
static bool waits_for_next_window(const ml_cursor_tensor *next, size_t used, size_t window_bytes) {
    return used > 0 && next->pieces.count > 0 && next->tensor->nbytes > window_bytes - used &&
           (next->pieces.count > 1 || next->pieces.items->axis_count > 0);
}

size_t ml_cursor_deal(ml_cursor *cursor, unsigned char *window, size_t window_bytes,
                      ml_window_part *parts) {
    size_t count = 0, used = 0;
    while (!ml_cursor_is_dealt(cursor) && count < ML_MOST_WINDOW_PARTS && used < window_bytes) {
        const ml_cursor_tensor *next = &cursor->tensors[cursor->position];
        if (waits_for_next_window(next, used, window_bytes)) break;
        uint64_t left = next->pieces.count ? next->tensor->nbytes - cursor->start : 0;
        size_t nbytes = ml_min(left, window_bytes - used);
        parts[count++] = (ml_window_part){cursor->position, cursor->start, nbytes,
                                          nbytes ? window + used : NULL};
        used += ml_round_up(nbytes, PART_ALIGNMENT);
        cursor->position += nbytes == left;
        cursor->start = nbytes == left ? 0 : cursor->start + nbytes;
    }
    return count;
}
