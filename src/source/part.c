#include "source/part.h"

#include "base/error.h"

#include <errno.h>
#include <stdlib.h>

static int64_t read_part(void *buffer, size_t nbytes, uint64_t offset, void *user) {
    const ml_record *record = user;
    maploc_error error = {0};
    maploc_status status =
        ml_source_read(record->source, buffer, nbytes, record->offset + offset, &error);
    if (status == MAPLOC_OK) return (int64_t)nbytes;
    if (status == MAPLOC_ERROR_CORRUPT) return 0; /* the outer source has ended */
    return error.system_error && error.system_error != EINTR ? -error.system_error : -EIO;
}

maploc_status ml_source_open_part(const ml_record *record, const char *name, ml_source **part,
                                  maploc_error *error) {
    *part = NULL;
    if (record->deflated) {
        char *contents;
        ML_TRY(ml_record_load(record, &contents, error));
        return ml_source_adopt_memory(contents, record->size, name, part, error);
    }
    ML_TRY(ml_record_read_and_confirm(record, error));
    ml_record *copy = malloc(sizeof *copy);
    if (!copy) return ml_fail_memory(error);
    *copy = *record;
    maploc_reader reader = {.size = sizeof reader,
                            .name = name,
                            .nbytes = record->size,
                            .read = read_part,
                            .close = free,
                            .user = copy};
    ML_TRY(ml_source_open_reader(&reader, part, error));
    (*part)->read_bytes = record->source->read_bytes;
    (*part)->concurrency = record->source->concurrency;
    return MAPLOC_OK;
}
