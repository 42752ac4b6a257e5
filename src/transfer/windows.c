#include "transfer/windows.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

static size_t position_of(const ml_windows *windows, const ml_record *record) {
    return ml_table_find(&windows->positions, &record, sizeof(const ml_record *));
}

static maploc_status add_record(ml_windows *windows, const ml_record *record, const char *name,
                                maploc_error *error) {
    ml_record_progress *added = ML_NEW(&windows->arena, ml_record_progress, 1);
    if (!added || !ML_PUSH(&windows->records, added)) return ml_fail_memory(error);
    added->record = record;
    added->name = ml_arena_text(&windows->arena, name, strlen(name));
    if (!added->name || ml_table_add(&windows->positions, &added->record, sizeof(const ml_record *),
                                     windows->records.count - 1) == ML_NOT_FOUND)
        return ml_fail_memory(error);
    return MAPLOC_OK;
}

maploc_status ml_windows_add(ml_windows *windows, const ml_work *work, maploc_error *error) {
    for (size_t i = 0; i < work->buffer_count; i++) {
        const ml_buffer *buffer = &work->buffers[i];
        assert(maploc_device_equal(buffer->device, work->buffers->device));
        for (size_t j = 0; buffer->destination != ML_TO_NOWHERE && j < buffer->piece_count; j++) {
            const ml_record *record = buffer->pieces[j].origin.record;
            const char *name = buffer->pieces[j].name;
            if (record && position_of(windows, record) == ML_NOT_FOUND)
                ML_TRY(add_record(windows, record, name ? name : buffer->name, error));
        }
    }
    return MAPLOC_OK;
}

ml_record_progress *ml_windows_find(const ml_windows *windows, const ml_record *record) {
    size_t position = position_of(windows, record);
    assert(position != ML_NOT_FOUND);
    return windows->records.items[position];
}

static bool is_verified(const ml_record_progress *progress) {
    return progress->record->crc && progress->prefix.nbytes == progress->record->size;
}

maploc_status ml_windows_rest(ml_windows *windows, maploc_verify verify, ml_work *rest,
                              maploc_error *error) {
    ml_piece *pieces = ML_NEW(&windows->arena, ml_piece, windows->records.count);
    *rest = (ml_work){.buffers = ML_NEW(&windows->arena, ml_buffer, windows->records.count)};
    if (!pieces || !rest->buffers) return ml_fail_memory(error);
    for (size_t i = 0; verify != MAPLOC_VERIFY_OFF && i < windows->records.count; i++) {
        const ml_record_progress *progress = windows->records.items[i];
        bool is_due =
            verify == MAPLOC_VERIFY_ALWAYS || progress->read_bytes >= progress->record->size;
        if (!is_due || is_verified(progress)) continue;
        /* Like a mapped tensor, it stays where it is, and is read only for its CRC. */
        pieces[i] = (ml_piece){.origin.record = progress->record, .conversion = ML_PLAIN_BYTES};
        rest->buffers[rest->buffer_count++] = (ml_buffer){.pieces = &pieces[i],
                                                          .piece_count = 1,
                                                          .destination = ML_TO_MAPPING,
                                                          .device = maploc_cpu(),
                                                          .name = progress->name};
    }
    return MAPLOC_OK;
}

bool ml_windows_are_verified(const ml_windows *windows) {
    for (size_t i = 0; i < windows->records.count; i++)
        if (!is_verified(windows->records.items[i])) return false;
    return windows->records.count > 0;
}

void ml_windows_free(ml_windows *windows) {
    for (size_t i = 0; i < windows->records.count; i++)
        ml_record_reader_free(&windows->records.items[i]->reader);
    free(windows->records.items);
    ml_table_free(&windows->positions);
    ml_arena_free(&windows->arena);
    *windows = (ml_windows){0};
}
