#include "format/nested.h"

#include "base/checked.h"
#include "format/readers.h"
#include "source/part.h"

/* Readers call each other through ml_read_nested, and a file must not choose how deep. */
#define MOST_NESTING 4

/* Reads a stored record in place. */
static maploc_status read_part(ml_reading *reading, const ml_record *record, const char *name,
                               ml_contents *contents, maploc_error *error) {
    ml_source *part;
    ML_TRY(ml_source_open_part(record, name, &part, error));
    size_t first = reading->catalog->storages.count;
    reading->nesting++;
    maploc_status status = ml_read_within(reading, part, contents, error);
    reading->nesting--;
    for (size_t i = first; status == MAPLOC_OK && i < reading->catalog->storages.count; i++) {
        ml_record *inner = &reading->catalog->storages.items[i].record;
        if (inner->source != part) continue;
        /* The outer file goes on after the part, so its size would prove nothing. */
        status = ml_record_check_inside(inner, error);
        inner->source = record->source;
        inner->offset += record->offset;
    }
    ml_source_close(part);
    return status;
}

maploc_status ml_read_nested(ml_reading *reading, const ml_record *record, const char *name,
                             ml_contents *contents, maploc_error *error) {
    if (reading->nesting == MOST_NESTING)
        return ml_fail(error, MAPLOC_ERROR_UNSUPPORTED,
                       "checkpoints lie inside each other more than %d deep; open the inner one "
                       "by itself",
                       MOST_NESTING);
    ml_record stored = *record;
    if (record->compressed) {
        char *inflated;
        ML_TRY(ml_record_load(record, &inflated, error));
        ML_TRY(ml_reading_add_memory(reading, inflated, record->size, &stored, error));
    }
    maploc_status status = read_part(reading, &stored, name, contents, error);
    if (status == MAPLOC_OK) return MAPLOC_OK;
    ml_error_prepend(error, "in %.300s: ", name);
    if (error->position >= 0)
        error->position = (int64_t)record->offset + (record->compressed ? 0 : error->position);
    return status;
}

maploc_status ml_index_open_nested(const ml_record *record, const char *name,
                                   const maploc_options *options, maploc_index **index,
                                   maploc_error *error) {
    *index = NULL;
    ml_source *part;
    ML_TRY(ml_source_open_part(record, name, &part, error));
    return ml_index_open(part, NULL, options, index, error);
}
