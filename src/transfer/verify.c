#include "transfer/verify.h"

#include "base/crc32.h"

#include <assert.h>
#include <stdlib.h>

static const ml_record *record_of(const ml_task *task) {
    return task->piece->origin.record;
}

/* How far tasks in order continue the first `covered` bytes without a gap. */
static uint64_t reach_of(const ml_task *tasks, size_t count, uint64_t covered) {
    for (size_t i = 0; i < count && tasks[i].start <= covered; i++)
        covered = ml_max(covered, tasks[i].end);
    return covered;
}

/* Adds it to the tally that is being made. */
static maploc_status add_share(ml_verifier *verifier, ml_task *task, uint64_t from,
                               maploc_error *error) {
    task->share = verifier->shares.count;
    return ML_PUSH(&verifier->shares, (ml_crc_share){verifier->tallies.count, task->end - from, 0})
               ? MAPLOC_OK
               : ml_fail_memory(error);
}

/* Adds tasks that read bytes which no buffer wants, only for the CRC. */
static maploc_status add_gap(ml_verifier *verifier, ml_tasks *tasks, const ml_task *neighbour,
                             uint64_t start, uint64_t end, maploc_error *error) {
    uint64_t step = ml_largest_task(record_of(neighbour));
    for (; start < end; start += step) {
        ml_task task = {.buffer = neighbour->buffer,
                        .piece = neighbour->piece,
                        .start = start,
                        .end = ml_min(end, start + step),
                        .verify_only = true,
                        .gpu = neighbour->gpu,
                        .stage = neighbour->stage};
        ML_TRY(add_share(verifier, &task, start, error));
        if (!ML_PUSH(tasks, task)) return ml_fail_memory(error);
    }
    return MAPLOC_OK;
}

/* Shares a record's bytes from `covered` to `goal` out among its tasks, `first` to `end`. */
static maploc_status add_tally(ml_verifier *verifier, ml_tasks *tasks, size_t first, size_t end,
                               uint64_t covered, uint64_t goal, maploc_error *error) {
    const ml_task neighbour = tasks->items[first];
    size_t first_share = verifier->shares.count;
    for (size_t i = first; i < end && covered < goal; i++) {
        ML_TRY(add_gap(verifier, tasks, &neighbour, covered, tasks->items[i].start, error));
        ml_task *task = &tasks->items[i];
        if (task->end > covered)
            ML_TRY(add_share(verifier, task, ml_max(covered, task->start), error));
        covered = ml_max(covered, task->end);
    }
    ML_TRY(add_gap(verifier, tasks, &neighbour, covered, goal, error));
    size_t count = verifier->shares.count - first_share;
    if (!ML_RESERVE(&verifier->tallies, 1)) return ml_fail_memory(error);
    verifier->tallies.items[verifier->tallies.count++] =
        (ml_crc_tally){record_of(&neighbour), ml_task_name(&neighbour), first_share, count, count};
    return MAPLOC_OK;
}

/* The CRC is known for the record's first `covered` bytes, and these tasks are to extend it to the
 * first `goal`. */
static void choose_goal(const ml_verifier *verifier, const ml_task *tasks, size_t count,
                        uint64_t *covered, uint64_t *goal) {
    const ml_record *record = record_of(tasks);
    bool always = verifier->verify == MAPLOC_VERIFY_ALWAYS;
    if (!verifier->windows) {
        *covered = 0;
        *goal = always || reach_of(tasks, count, 0) == record->size ? record->size : 0;
        return;
    }
    ml_record_progress *progress = ml_windows_find(verifier->windows, record);
    *covered = progress->prefix.nbytes;
    *goal = verifier->windows->ending ? record->size : reach_of(tasks, count, *covered);
    for (size_t i = 0; i < count; i++) {
        progress->read_bytes += tasks[i].end - tasks[i].start;
        if (always) *goal = ml_max(*goal, tasks[i].end);
    }
}

maploc_status ml_verifier_assign(ml_verifier *verifier, ml_tasks *tasks, const ml_work *work,
                                 ml_buffer_data *data, maploc_error *error) {
    if (verifier->verify == MAPLOC_VERIFY_OFF) return MAPLOC_OK;
    if (!ML_RESERVE(&verifier->shares, tasks->count) ||
        !ML_RESERVE(&verifier->tallies, tasks->count))
        return ml_fail_memory(error);
    for (size_t i = 0; i < work->buffer_count; i++)
        data[i].verified = work->buffers[i].destination != ML_TO_NOWHERE;
    for (size_t count = tasks->count, first = 0, end = 0; first < count; first = end) {
        const ml_record *record = record_of(&tasks->items[first]);
        while (end < count && record_of(&tasks->items[end]) == record) end++;
        bool has_crc = record && record->crc;
        uint64_t covered = 0, goal = 0;
        if (has_crc) choose_goal(verifier, &tasks->items[first], end - first, &covered, &goal);
        if (goal > covered) ML_TRY(add_tally(verifier, tasks, first, end, covered, goal, error));
        if (has_crc && goal == record->size) continue;
        for (size_t i = first; i < end; i++)
            data[tasks->items[i].buffer - work->buffers].verified = false;
    }
    return MAPLOC_OK;
}

static maploc_status judge(const ml_verifier *verifier, const ml_crc_tally *tally,
                           maploc_error *error) {
    const ml_record *record = tally->record;
    ml_crc_prefix own = {0}, *prefix = &own;
    if (verifier->windows) prefix = &ml_windows_find(verifier->windows, record)->prefix;
    for (size_t i = 0; i < tally->share_count; i++) {
        const ml_crc_share *share = &verifier->shares.items[tally->first_share + i];
        prefix->crc = ml_crc32_join(prefix->crc, share->crc, share->nbytes);
        prefix->nbytes += share->nbytes;
    }
    assert(prefix->nbytes == record->size || (verifier->windows && prefix->nbytes < record->size));
    if (prefix->nbytes < record->size) return MAPLOC_OK;
    ml_record complete = *record;
    if (record->late_crc) complete.crc = *record->late_crc;
    if (prefix->crc == complete.crc) return MAPLOC_OK;
    maploc_status status = ml_record_fail_crc(&complete, prefix->crc, "tensor", tally->name, error);
    ml_error_in_file(error, record->source->name);
    return status;
}

maploc_status ml_verifier_add(const ml_verifier *verifier, const ml_task *task, uint64_t start,
                              const unsigned char *bytes, size_t nbytes, maploc_error *error) {
    if (task->share == ML_NO_SHARE) return MAPLOC_OK;
    ml_crc_share *share = &verifier->shares.items[task->share];
    uint64_t first = task->end - share->nbytes;
    size_t others = first > start ? ml_min(first - start, nbytes) : 0;
    share->crc = ml_crc32(share->crc, bytes + others, nbytes - others);
    if (start + nbytes < task->end) return MAPLOC_OK;
    ml_crc_tally *tally = &verifier->tallies.items[share->tally];
    return atomic_fetch_sub(&tally->unread, 1) == 1 ? judge(verifier, tally, error) : MAPLOC_OK;
}

void ml_verifier_free(ml_verifier *verifier) {
    free(verifier->shares.items);
    free(verifier->tallies.items);
}
