#include "transfer/scales.h"

#include "base/checked.h"
#include "base/pages.h"
#include "piece/part.h"

#include <stdlib.h>
#include <string.h>

/* The factors held at one time, unless a single scale has more. */
#define MOST_FACTORS (16 * ML_MIB / sizeof(float))

static size_t position_of(const ml_scales *scales, const ml_scale *scale) {
    return ml_table_find(&scales->positions, &scale->id, sizeof scale->id);
}

static size_t callers_count(const ml_scales *scales) {
    return scales->work.buffer_count - scales->spans.count;
}

static size_t pieces_to_read(const ml_buffer *buffer) {
    return buffer->destination == ML_TO_NOWHERE ? 0 : buffer->piece_count;
}

static bool widen_span(ml_scales *scales, const ml_buffer *buffer, const ml_piece *piece) {
    const ml_scale *scale = piece->scale;
    size_t at = ml_table_add(&scales->positions, &scale->id, sizeof scale->id, scales->spans.count);
    ml_scale_span added = {.scale = scale, .name = buffer->name, .first = piece->scale_at};
    if (at == ML_NOT_FOUND || (at == scales->spans.count && !ML_PUSH(&scales->spans, added)))
        return false;
    uint64_t last = piece->scale_at;
    for (size_t i = 0; i < piece->axis_count; i++)
        last += (piece->axes[i].length - 1) * piece->axes[i].scale;
    ml_scale_span *span = &scales->spans.items[at];
    span->first = ml_min(span->first, piece->scale_at);
    span->end = ml_max(span->end, last + 1);
    return true;
}

/* Gives each span its stage and its place, and allocates for the fullest stage. */
static bool place_spans(ml_scales *scales, bool all_at_once) {
    uint64_t used = 0, most = 0, nbytes;
    uint32_t stage = 0;
    for (size_t i = 0; i < scales->spans.count; i++) {
        ml_scale_span *span = &scales->spans.items[i];
        uint64_t count = span->end - span->first;
        if (!all_at_once && used > 0 && used + count > MOST_FACTORS) {
            stage += 2;
            used = 0;
        }
        span->stage = stage;
        span->place = used;
        used = ml_add_saturating(used, count);
        most = ml_max(most, used);
    }
    if (!ml_multiply(most, sizeof(float), &nbytes) || nbytes > INT64_MAX) return false;
    scales->factor_bytes = nbytes;
    scales->factors = ml_pages_allocate(nbytes);
    return scales->factors != NULL;
}

static maploc_status add_buffer(ml_scales *scales, const ml_scale_span *span,
                                ml_assembler *assembler, maploc_error *error) {
    const ml_dim needed = {.length = span->scale->count,
                           .start = span->first,
                           .count = span->end - span->first,
                           .stride = 1};
    ml_piece *pieces;
    size_t count, position = scales->work.buffer_count++;
    ML_TRY(ml_assembler_add(assembler, span->scale->pieces, &needed, 1, 0, error));
    ML_TRY(ml_assembler_finish(assembler, &pieces, &count, error));
    for (size_t i = 0; i < count; i++) pieces[i].conversion.to = MAPLOC_FLOAT32;
    float *factors = scales->factors + span->place;
    scales->data[position] = (ml_buffer_data){.data = (unsigned char *)factors};
    scales->work.buffers[position] = (ml_buffer){.pieces = pieces,
                                                 .piece_count = count,
                                                 .destination = ML_TO_CALLER,
                                                 .device = maploc_cpu(),
                                                 .nbytes = needed.count * sizeof(float),
                                                 .address = factors,
                                                 .name = span->name};
    return MAPLOC_OK;
}

maploc_status ml_scales_gather(ml_scales *scales, const ml_work *work, ml_buffer_data *data,
                               bool all_at_once, maploc_error *error) {
    *scales = (ml_scales){.work = *work, .data = data};
    for (size_t i = 0; i < work->buffer_count; i++) {
        const ml_buffer *buffer = &work->buffers[i];
        for (size_t j = 0; j < pieces_to_read(buffer); j++)
            if (buffer->pieces[j].scale && !widen_span(scales, buffer, &buffer->pieces[j]))
                return ml_fail_memory(error);
    }
    if (scales->spans.count == 0) return MAPLOC_OK;

    size_t count = work->buffer_count + scales->spans.count;
    scales->work.buffers = ML_NEW(&scales->arena, ml_buffer, count);
    scales->data = ML_NEW(&scales->arena, ml_buffer_data, count);
    if (!scales->work.buffers || !scales->data || !place_spans(scales, all_at_once))
        return ml_fail_memory(error);
    memcpy(scales->work.buffers, work->buffers, work->buffer_count * sizeof *work->buffers);
    memcpy(scales->data, data, work->buffer_count * sizeof *data);
    ml_assembler assembler = {.arena = &scales->arena};
    maploc_status status = MAPLOC_OK;
    for (size_t i = 0; status == MAPLOC_OK && i < scales->spans.count; i++)
        status = add_buffer(scales, &scales->spans.items[i], &assembler, error);
    ml_assembler_free(&assembler);
    return status;
}

size_t ml_scales_buffer(const ml_scales *scales, const ml_scale *scale) {
    return callers_count(scales) + position_of(scales, scale);
}

ml_work ml_scales_work(const ml_scales *scales) {
    if (scales->spans.count == 0) return (ml_work){0};
    return (ml_work){.buffers = scales->work.buffers + callers_count(scales),
                     .buffer_count = scales->spans.count};
}

uint32_t ml_scales_stage(const ml_scales *scales, const ml_buffer *buffer, const ml_piece *piece) {
    size_t position = (size_t)(buffer - scales->work.buffers);
    if (position >= callers_count(scales))
        return scales->spans.items[position - callers_count(scales)].stage;
    return piece->scale ? scales->spans.items[position_of(scales, piece->scale)].stage + 1 : 1;
}

const float *ml_scales_factor(const ml_scales *scales, const ml_piece *piece) {
    if (!piece->scale) return NULL;
    const ml_scale_span *span = &scales->spans.items[position_of(scales, piece->scale)];
    return scales->factors + span->place + (piece->scale_at - span->first);
}

void ml_scales_mark_verified(const ml_scales *scales, ml_buffer_data *data) {
    if (scales->spans.count == 0) return;
    for (size_t i = 0; i < callers_count(scales); i++) {
        const ml_buffer *buffer = &scales->work.buffers[i];
        data[i].verified = scales->data[i].verified;
        for (size_t j = 0; j < pieces_to_read(buffer); j++)
            if (buffer->pieces[j].scale)
                data[i].verified &=
                    scales->data[ml_scales_buffer(scales, buffer->pieces[j].scale)].verified;
    }
}

void ml_scales_free(ml_scales *scales) {
    ml_pages_free(scales->factors, scales->factor_bytes);
    free(scales->spans.items);
    ml_table_free(&scales->positions);
    ml_arena_free(&scales->arena);
}
