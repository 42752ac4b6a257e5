#include "transfer/worker.h"

#include "base/pages.h"
#include "transfer/tile.h"

#include <fenv.h>
#include <string.h>

/* For smaller tasks, a copy on the host that joins them is cheaper than a call for each. */
#define SMALLEST_MEAN_SENT_TASK (32 * ML_KIB)
#define SMALLEST_SLOT_TO_READ_INTO (32 * ML_KIB)

/* A smaller one stays in the cache while a transpose writes all over it. */
#define SMALLEST_STREAMED_BUFFER (2 * ML_MIB)
#define SHORTEST_STREAMED_LINE 512U

static const ml_buffer_data *data_of(const ml_worker *worker, const ml_task *task) {
    return &worker->data[task->buffer - worker->work->buffers];
}

static bool is_staged(const ml_task *task) {
    return ml_is_gpu(task->buffer->device) && !task->verify_only;
}

/* The most elements to take at a time. */
static size_t portion_elements(const ml_worker *worker, const ml_task *task) {
    const ml_converter *converter = &worker->converter;
    /* Bytes that are only verified gain more from fewer reads than from the nearest cache. */
    bool only_verified =
        !is_staged(task) && !ml_converts(&converter->conversion) && !worker->fetcher.direct;
    size_t count = (only_verified ? 4 * ML_PORTION_BYTES : ML_PORTION_BYTES) / converter->from_size;
    return is_staged(task) ? ml_min(count, worker->feeder.slot_bytes / converter->to_size) : count;
}

/* From the feeder's slot to `offset` of the task's buffer. */
static maploc_status send_to_gpu(ml_worker *worker, const ml_task *task, uint64_t offset,
                                 const unsigned char *from, size_t nbytes, maploc_error *error) {
    const ml_buffer_data *place = data_of(worker, task);
    const void *region = place->memory ? (const void *)place->memory : place;
    return ml_feeder_send(&worker->feeder, region, place->data + offset, from, nbytes, error);
}

/* Where to write the bytes that belong at `offset` of the task's buffer. */
static maploc_status output(ml_worker *worker, const ml_task *task, uint64_t offset, size_t nbytes,
                            unsigned char **out, maploc_error *error) {
    *out = data_of(worker, task)->data + offset;
    if (!is_staged(task)) return MAPLOC_OK;
    ML_TRY(ml_feeder_take(&worker->feeder, nbytes, out, error));
    return send_to_gpu(worker, task, offset, *out, nbytes, error);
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
    ML_TRY(ml_fetcher_read(&worker->fetcher, task, start, nbytes, place, in, error));
    return ml_verifier_add(worker->verifier, task, start, *in, nbytes, error);
}

/* Zeros up to the next buffer of the slab let one copy carry both. */
static maploc_status pad(ml_worker *worker, const ml_task *task, maploc_error *error) {
    const ml_buffer *buffer = task->buffer;
    uint64_t alignment = ml_backend_of(buffer->device)->granularity.alignment;
    uint64_t slab_left = data_of(worker, task)->memory->nbytes - buffer->slab_offset;
    size_t nbytes = ml_min(ml_round_up(buffer->nbytes, alignment), slab_left) - buffer->nbytes;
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
        return copy_from_gpu(worker, task, data_of(worker, task)->data + offset, buffer->device,
                             false, error);
    size_t portion = portion_elements(worker, task) * converter->from_size;
    for (uint64_t start = task->start; start < task->end; start += portion) {
        size_t nbytes = ml_min(portion, task->end - start), count = nbytes / converter->from_size;
        unsigned char *out = NULL;
        const unsigned char *in;
        if (!task->verify_only)
            ML_TRY(output(worker, task, offset, count * converter->to_size, &out, error));
        ML_TRY(input(worker, task, start, nbytes,
                     ml_converts(&task->piece->conversion) ? NULL : out, &in, error));
        if (out && in != out)
            ml_convert(converter, out,
                       &(ml_line){in, 1, count, {.first = task->factor, .block = count}});
        offset += count * converter->to_size;
    }
    bool ends_buffer = buffer->destination == ML_TO_SLAB && offset == buffer->nbytes;
    return is_staged(task) && ends_buffer ? pad(worker, task, error) : MAPLOC_OK;
}

/* A direct read fills a slot with aligned bytes of the file, and each task's bytes go to the GPU
 * from where they have come to lie. */
