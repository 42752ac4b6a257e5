#include "transfer/fetcher.h"

#include "base/pages.h"
#include "source/direct.h"

#include <assert.h>
#include <string.h>

/* Up to this size a copy out of a shared read is cheaper than a system call. */
#define LARGEST_SHARING_TASK (16 * ML_KIB)

#define SMALLEST_DIRECT_READ (64 * ML_KIB)

/* Often the scratch holds only a header. A whole portion would be mapped and unmapped for that,
 * once in each of a cursor's windows, and each time the kernel interrupts the other threads. */
#define SMALL_SCRATCH_BYTES (4 * ML_KIB)

void ml_fetcher_begin_job(ml_fetcher *fetcher, const ml_job *job, maploc_read_mode mode) {
    fetcher->job = job;
    fetcher->held = NULL;
    fetcher->direct = job->direct;
    if (!job->direct || mode == MAPLOC_READ_DIRECT) return;
    const ml_task *last = job->end - 1;
    const ml_record *from = job->first->piece->origin.record, *to = last->piece->origin.record;
    uint64_t start = from->offset + job->first->start;
    if (!ml_source_is_cold(from->source, start, to->offset + last->end - start))
        fetcher->direct = false;
}

/* Makes the scratch at least this large, and starts it with the first `kept` of these bytes. */
static maploc_status renew_scratch(ml_fetcher *fetcher, size_t nbytes, const unsigned char *bytes,
                                   size_t kept, maploc_error *error) {
    fetcher->held = NULL;
    unsigned char *old = fetcher->scratch;
    size_t old_capacity = fetcher->capacity;
    bool grows = nbytes > old_capacity;
    if (grows) {
        size_t capacity = nbytes <= SMALL_SCRATCH_BYTES ? SMALL_SCRATCH_BYTES
                                                        : ml_round_up(nbytes, ML_PORTION_BYTES);
        fetcher->scratch = ml_pages_allocate(capacity);
        fetcher->capacity = fetcher->scratch ? capacity : 0;
    }
    if (fetcher->scratch && kept > 0) memmove(fetcher->scratch, bytes, kept);
    if (grows) ml_pages_free(old, old_capacity);
    return fetcher->scratch ? MAPLOC_OK : ml_fail_memory(error);
}

maploc_status ml_fetcher_scratch(ml_fetcher *fetcher, size_t nbytes, unsigned char **scratch,
                                 maploc_error *error) {
    ML_TRY(renew_scratch(fetcher, nbytes, NULL, 0, error));
    *scratch = fetcher->scratch;
    return MAPLOC_OK;
}

static const ml_record *if_compressed(const ml_record *record) {
    return record->compressed ? record : NULL;
}

/* How many bytes are held from `at` on, which counts as `start` and `end` do. */
static uint64_t held_from(const ml_fetcher *fetcher, const ml_record *record, uint64_t at) {
    if (!fetcher->held || fetcher->compressed != if_compressed(record)) return 0;
    return at >= fetcher->start && at < fetcher->end ? fetcher->end - at : 0;
}

uint64_t ml_fetcher_held(const ml_fetcher *fetcher, const ml_task *task, uint64_t start) {
    const ml_record *record = task->piece->origin.record;
    return held_from(fetcher, record, record->offset + start);
}

/* Whether few large reads are worth a copy of all bytes. */
static bool reads_large(const ml_fetcher *fetcher, const ml_source *source) {
    return fetcher->direct || ml_range_bytes(source) > 0;
}

/* Where in the source a read that must reach `end` may stop instead, up to `limit`. */
static uint64_t look_ahead(const ml_fetcher *fetcher, const ml_task *task, uint64_t end,
                           uint64_t limit) {
    const ml_source *source = task->piece->origin.record->source;
    uint64_t gap = ml_largest_read_gap(source);
    for (; task < fetcher->job->end && end < limit; task++) {
        const ml_record *record = task->piece->origin.record;
        if (record->compressed || record->offset + task->start > end + gap) break;
        uint64_t task_end = record->offset + task->end;
        if (reads_large(fetcher, source))
            task_end = ml_min(task_end, limit);
        else if (task->end - task->start > LARGEST_SHARING_TASK || task_end > limit)
            break;
        end = ml_max(end, task_end);
    }
    return end;
}

