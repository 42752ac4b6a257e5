#include "write/relay.h"

#include "base/checked.h"
#include "base/crc32.h"
#include "base/pages.h"
#include "base/report.h"
#include "transfer/workspace.h"

#include <inttypes.h>
#include <stdlib.h>

/* Of the 256 MiB that a call may take, the rest is for the workers, and for the list of tensors. */
#define BYTES_FOR_WINDOWS (160 * ML_MIB)
#define BYTES_PER_TENSOR 1536
#define SMALLEST_WINDOW (8 * ML_MIB)

typedef struct window {
    unsigned char *bytes;
    ml_window_part parts[ML_MOST_WINDOW_PARTS];
    uint32_t crcs[ML_MOST_WINDOW_PARTS]; /* of each part's tensor, up to the part's end */
    size_t count;
} window;

typedef struct relay {
    ml_cursor *cursor;
    const ml_framing *framing;
    size_t window_bytes;
    window windows[2];
    uint32_t crc; /* of the tensor that is being read */

    /* The writing thread's. */
    const window *full;
    ml_output *output;
    maploc_error write_error;
} relay;

static maploc_status write_parts(relay *r, maploc_error *error) {
    const ml_framing *framing = r->framing;
    for (size_t i = 0; i < r->full->count; i++) {
        const ml_window_part *part = &r->full->parts[i];
        if (part->start == 0)
            ML_TRY(framing->before(framing->user, part->position, &r->output, error));
        ML_TRY(ml_output_write(r->output, part->to, part->nbytes, error));
        bool is_last =
            part->start + part->nbytes == r->cursor->tensors[part->position].tensor->nbytes;
        if (is_last && framing->after)
            ML_TRY(framing->after(framing->user, r->full->crcs[i], error));
    }
    return MAPLOC_OK;
}

static void write_window(void *argument) {
    relay *r = argument;
    r->write_error.code = write_parts(r, &r->write_error);
}

/* The CRCs are computed on this side, since writing is the slower one. */
static maploc_status fill(relay *r, window *next, maploc_error *error) {
    if (!next->bytes && !(next->bytes = ml_pages_allocate(r->window_bytes)))
        return ml_fail_memory(error);
    next->count = ml_cursor_deal(r->cursor, next->bytes, r->window_bytes, next->parts);
    ML_TRY(ml_cursor_fill(r->cursor, next->parts, next->count, error));
    for (size_t i = 0; r->framing->after && i < next->count; i++) {
        const ml_window_part *part = &next->parts[i];
        if (part->start == 0) r->crc = 0;
        if (part->nbytes > 0) r->crc = ml_crc32(r->crc, part->to, part->nbytes);
        next->crcs[i] = r->crc;
    }
    return MAPLOC_OK;
}

static maploc_status write_and_fill(relay *r, window *next, maploc_error *error) {
    ml_pool *pool = ml_workspace_pool(r->cursor->options.workspace);
    ml_pool_call call = {.run = write_window, .argument = r};
    ML_TRY(ml_pool_start(pool, &call, error));
    maploc_status status = fill(r, next, error);
    ml_pool_wait(pool, &call);
    if (status == MAPLOC_OK && r->write_error.code != MAPLOC_OK) {
        *error = r->write_error;
        return error->code;
    }
    return status;
}

static maploc_status move_windows(relay *r, maploc_error *error) {
    bool overlaps = r->cursor->options.threads != 1;
    while (!ml_cursor_is_dealt(r->cursor)) {
        window *next = &r->windows[r->full == r->windows];
        ML_TRY(r->full ? write_and_fill(r, next, error) : fill(r, next, error));
        r->full = next;
        if (overlaps && !ml_cursor_is_dealt(r->cursor)) continue;
        ML_TRY(write_parts(r, error));
        r->full = NULL;
    }
    return ml_cursor_end(r->cursor, error);
}

static maploc_status report_overflows(const ml_cursor *cursor, maploc_report *report,
                                      maploc_error *error) {
    for (size_t i = 0; i < cursor->count; i++) {
        const ml_cursor_tensor *each = &cursor->tensors[i];
        if (each->overflows == 0) continue;
        const maploc_tensor *tensor = each->tensor;
        maploc_finding finding = {MAPLOC_FINDING_OVERFLOW, MAPLOC_WARNING, .name = tensor->name,
                                  .count = each->overflows};
        ML_TRY(ml_report_add(
            report, &finding, error,
            "the cast to %s turned %" PRIu64 " finite value%s of tensor \"%.300s\" "
            "into infinities; cast it to a dtype with a wider range%s",
            maploc_dtype_name(tensor->dtype), each->overflows, each->overflows == 1 ? "" : "s",
            tensor->name, tensor->dtype == MAPLOC_FLOAT16 ? ", such as bfloat16" : ""));
    }
    return MAPLOC_OK;
}

static size_t choose_window_bytes(const ml_cursor *cursor) {
    size_t listed = cursor->index ? cursor->index->catalog->entries.count : 0;
    uint64_t taken = ml_min(ml_max(listed, cursor->count) * BYTES_PER_TENSOR, BYTES_FOR_WINDOWS);
    size_t most = ml_max((BYTES_FOR_WINDOWS - taken) / 2, SMALLEST_WINDOW);
    return ml_cursor_window_bytes(cursor, ml_min(ml_cursor_window_bytes(cursor, 0), most));
}

maploc_status ml_relay(ml_cursor *cursor, const ml_framing *framing, maploc_report *report,
                       maploc_error *error) {
    relay *r = calloc(1, sizeof *r);
    if (!r) return ml_fail_memory(error);
    r->cursor = cursor;
    r->framing = framing;
    r->window_bytes = choose_window_bytes(cursor);
    cursor->counts_overflows = true;
    maploc_status status = move_windows(r, error);
    for (size_t i = 0; i < ML_COUNT_OF(r->windows); i++)
        ml_pages_free(r->windows[i].bytes, r->window_bytes);
    free(r);
    return status == MAPLOC_OK ? report_overflows(cursor, report, error) : status;
}