static maploc_status send_run(ml_worker *worker, const ml_task *task, maploc_error *error) {
    ml_fetcher *fetcher = &worker->fetcher;
    for (uint64_t start = task->start; start < task->end;) {
        if (ml_fetcher_held(fetcher, task, start) == 0) {
            unsigned char *slot;
            size_t slot_bytes = worker->feeder.slot_bytes;
            ML_TRY(ml_feeder_take(&worker->feeder, slot_bytes, &slot, error));
            ML_TRY(ml_fetcher_read_ahead(fetcher, task, start, slot, slot_bytes, error));
        }
        size_t nbytes = ml_min(ml_fetcher_held(fetcher, task, start), task->end - start);
        const unsigned char *in;
        ML_TRY(input(worker, task, start, nbytes, NULL, &in, error));
        uint64_t offset = task->to * worker->converter.to_size + (start - task->start);
        if (!task->verify_only) ML_TRY(send_to_gpu(worker, task, offset, in, nbytes, error));
        start += nbytes;
    }
    return MAPLOC_OK;
}

/* Whether a job's bytes can go to its GPU as they stand in the file. */
static bool can_read_into_slots(const ml_job *job) {
    uint64_t nbytes = 0;
    for (const ml_task *task = job->first; task < job->end; task++) {
        if (task->piece->origin.record->compressed || task->overlaps) return false;
        if (!task->verify_only && (task->axes || ml_converts(&task->piece->conversion)))
            return false;
        nbytes += task->end - task->start;
    }
    return nbytes / SMALLEST_MEAN_SENT_TASK >= (uint64_t)(job->end - job->first);
}

static maploc_status read_tile(ml_worker *worker, const ml_task *task, const unsigned char **in,
                               maploc_error *error) {
    size_t nbytes = task->end - task->start;
    if (!ml_comes_from_gpu(task->piece))
        return input(worker, task, task->start, nbytes, NULL, in, error);
    unsigned char *scratch;
    ML_TRY(ml_fetcher_scratch(&worker->fetcher, nbytes, &scratch, error));
    *in = scratch;
    return copy_from_gpu(worker, task, scratch, maploc_cpu(), true, error);
}

typedef struct tile_writer {
    ml_worker *worker;
    const ml_task *task;
} tile_writer;

static maploc_status write_line(void *context, const ml_line *line, uint64_t to,
                                maploc_error *error) {
    const tile_writer *writer = context;
    const ml_converter *converter = &writer->worker->converter;
    unsigned char *out;
    ML_TRY(output(writer->worker, writer->task, to * converter->to_size,
                  line->count * converter->to_size, &out, error));
    ml_convert(converter, out, line);
    return MAPLOC_OK;
}

static maploc_status stream_line(void *context, const ml_line *line, uint64_t to,
                                 maploc_error *error) {
    const tile_writer *writer = context;
    const ml_converter *converter = &writer->worker->converter;
    (void)error;
    ml_convert_streaming(
        converter, data_of(writer->worker, writer->task)->data + to * converter->to_size, line);
    return MAPLOC_OK;
}

/* Such a tile leaves the rest of each row to other pieces, which come much later. */
static bool fills_some_columns(const ml_tile *tile) {
    const ml_axis *rows = tile->box.axes, *line = rows + 1;
    return tile->box.axis_count == 2 && line->from == 1 && line->to == 1 &&
           rows->to > line->length && line->length * tile->element_size >= SHORTEST_STREAMED_LINE;
}

/* `outer` takes the place of the task's first axis. */
static maploc_status write_tile(ml_worker *worker, const ml_task *task, const unsigned char *in,
                                ml_axis outer, maploc_error *error) {
    if (!worker->strip) worker->strip = ml_pages_allocate(ML_STRIP_BYTES);
    if (!worker->strip) return ml_fail_memory(error);
    ml_tile tile; /* not zeroed, since the box is large and a tile may be small */
    tile.from = in;
    tile.box.axis_count = task->axis_count;
    memcpy(tile.box.axes, task->axes, task->axis_count * sizeof *task->axes);
    tile.box.axes[0] = outer;
    tile.element_size = worker->converter.from_size;
    tile.to = task->to;
    tile.factor = task->factor;
    tile.longest_line = portion_elements(worker, task);
    tile.in_order = is_staged(task);
    tile.strip = worker->strip;
    bool streams = !is_staged(task) && task->buffer->nbytes >= SMALLEST_STREAMED_BUFFER;
    tile.write = streams && fills_some_columns(&tile) ? stream_line : write_line;
    tile.write_turned = streams ? stream_line : write_line;
    tile.context = &(tile_writer){worker, task};
    maploc_status status = ml_tile_write(&tile, error);
    if (streams) ml_end_streaming();
    return status;
}

