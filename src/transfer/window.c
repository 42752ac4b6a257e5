#include "transfer/window.h"

#include "base/pages.h"
#include "source/direct.h"

/* Up to this size a copy out of a shared read is cheaper than a system call. */
#define LARGEST_SHARING_TASK (16 * ML_KIB)

/* A shared read steps over a zip entry's header, but not over weights that nobody wants. */
#define LARGEST_SHARED_GAP ML_KIB

/* Whole chunks: one that is cut short would be read again. */
#define DIRECT_READ_BYTES (2 * ML_MIB)
#define SMALLEST_DIRECT_READ (64 * ML_KIB)

void ml_window_begin_job(ml_window *window, const ml_job *job, maploc_read_mode mode) {
    window->job_end = job->end;
    window->direct = job->direct;
    if (job->direct < 0 || mode == MAPLOC_READ_DIRECT) return;
    const ml_task *last = job->end - 1;
    const ml_record *from = job->first->piece->origin.record, *to = last->piece->origin.record;
    uint64_t start = from->offset + job->first->start;
    if (!ml_source_is_cold(from->source, start, to->offset + last->end - start))
        window->direct = -1;
}

maploc_status ml_window_scratch(ml_window *window, size_t nbytes, unsigned char **scratch,
                                maploc_error *error) {
    window->source = NULL;
    if (nbytes > window->capacity) {
        ml_pages_free(window->scratch, window->capacity);
        window->capacity = ml_round_up(nbytes, ML_CHUNK_BYTES);
        window->scratch = ml_pages_allocate(window->capacity);
    }
    if (!window->scratch) window->capacity = 0;
    *scratch = window->scratch;
    return *scratch ? MAPLOC_OK : ml_fail_memory(error);
}

/* Where in the source a read that must reach `end` may stop instead, up to `limit`. */
static uint64_t look_ahead(const ml_window *window, const ml_task *task, uint64_t end,
                           uint64_t limit) {
    for (; task < window->job_end && end < limit; task++) {
        const ml_record *record = task->piece->origin.record;
        if (record->deflated || record->offset + task->start > end + LARGEST_SHARED_GAP) break;
        uint64_t task_end = record->offset + task->end;
        if (window->direct >= 0)
            task_end = ml_min(task_end, limit);
        else if (task->end - task->start > LARGEST_SHARING_TASK || task_end > limit)
            break;
        end = ml_max(end, task_end);
    }
    return end;
}

static maploc_status refill(ml_window *window, const ml_source *source, uint64_t start,
                            uint64_t end, maploc_error *error) {
    uint64_t aligned = start / ML_DIRECT_ALIGNMENT * ML_DIRECT_ALIGNMENT;
    bool direct = window->direct >= 0 && end - start >= SMALLEST_DIRECT_READ;
    if (direct) start = aligned;
    unsigned char *scratch;
    ML_TRY(ml_window_scratch(window, end - start, &scratch, error));
    if (direct && !ml_direct_read(window->direct, scratch, end - start, start)) {
        window->direct = -1;
        direct = false;
    }
    if (!direct) ML_TRY(ml_source_read(source, scratch, end - start, start, error));
    window->source = source;
    window->start = start;
    window->end = end;
    return MAPLOC_OK;
}

static bool holds(const ml_window *window, const ml_source *source, uint64_t start, uint64_t end) {
    return window->source == source && start >= window->start && end <= window->end;
}

/* Reads the header of a predicted record together with the bytes that are wanted next, where a copy
 * of those costs less than a call. A call of the user's reader may be a round trip. */
static maploc_status confirm(ml_window *window, const ml_task *task, size_t nbytes,
                             maploc_error *error) {
    const ml_record *record = task->piece->origin.record;
    const ml_source *source = record->source;
    uint64_t header = record->offset - record->header_bytes;
    if (!holds(window, source, header, record->offset)) {
        bool is_local = source->descriptor >= 0 || source->memory;
        uint64_t end = record->offset +
                       (!is_local && task->start <= LARGEST_SHARED_GAP ? task->start + nbytes : 0);
        uint64_t reach = window->direct >= 0 ? DIRECT_READ_BYTES : ML_CHUNK_BYTES;
        end = look_ahead(window, task, end, record->offset + reach);
        ML_TRY(refill(window, source, header, end, error));
    }
    return ml_record_confirm(record, window->scratch + (header - window->start), error);
}

static maploc_status read_record(ml_window *window, const ml_task *task, uint64_t start,
                                 size_t nbytes, unsigned char *place, const unsigned char **bytes,
                                 maploc_error *error) {
    const ml_record *record = task->piece->origin.record;
    uint64_t at = record->offset + start, end = at + nbytes;
    if (task->confirms && start == task->start) ML_TRY(confirm(window, task, nbytes, error));
    bool held = holds(window, record->source, at, end);
    if (!record->deflated && !held) {
        uint64_t reach = window->direct >= 0 ? DIRECT_READ_BYTES : ML_CHUNK_BYTES;
        uint64_t shared_end = look_ahead(window, task, end, at + reach);
        held = shared_end > end || window->direct >= 0;
        if (held) ML_TRY(refill(window, record->source, at, shared_end, error));
    }
    if (!record->deflated && held) {
        *bytes = window->scratch + (at - window->start);
        return MAPLOC_OK;
    }
    if (!place) ML_TRY(ml_window_scratch(window, nbytes, &place, error));
    *bytes = place;
    return ml_record_read(&window->reader, record, place, nbytes, start, error);
}

maploc_status ml_window_read(ml_window *window, const ml_task *task, uint64_t start, size_t nbytes,
                             unsigned char *place, const unsigned char **bytes,
                             maploc_error *error) {
    maploc_status status = read_record(window, task, start, nbytes, place, bytes, error);
    if (status != MAPLOC_OK) {
        ml_error_prepend(error, "tensor \"%.300s\": ", task->buffer->name);
        ml_error_in_file(error, task->piece->origin.record->source->name);
    }
    return status;
}

void ml_window_free(ml_window *window) {
    ml_record_reader_free(&window->reader);
    ml_pages_free(window->scratch, window->capacity);
}