/* Reads from `at` of the source on, or from there of a compressed record's contents. */
static maploc_status read_into(ml_fetcher *fetcher, const ml_record *record, unsigned char *memory,
                               size_t nbytes, uint64_t at, maploc_error *error) {
    if (!record->compressed)
        return ml_source_read_until(record->source, memory, nbytes, at, fetcher->stop, error);
    /* The decoder is kept for the next window, unless it takes more memory than the record. */
    bool goes_on = fetcher->windows && record->size > ML_PORTION_BYTES;
    ml_record_reader *reader =
        goes_on ? &ml_windows_find(fetcher->windows, record)->reader : &fetcher->reader;
    uint64_t start = at - record->offset;
    reader->stop = fetcher->stop;
    maploc_status status = ml_record_read(reader, record, memory, nbytes, start, error);
    reader->stop = NULL;
    if (goes_on && start + nbytes == record->size) ml_record_reader_free(reader);
    return status;
}

/* Reads from `start` to `end` into `memory`, where the first `kept` bytes are already, and notes
 * that it holds them. */
static maploc_status hold(ml_fetcher *fetcher, const ml_record *record, uint64_t start,
                          uint64_t end, bool direct, unsigned char *memory, size_t kept,
                          maploc_error *error) {
    fetcher->held = NULL;
    size_t lacking = end - start - kept;
    if (direct && !ml_source_read_direct(record->source, memory + kept, lacking, start + kept)) {
        fetcher->direct = false;
        direct = false;
    }
    if (!direct) ML_TRY(read_into(fetcher, record, memory + kept, lacking, start + kept, error));
    fetcher->held = memory;
    fetcher->start = start;
    fetcher->end = end;
    fetcher->compressed = if_compressed(record);
    return MAPLOC_OK;
}

static uint64_t aligned_down(uint64_t number) {
    return number / ML_DIRECT_ALIGNMENT * ML_DIRECT_ALIGNMENT;
}

/* Those of the first bytes that it holds already are moved, and not read again. */
static maploc_status hold_in_scratch(ml_fetcher *fetcher, const ml_record *record, uint64_t start,
                                     uint64_t end, maploc_error *error) {
    bool direct = fetcher->direct && !record->compressed && end - start >= SMALLEST_DIRECT_READ;
    if (direct) start = aligned_down(start);
    size_t kept = held_from(fetcher, record, start);
    assert(kept < end - start);
    if (direct) kept = aligned_down(kept);
    const unsigned char *bytes = kept ? fetcher->held + (start - fetcher->start) : NULL;
    ML_TRY(renew_scratch(fetcher, end - start, bytes, kept, error));
    return hold(fetcher, record, start, end, direct, fetcher->scratch, kept, error);
}

/* The most that one shared read spans. */
static uint64_t reach_of(const ml_fetcher *fetcher, const ml_source *source) {
    uint64_t range = ml_range_bytes(source);
    return range ? range : fetcher->direct ? ML_DIRECT_READ_BYTES : ML_PORTION_BYTES;
}

/* Whether the job is consecutive bytes in its source and on the host alike. */
static bool is_one_host_run(const ml_job *job) {
    const ml_task *first = job->first;
    for (const ml_task *task = first + 1; task < job->end; task++)
        if (!ml_tasks_adjoin(task - 1, task)) return false;
    return job->gpu == ML_NO_GPU && !first->axes && !first->verify_only && !first->overlaps;
}

/* Holds the wanted bytes together with those that follow, unless they are best read alone. */
static maploc_status share_read(ml_fetcher *fetcher, const ml_task *task, uint64_t at,
                                size_t nbytes, unsigned char *place, maploc_error *error) {
    const ml_record *record = task->piece->origin.record;
    const ml_source *source = record->source;
    uint64_t end = look_ahead(fetcher, task, at + nbytes, at + reach_of(fetcher, source));
    if (end == at + nbytes && !fetcher->direct && (place || !held_from(fetcher, record, at)))
        return MAPLOC_OK;
    if (place && ml_range_bytes(source) && !fetcher->direct && is_one_host_run(fetcher->job))
        return hold(fetcher, record, at, end, false, place, 0, error);
    return hold_in_scratch(fetcher, record, at, end, error);
}

/* Holds all of a task, for those that follow it, and as many of them as take little more. */
static maploc_status hold_overlapping(ml_fetcher *fetcher, const ml_task *task,
                                      maploc_error *error) {
    const ml_record *record = task->piece->origin.record;
    uint64_t end = task->end, limit = end + ml_max((end - task->start) / 2, ML_PORTION_BYTES);
    for (const ml_task *next = task + 1; next < fetcher->job->end; next++) {
        if (next->piece->origin.record != record || next->start >= end || next->end > limit) break;
        end = ml_max(end, next->end);
    }
    uint64_t at = record->offset + task->start;
    end = look_ahead(fetcher, task, record->offset + end, at + reach_of(fetcher, record->source));
    return hold_in_scratch(fetcher, record, at, end, error);
}

