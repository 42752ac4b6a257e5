#include "transfer/worker.h"

#include "base/crc32.h"

#include <fenv.h>
#include <string.h>

static const ml_buffer_data *landing_of(const ml_worker *worker, const ml_task *task) {
    return &worker->landings[task->buffer - worker->work->buffers];
}

static bool is_staged(const ml_task *task) {
    return task->buffer->device.type == MAPLOC_DEVICE_CUDA && !task->check_only;
}

/* The most elements to take at a time. */
static size_t chunk_elements(const ml_worker *worker, const ml_task *task) {
    const ml_converter *converter = &worker->converter;
    /* Bytes that are only checked gain more from fewer reads than from the nearest cache. */
    bool only_checked =
        !is_staged(task) && !ml_converts(&converter->conversion) && worker->window.direct < 0;
    size_t count = (only_checked ? 4 * ML_CHUNK_BYTES : ML_CHUNK_BYTES) / converter->from_size;
    return is_staged(task) ? ml_min(count, worker->feeder.slot_bytes / converter->to_size) : count;
}

/* Where to write the bytes that belong at `offset` of the task's buffer. */
static maploc_status output(ml_worker *worker, const ml_task *task, uint64_t offset, size_t nbytes,
                            unsigned char **out, maploc_error *error) {
    const ml_buffer_data *landing = landing_of(worker, task);
    *out = landing->data + offset;
    if (!is_staged(task)) return MAPLOC_OK;
    const void *region = landing->memory ? (const void *)landing->memory : landing;
    return ml_feeder_stage(&worker->feeder, region, landing->data + offset, nbytes, out, error);
}

static maploc_status copy_from_gpu(ml_worker *worker, const ml_task *task, void *to,
                                   maploc_device to_device, bool wait, maploc_error *error) {
    const ml_origin *origin = &task->piece->origin;
    ml_copy copy = {.to = to,
                    .from = (const unsigned char *)origin->memory + task->start,
                    .to_device = to_device,
                    .from_device = origin->device,
                    .width = task->end - task->start,
                    .rows = 1};
    return ml_feeder_copy(&worker->feeder, &copy, wait, error);
}

/* Makes part of an origin on the host readable, and adds it to the task's CRC. */
static maploc_status input(ml_worker *worker, const ml_task *task, uint64_t start, size_t nbytes,
                           unsigned char *place, const unsigned char **in, maploc_error *error) {
    const ml_origin *origin = &task->piece->origin;
    if (!origin->record) {
        *in = (const unsigned char *)origin->memory + start;
        return MAPLOC_OK;
    }
    ML_TRY(ml_window_read(&worker->window, task, start, nbytes, place, in, error));
    if (task->check == ML_NO_SHARE) return MAPLOC_OK;
    ml_crc_share *check = &worker->checks[task->check];
    uint64_t first = task->end - check->nbytes;
    size_t others = first > start ? ml_min(first - start, nbytes) : 0;
    check->crc = ml_crc32(check->crc, *in + others, nbytes - others);
    return MAPLOC_OK;
}

/* Zeros up to the next buffer of the slab let one copy carry both. */
static maploc_status pad(ml_worker *worker, const ml_task *task, maploc_error *error) {
    const ml_buffer *buffer = task->buffer;
    uint64_t room = landing_of(worker, task)->memory->nbytes - buffer->slab_offset;
    size_t nbytes = ml_min(ml_round_up(buffer->nbytes, ML_GPU_ALIGNMENT), room) - buffer->nbytes;
    if (nbytes == 0) return MAPLOC_OK;
    unsigned char *out;
    ML_TRY(output(worker, task, buffer->nbytes, nbytes, &out, error));
    memset(out, 0, nbytes);
    return MAPLOC_OK;
}

static maploc_status write_run(ml_worker *worker, const ml_task *task, maploc_error *error) {
    const ml_converter *converter = &worker->converter;
    const ml_buffer *buffer = task->buffer;
    uint64_t offset = task->to * converter->to_size;
    /* Loaded memory needs no conversion. */
    if (ml_comes_from_gpu(task->piece))
        return copy_from_gpu(worker, task, landing_of(worker, task)->data + offset, buffer->device,
                             false, error);
    size_t chunk = chunk_elements(worker, task) * converter->from_size;
    for (uint64_t start = task->start; start < task->end; start += chunk) {
        size_t nbytes = ml_min(chunk, task->end - start), count = nbytes / converter->from_size;
        unsigned char *out = NULL;
        const unsigned char *in;
        if (!task->check_only)
            ML_TRY(output(worker, task, offset, count * converter->to_size, &out, error));
        ML_TRY(input(worker, task, start, nbytes,
                     ml_converts(&task->piece->conversion) ? NULL : out, &in, error));
        if (out && in != out) ml_convert(converter, out, in, 1, count);
        offset += count * converter->to_size;
    }
    bool ends_buffer = buffer->destination == ML_TO_SLAB && offset == buffer->nbytes;
    return is_staged(task) && ends_buffer ? pad(worker, task, error) : MAPLOC_OK;
}

static maploc_status read_tile(ml_worker *worker, const ml_task *task, const unsigned char **in,
                               maploc_error *error) {
    size_t nbytes = task->end - task->start;
    if (!ml_comes_from_gpu(task->piece))
        return input(worker, task, task->start, nbytes, NULL, in, error);
    unsigned char *scratch;
    ML_TRY(ml_window_scratch(&worker->window, nbytes, &scratch, error));
    *in = scratch;
    return copy_from_gpu(worker, task, scratch, maploc_cpu(), true, error);
}

static maploc_status write_tile(ml_worker *worker, const ml_task *task, maploc_error *error) {
    const ml_converter *converter = &worker->converter;
    const unsigned char *in;
    ML_TRY(read_tile(worker, task, &in, error));

    ml_box box;
    box.rank = task->rank;
    memcpy(box.axes, task->axes, box.rank * sizeof *box.axes);
    box.axes[0].length = task->rows;
    ml_box_arrange(&box, ML_RESULT_ORDER);
    if (box.axes[box.rank - 1].to != 1) box.axes[box.rank++] = (ml_axis){1, 1, 1};

    ml_walk walk;
    ml_walk_start(&walk, box.axes, box.rank, chunk_elements(worker, task));
    do {
        unsigned char *out;
        ML_TRY(output(worker, task, (task->to + walk.to) * converter->to_size,
                      walk.length * converter->to_size, &out, error));
        ml_convert(converter, out, in + walk.from * converter->from_size,
                   box.axes[box.rank - 1].from, walk.length);
    } while (ml_walk_next(&walk));
    return MAPLOC_OK;
}

maploc_status ml_worker_run(ml_worker *worker, const ml_task *task, maploc_error *error) {
    const unsigned char *nothing;
    if (task->confirms && task->start == task->end) /* of a mapping, which reads only the header */
        return ml_window_read(&worker->window, task, task->start, 0, NULL, &nothing, error);
    const ml_conversion *conversion = task->check_only ? &ML_PLAIN_BYTES : &task->piece->conversion;
    ml_converter_prepare(&worker->converter, conversion);

    /* A program built with -ffast-math flushes subnormal numbers, and its threads inherit that. */
    bool uses_fpu = (conversion->from == MAPLOC_FLOAT64) != (conversion->to == MAPLOC_FLOAT64);
    fenv_t callers;
    if (uses_fpu) {
        fegetenv(&callers);
        fesetenv(FE_DFL_ENV);
    }
    maploc_status status =
        task->axes ? write_tile(worker, task, error) : write_run(worker, task, error);
    if (uses_fpu) fesetenv(&callers);
    return status;
}
