#include "transfer/caching.h"

#include "base/cgroup.h"
#include "source/direct.h"

/* Less of a file is not worth asking about. */
#define SMALLEST_PROBED_BYTES (64 * ML_MIB)

enum {
    CACHE_SAMPLES = 8
};

/* Whether these jobs want much of their one source, and not all of that is cached. */
static bool is_large_and_cold(const ml_job *first, const ml_job *end) {
    uint64_t nbytes = 0;
    for (const ml_task *task = first->first; task < end[-1].end; task++)
        nbytes += task->end - task->start;
    if (nbytes < SMALLEST_PROBED_BYTES) return false;
    for (ptrdiff_t i = 0; i < CACHE_SAMPLES; i++) {
        const ml_task *task = first[(end - first) * (2 * i + 1) / (2 * CACHE_SAMPLES)].first;
        const ml_record *record = task->piece->origin.record;
        if (!record->compressed && ml_source_is_cold(record->source, record->offset + task->start,
                                                     task->end - task->start))
            return true;
    }
    return false;
}

/* Whether free memory holds all that is read, beside the results that stay on the host. */
static bool cache_can_keep(const ml_schedule *schedule, const ml_work *work) {
    uint64_t needed = schedule->nbytes, free_bytes, total_bytes;
    for (const ml_buffer *buffer = work->buffers; buffer < work->buffers + work->buffer_count;
         buffer++)
        if (buffer->destination == ML_TO_SLAB && !ml_is_gpu(buffer->device))
            needed = ml_add_saturating(needed, buffer->nbytes);
    maploc_error ignored;
    return ml_cpu_backend.memory(&free_bytes, &total_bytes, &ignored) != MAPLOC_OK ||
           needed <= ml_min(free_bytes, ml_own_cgroup_free_bytes());
}

void ml_choose_caching(ml_schedule *schedule, const ml_work *work, maploc_read_mode mode) {
    ml_job *jobs = schedule->jobs.items;
    bool direct = mode == MAPLOC_READ_DIRECT;
    for (size_t first = 0, end = 0; first < schedule->jobs.count; first = end) {
        const ml_source *source = ml_task_source(jobs[first].first);
        while (end < schedule->jobs.count && ml_task_source(jobs[end].first) == source) end++;
        if (!source) continue;
        if (mode != MAPLOC_READ_DIRECT) {
            if (!is_large_and_cold(&jobs[first], &jobs[end])) continue;
            /* The first cold source settles it for all. */
            if (mode == MAPLOC_READ_AUTO && !schedule->waits_for_disk)
                direct = !cache_can_keep(schedule, work);
            schedule->waits_for_disk = true;
        }
        if (!direct || !ml_source_allows_direct(source)) continue;
        schedule->waits_for_disk = schedule->reads_direct = true;
        for (size_t i = first; i < end; i++) jobs[i].direct = true;
    }
}
