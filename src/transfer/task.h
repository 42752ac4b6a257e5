/* Buffers cut into tasks: each reads one run of bytes from its origin. */
#ifndef ML_TRANSFER_TASK_H
#define ML_TRANSFER_TASK_H

#include "base/arena.h"
#include "base/checked.h"
#include "base/vector.h"
#include "piece/box.h"
#include "transfer/scales.h"
#include "transfer/work.h"

/* What a thread takes at a time. Runs are cut where their slab passes a multiple of this, so that
 * each huge page is faulted in by one thread. */
#define ML_JOB_BYTES (4 * ML_MIB)

/* What is read, verified and converted in one go, so that it is still in the core's cache. */
#define ML_PORTION_BYTES (256 * ML_KIB)

#define ML_NO_SHARE SIZE_MAX

typedef struct ml_task {
    const ml_buffer *buffer;
    const ml_piece *piece;
    uint64_t start, end; /* bytes of the origin */
    uint64_t to;         /* the element of the buffer that gets the first */
    const float *factor; /* of the first, or NULL */

    /* A tile: the elements lie in this box, whose first axis is cut to `rows`. NULL: in a run. */
    const ml_axis *axes;
    uint64_t rows;
    uint8_t axis_count;

    bool verify_only; /* read for the CRC, and put nowhere */
    bool confirms;    /* the header before its record, whose place is a prediction: see ml_record */
    bool ends_job;    /* its run was cut here: see ML_JOB_BYTES */
    bool overlaps;    /* another task wants some of its bytes */
    int gpu; /* whose jobs it joins: its buffer's, unless it shares a read with one for another */
    uint32_t stage; /* see scales.h */
    size_t share;   /* its ml_crc_share, or ML_NO_SHARE */
} ml_task;

typedef ML_VECTOR(ml_task) ml_tasks;

/* NULL where the origin is loaded memory. */
static inline const ml_source *ml_task_source(const ml_task *task) {
    const ml_record *record = task->piece->origin.record;
    return record ? record->source : NULL;
}

/* The size of the reads that a source asks for, within reason; 0 if any will do. A job on such a
 * source is one range: a single read, which spans many tasks and the small gaps between them. */
uint64_t ml_range_bytes(const ml_source *source);

/* Between two wanted runs of a source, one read steps over this many bytes. */
uint64_t ml_largest_read_gap(const ml_source *source);

/* The most bytes in a task on this record, except for runs that are cut by their slab. */
uint64_t ml_largest_task(const ml_record *record);

/* Whether the task confirms its record, and starts so near the header that one read takes both. */
static inline bool ml_reads_header(const ml_task *task) {
    return task->confirms && task->start <= ml_largest_read_gap(task->piece->origin.record->source);
}

/* Whether both tasks are bytes that stay as they are, and `task` follows `before` without a gap in
 * their source and in host memory alike. One read can then put both in their place. */
bool ml_tasks_adjoin(const ml_task *before, const ml_task *task);

/* What a message about the task's record calls it. */
static inline const char *ml_task_name(const ml_task *task) {
    return task->piece->name ? task->piece->name : task->buffer->name;
}

/* Adds the tasks that fill the buffers of the scales' work. Tiles point into the arena. */
maploc_status ml_tasks_add(ml_tasks *tasks, const ml_scales *scales, ml_arena *arena,
                           maploc_error *error);

/* Sorts by source, record and start; with `for_jobs`, first by stage and GPU. */
void ml_tasks_sort(ml_tasks *tasks, bool for_jobs);

#endif
