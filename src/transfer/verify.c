#include "transfer/verify.h"

#include "base/crc32.h"

static const ml_record *record_of(const ml_task *task) {
    return task->piece->origin.record;
}

static bool covers(const ml_task *tasks, size_t count, uint64_t size) {
    uint64_t covered = 0;
    for (size_t i = 0; i < count && tasks[i].start <= covered; i++)
        covered = ml_max(covered, tasks[i].end);
    return covered == size;
}

static maploc_status add_check(ml_crc_shares *checks, ml_task *task, uint64_t from,
                               maploc_error *error) {
    task->check = checks->count;
    return ML_PUSH(checks, (ml_crc_share){record_of(task), task->buffer->name, task->end - from, 0})
               ? MAPLOC_OK
               : ml_fail_memory(error);
}

static maploc_status check_gap(ml_tasks *tasks, ml_crc_shares *checks, const ml_task *reader,
                               uint64_t start, uint64_t end, maploc_error *error) {
    for (; start < end; start += ML_JOB_BYTES) {
        ml_task task = {.buffer = reader->buffer,
                        .piece = reader->piece,
                        .start = start,
                        .end = ml_min(end, start + ML_JOB_BYTES),
                        .check_only = true};
        ML_TRY(add_check(checks, &task, start, error));
        if (!ML_PUSH(tasks, task)) return ml_fail_memory(error);
    }
    return MAPLOC_OK;
}

static maploc_status check_record(ml_tasks *tasks, size_t first, size_t end, ml_crc_shares *checks,
                                  maploc_error *error) {
    const ml_task reader = tasks->items[first];
    uint64_t covered = 0;
    for (size_t i = first; i < end; i++) {
        ML_TRY(check_gap(tasks, checks, &reader, covered, tasks->items[i].start, error));
        ml_task *task = &tasks->items[i];
        if (task->end > covered)
            ML_TRY(add_check(checks, task, ml_max(covered, task->start), error));
        covered = ml_max(covered, task->end);
    }
    return check_gap(tasks, checks, &reader, covered, record_of(&reader)->size, error);
}

maploc_status ml_verify_assign(ml_tasks *tasks, ml_crc_shares *checks, maploc_verify verify,
                               const ml_work *work, ml_buffer_data *landings, maploc_error *error) {
    if (verify == MAPLOC_VERIFY_OFF) return MAPLOC_OK;
    for (size_t i = 0; i < work->buffer_count; i++)
        landings[i].verified = work->buffers[i].destination != ML_TO_NOWHERE;
    for (size_t count = tasks->count, first = 0, end = 0; first < count; first = end) {
        const ml_record *record = record_of(&tasks->items[first]);
        while (end < count && record_of(&tasks->items[end]) == record) end++;
        if (record && record->crc &&
            (verify == MAPLOC_VERIFY_ALWAYS ||
             covers(&tasks->items[first], end - first, record->size)))
            ML_TRY(check_record(tasks, first, end, checks, error));
        else
            for (size_t i = first; i < end; i++)
                landings[tasks->items[i].buffer - work->buffers].verified = false;
    }
    return MAPLOC_OK;
}

maploc_status ml_verify_conclude(const ml_crc_shares *checks, maploc_error *error) {
    for (size_t at = 0; at < checks->count;) {
        const char *name = checks->items[at].name;
        const ml_record *record = checks->items[at].record;
        uint32_t crc = 0;
        for (; at < checks->count && checks->items[at].record == record; at++)
            crc = ml_crc32_join(crc, checks->items[at].crc, checks->items[at].nbytes);
        if (crc == record->crc) continue;
        maploc_status status = ml_record_fail_crc(record, crc, "tensor", name, error);
        ml_error_in_file(error, record->source->name);
        return status;
    }
    return MAPLOC_OK;
}
