#include "source/part.h"

#include "source/store.h"

#include <stdlib.h>

static maploc_status read_part(const maploc_store_file *file, void *buffer, size_t nbytes,
                               uint64_t offset, maploc_store_call *call, void *user) {
    (void)user;
    const ml_record *record = file->handle;
    return ml_source_read_until(record->source, buffer, nbytes, record->offset + offset, call->stop,
                                call->error);
}

/* A part changes with the file that it lies in. */
static maploc_status refresh_part(maploc_store_file *file, maploc_store_call *call, void *user) {
    (void)user;
    const ml_record *record = file->handle;
    return ml_source_confirm(record->source, call->error);
}

static void close_part(const maploc_store_file *file, void *user) {
    (void)user;
    free(file->handle);
}

maploc_status ml_source_open_part(const ml_record *record, const char *name, ml_source **part,
                                  maploc_error *error) {
    *part = NULL;
    if (record->compressed) {
        char *contents;
        ML_TRY(ml_record_load(record, &contents, error));
        return ml_source_adopt_memory(contents, record->size, name, part, error);
    }
    ML_TRY(ml_record_read_and_confirm(record, error));
    ml_record *copy = malloc(sizeof *copy);
    if (!copy) return ml_fail_memory(error);
    *copy = *record;
    maploc_store table = {.size = sizeof table,
                          .read = read_part,
                          .refresh = refresh_part,
                          .close = close_part,
                          .read_bytes = record->source->read_bytes,
                          .concurrency = record->source->concurrency};
    maploc_store_file file = {.handle = copy, .nbytes = record->size, .descriptor = -1};
    return ml_source_adopt_file(&table, &file, name, part, error);
}
