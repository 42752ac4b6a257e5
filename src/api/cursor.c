/* The public cursor: a cursor with a window of its own. */
#include "cursor/cursor.h"

#include "api/plan.h"
#include "base/checked.h"
#include "base/pages.h"
#include "cursor/row_major.h"

#include <stdlib.h>

struct maploc_cursor {
    ml_cursor reading;
    unsigned char *window;
    size_t window_bytes;
    maploc_part *parts;
    ml_window_part *wanted; /* for each part */
    size_t part_count;
    bool ended;
    maploc_error failure;
};

static maploc_status begin(maploc_cursor *cursor, const maploc_plan *plan,
                           const maploc_tensor *const *tensors, size_t count, size_t window_bytes,
                           maploc_error *error) {
    if (!tensors) count = plan->plan->named_count;
    for (size_t i = 0; tensors && i < count; i++)
        if (!ml_plan_has_tensor(plan->plan, tensors[i]))
            return ml_fail(error, MAPLOC_ERROR_ARGUMENT,
                           "tensor %zu of the list is not the plan's; take it from "
                           "maploc_plan_find or maploc_plan_tensor_at",
                           i);
    ml_cursor *reading = &cursor->reading;
    ML_TRY(
        ml_cursor_begin(reading, plan->index, plan->plan, tensors, count, &plan->options, error));
    cursor->parts = ML_NEW(&reading->arena, maploc_part, ml_min(count, ML_MOST_WINDOW_PARTS));
    cursor->wanted = ML_NEW(&reading->arena, ml_window_part, ml_min(count, ML_MOST_WINDOW_PARTS));
    cursor->window_bytes = ml_cursor_window_bytes(reading, window_bytes);
    cursor->window = ml_pages_allocate(cursor->window_bytes);
    return cursor->parts && cursor->wanted && cursor->window ? MAPLOC_OK : ml_fail_memory(error);
}

maploc_cursor *maploc_cursor_new(const maploc_plan *plan, const maploc_tensor *const *tensors,
                                 size_t count, size_t window_bytes, maploc_error *error) {
    maploc_error spare;
    error = ml_error_begin(error, &spare);
    if (ml_require_plan(plan, error) != MAPLOC_OK) return NULL;
    maploc_cursor *cursor = calloc(1, sizeof *cursor);
    maploc_status status =
        cursor ? begin(cursor, plan, tensors, count, window_bytes, error) : ml_fail_memory(error);
    if (status == MAPLOC_OK) return cursor;
    ml_error_in_file(error, plan->plan->catalog->name);
    maploc_cursor_free(cursor);
    return NULL;
}

void maploc_cursor_free(maploc_cursor *cursor) {
    if (!cursor) return;
    ml_pages_free(cursor->window, cursor->window_bytes);
    ml_cursor_free(&cursor->reading);
    free(cursor);
}

static void deal_parts(maploc_cursor *cursor) {
    ml_cursor *reading = &cursor->reading;
    cursor->part_count =
        ml_cursor_deal(reading, cursor->window, cursor->window_bytes, cursor->wanted);
    for (size_t i = 0; i < cursor->part_count; i++) {
        const ml_window_part *part = &cursor->wanted[i];
        cursor->parts[i] = (maploc_part){reading->tensors[part->position].tensor, part->position,
                                         part->start, part->nbytes, part->to};
    }
}

static maploc_status advance(maploc_cursor *cursor, maploc_error *error) {
    deal_parts(cursor);
    if (cursor->part_count > 0)
        return ml_cursor_fill(&cursor->reading, cursor->wanted, cursor->part_count, error);
    cursor->ended = true;
    return ml_cursor_end(&cursor->reading, error);
}

maploc_status maploc_cursor_next(maploc_cursor *cursor, size_t *part_count, maploc_error *error) {
    maploc_error spare;
    error = ml_error_begin(error, &spare);
    if (part_count) *part_count = 0;
    if (!cursor || !part_count)
        return ml_fail(error, MAPLOC_ERROR_ARGUMENT,
                       "the cursor or the place for the count is NULL");
    cursor->part_count = 0;
    if (!cursor->ended && advance(cursor, &cursor->failure) != MAPLOC_OK) {
        ml_error_in_file(&cursor->failure, cursor->reading.index->catalog->name);
        cursor->ended = true;
        cursor->part_count = 0;
    }
    if (cursor->failure.code != MAPLOC_OK) *error = cursor->failure;
    *part_count = cursor->part_count;
    return error->code;
}

const maploc_part *maploc_cursor_part_at(const maploc_cursor *cursor, size_t position) {
    return cursor && position < cursor->part_count ? &cursor->parts[position] : NULL;
}