static bool holds_header(const ml_fetcher *fetcher, const ml_record *record) {
    return held_from(fetcher, record, record->offset - record->header_bytes) >=
           record->header_bytes;
}

/* Reads the header of a predicted record together with the bytes that are wanted next, where a copy
 * of those costs less than a call. A call of the user's reader may be a round trip. */
static maploc_status confirm(ml_fetcher *fetcher, const ml_task *task, size_t nbytes,
                             maploc_error *error) {
    const ml_record *record = task->piece->origin.record;
    const ml_source *source = record->source;
    uint64_t header = record->offset - record->header_bytes;
    if (!holds_header(fetcher, record)) {
        if (fetcher->into_slots) return ml_record_read_and_confirm(record, error);
        bool is_local = source->has_descriptor || source->memory;
        uint64_t end =
            record->offset + (!is_local && ml_reads_header(task) ? task->start + nbytes : 0);
        uint64_t from = ml_range_bytes(source) ? header : record->offset;
        end = look_ahead(fetcher, task, end, from + reach_of(fetcher, source));
        ML_TRY(hold_in_scratch(fetcher, record, header, end, error));
    }
    return ml_record_confirm(record, fetcher->held + (header - fetcher->start), error);
}

static maploc_status read_record(ml_fetcher *fetcher, const ml_task *task, uint64_t start,
                                 size_t nbytes, unsigned char *place, const unsigned char **bytes,
                                 maploc_error *error) {
    const ml_record *record = task->piece->origin.record;
    if (task->confirms && start == task->start) ML_TRY(confirm(fetcher, task, nbytes, error));
    if (nbytes == 0) return MAPLOC_OK;
    uint64_t at = record->offset + start;
    if (task->overlaps && ml_fetcher_held(fetcher, task, task->start) < task->end - task->start)
        ML_TRY(hold_overlapping(fetcher, task, error));
    if (!record->compressed && held_from(fetcher, record, at) < nbytes)
        ML_TRY(share_read(fetcher, task, at, nbytes, place, error));
    if (held_from(fetcher, record, at) >= nbytes) {
        *bytes = fetcher->held + (at - fetcher->start);
        return MAPLOC_OK;
    }
    if (!place) ML_TRY(ml_fetcher_scratch(fetcher, nbytes, &place, error));
    *bytes = place;
    return read_into(fetcher, record, place, nbytes, at, error);
}

static maploc_status name_task(maploc_status status, const ml_task *task, maploc_error *error) {
    if (status == MAPLOC_OK) return status;
    ml_error_prepend(error, "tensor \"%.300s\": ", ml_task_name(task));
    ml_error_in_file(error, task->piece->origin.record->source->name);
    return status;
}

maploc_status ml_fetcher_read(ml_fetcher *fetcher, const ml_task *task, uint64_t start,
                              size_t nbytes, unsigned char *place, const unsigned char **bytes,
                              maploc_error *error) {
    return name_task(read_record(fetcher, task, start, nbytes, place, bytes, error), task, error);
}

maploc_status ml_fetcher_read_ahead(ml_fetcher *fetcher, const ml_task *task, uint64_t start,
                                    unsigned char *memory, size_t capacity, maploc_error *error) {
    assert(fetcher->into_slots && capacity / ML_DIRECT_ALIGNMENT >= 8);
    const ml_record *record = task->piece->origin.record;
    size_t unused = ml_round_up((uintptr_t)memory, ML_DIRECT_ALIGNMENT) - (uintptr_t)memory;
    bool with_header = start == task->start && ml_reads_header(task) &&
                       record->header_bytes + start < capacity / 2;
    uint64_t first =
        aligned_down(with_header ? record->offset - record->header_bytes : record->offset + start);
    uint64_t limit = first + aligned_down(capacity - unused);
    uint64_t end = look_ahead(fetcher, task, ml_min(record->offset + task->end, limit), limit);
    return name_task(hold(fetcher, record, first, end, fetcher->direct, memory + unused, 0, error),
                     task, error);
}

void ml_fetcher_free(ml_fetcher *fetcher) {
    ml_record_reader_free(&fetcher->reader);
    ml_pages_free(fetcher->scratch, fetcher->capacity);
}