static maploc_status write_band(ml_worker *worker, const ml_band *band, maploc_error *error) {
    const ml_task *first = band->first;
    uint64_t pitch = (first->end - first->start) / worker->converter.from_size;
    return write_tile(worker, first, band->bytes,
                      (ml_axis){band->rows, pitch, 1, first->axes->scale}, error);
}

static maploc_status write_task(ml_worker *worker, const ml_task *task, maploc_error *error) {
    if (worker->fetcher.into_slots) return send_run(worker, task, error);
    if (!task->axes) return write_run(worker, task, error);
    const unsigned char *in;
    ML_TRY(read_tile(worker, task, &in, error));
    ml_axis outer = *task->axes;
    outer.length = task->rows;
    return write_tile(worker, task, in, outer, error);
}

/* Writes the task, or the band that starts with it, on its GPU and with its conversion. */
static maploc_status write_out(ml_worker *worker, const ml_task *task, const ml_band *band,
                               maploc_error *error) {
    int gpu = ml_buffer_gpu(task->buffer);
    if (gpu != ML_NO_GPU) ML_TRY(ml_feeder_enter(&worker->feeder, gpu, error));
    const ml_conversion *conversion =
        task->verify_only ? &ML_PLAIN_BYTES : &task->piece->conversion;
    ml_converter_prepare(&worker->converter, conversion);
    worker->converter.overflows = data_of(worker, task)->overflows;

    /* A program built with -ffast-math flushes subnormal numbers, and its threads inherit that. */
    bool uses_fpu = ml_rounds_in_hardware(conversion);
    fenv_t callers;
    if (uses_fpu) {
        fegetenv(&callers);
        fesetenv(FE_DFL_ENV);
    }
    maploc_status status = band ? write_band(worker, band, error) : write_task(worker, task, error);
    if (uses_fpu) fesetenv(&callers);
    return status;
}

static maploc_status empty_band(ml_worker *worker, ml_band *band, maploc_error *error) {
    if (band->rows > 0) ML_TRY(write_out(worker, band->first, band, error));
    band->rows = 0;
    return MAPLOC_OK;
}

static maploc_status collect_row(ml_worker *worker, const ml_task *task, maploc_error *error) {
    ml_band *band = ml_band_choose(worker->bands, task);
    if (!ml_band_is_continued_by(band, task)) ML_TRY(empty_band(worker, band, error));
    unsigned char *place = ml_band_add(band, task);
    if (!place) return ml_fail_memory(error);
    const unsigned char *in;
    ML_TRY(input(worker, task, task->start, task->end - task->start, place, &in, error));
    if (in != place) memcpy(place, in, task->end - task->start);
    return MAPLOC_OK;
}

void ml_worker_begin_job(ml_worker *worker, const ml_job *job, maploc_read_mode mode) {
    ml_fetcher_begin_job(&worker->fetcher, job, mode);
    worker->fetcher.into_slots = job->gpu != ML_NO_GPU && worker->fetcher.direct &&
                                 worker->feeder.slot_bytes >= SMALLEST_SLOT_TO_READ_INTO &&
                                 can_read_into_slots(job);
}

maploc_status ml_worker_run(ml_worker *worker, const ml_task *task, maploc_error *error) {
    const unsigned char *nothing;
    if (task->confirms && task->start == task->end) /* of a mapping, which reads only the header */
        return ml_fetcher_read(&worker->fetcher, task, task->start, 0, NULL, &nothing, error);
    return ml_belongs_in_band(task) ? collect_row(worker, task, error)
                                    : write_out(worker, task, NULL, error);
}

maploc_status ml_worker_end_job(ml_worker *worker, maploc_error *error) {
    for (size_t i = 0; i < ML_BANDS; i++) ML_TRY(empty_band(worker, &worker->bands[i], error));
    return ml_feeder_submit(&worker->feeder, error);
}

void ml_worker_free(ml_worker *worker) {
    ml_fetcher_free(&worker->fetcher);
    ml_pages_free(worker->strip, ML_STRIP_BYTES);
    for (size_t i = 0; i < ML_BANDS; i++) ml_pages_free(worker->bands[i].bytes, ML_BAND_BYTES);
}
