#include "cursor/inventory.h"

#include "base/checked.h"
#include "format/distributed/checkpoint.h"
#include "format/zip.h"

#include <stdlib.h>
#include <string.h>

size_t ml_inventory_add(ml_inventory *inventory, const ml_record *record, const char *tensor) {
    const uint64_t place[] = {(uintptr_t)record->source, record->offset, record->size, record->crc};
    size_t position = ml_table_find(&inventory->positions, place, sizeof place);
    if (position != ML_NOT_FOUND) return position;
    const void *key = ml_arena_copy(&inventory->arena, place, sizeof place);
    if (!key ||
        !ML_PUSH(&inventory->records, (ml_listed_record){.record = *record, .tensor = tensor}))
        return ML_NOT_FOUND;
    return ml_table_add(&inventory->positions, key, sizeof place, inventory->records.count - 1);
}

/* An entry that no load needs may be damaged, or packed in a way that is not read. */
static maploc_status add_unreadable(ml_inventory *inventory, const char *name,
                                    maploc_error *error) {
    ml_listed_record added = {.entry = name};
    if (error->code == MAPLOC_ERROR_CORRUPT)
        added.damage = ml_arena_text(&inventory->arena, error->message, strlen(error->message));
    else if (error->code != MAPLOC_ERROR_UNSUPPORTED)
        return error->code;
    if ((error->code == MAPLOC_ERROR_CORRUPT && !added.damage) ||
        !ML_PUSH(&inventory->records, added))
        return ml_fail_memory(error);
    ml_error_clear(error);
    return MAPLOC_OK;
}

static maploc_status add_entries(ml_inventory *inventory, ml_zip *zip, const ml_source *source,
                                 maploc_error *error) {
    uint64_t stored = 0;
    for (size_t i = 0; i < ml_zip_count(zip); i++) {
        const char *name = ml_zip_name(zip, i);
        name = ml_arena_text(&inventory->arena, name, strlen(name));
        if (!name) return ml_fail_memory(error);
        ml_record record;
        if (ml_zip_predict_record(zip, i, &record, error) != MAPLOC_OK) {
            ML_TRY(add_unreadable(inventory, name, error));
            continue;
        }
        if (record.size == 0) continue;
        stored = ml_add_saturating(stored, record.stored_size);
        if (stored > source->size)
            return ml_fail(
                error, MAPLOC_ERROR_CORRUPT,
                "the zip archive's entries overlap; get it again from a source you trust");
        size_t position = ml_inventory_add(inventory, &record, NULL);
        if (position == ML_NOT_FOUND) return ml_fail_memory(error);
        inventory->records.items[position].entry = name;
    }
    return MAPLOC_OK;
}

/* A safetensors file starts with its header's length, whose first four bytes may happen to be a zip
 * archive's signature. The next four are then zeros. */
static maploc_status add_if_archive(ml_inventory *inventory, const ml_source *source,
                                    ml_limits *limits, maploc_error *error) {
    char head[8] = {0};
    ML_TRY(ml_source_read(source, head, ml_min(source->size, sizeof head), 0, error));
    if (memcmp(head, "PK\3\4", 4) != 0 || memcmp(head + 4, "\0\0\0\0", 4) == 0) return MAPLOC_OK;
    ml_zip *zip;
    maploc_status status = ml_zip_open(source, limits, MAPLOC_VERIFY_ALWAYS, &zip, error);
    /* A true archive has been opened once already, so this file only starts like one. */
    if (status == MAPLOC_ERROR_NOT_CHECKPOINT || status == MAPLOC_ERROR_UNSUPPORTED) {
        ml_error_clear(error);
        return MAPLOC_OK;
    }
    if (status == MAPLOC_OK) status = add_entries(inventory, zip, source, error);
    ml_zip_close(zip);
    return status;
}

static maploc_status add_file(ml_inventory *inventory, const ml_source *const *source,
                              ml_limits *limits, maploc_error *error) {
    size_t count = inventory->files.count;
    size_t position = ml_table_add(&inventory->files, source, sizeof *source, count);
    if (position != count) return position == ML_NOT_FOUND ? ml_fail_memory(error) : MAPLOC_OK;
    maploc_status status = add_if_archive(inventory, *source, limits, error);
    if (status != MAPLOC_OK) ml_error_in_file(error, (*source)->name);
    return status;
}

maploc_status ml_inventory_add_archives(ml_inventory *inventory, const maploc_index *index,
                                        const maploc_options *options, maploc_error *error) {
    const ml_catalog *catalog = index->catalog;
    ml_limits limits = {0};
    ml_limits_set(&limits, options, catalog->file_bytes);
    if (index->format->landmark)
        ML_TRY(add_file(inventory, (const ml_source *const *)index->sources.items, &limits, error));
    /* A rank's file is a row of archives, and is no archive itself. */
    if (index->format->read == ml_read_distributed) return MAPLOC_OK;
    for (size_t i = 0; i < catalog->storages.count; i++) {
        const ml_record *record = &catalog->storages.items[i].record;
        if (record->source) ML_TRY(add_file(inventory, &record->source, &limits, error));
    }
    return MAPLOC_OK;
}

void ml_inventory_free(ml_inventory *inventory) {
    ml_table_free(&inventory->files);
    ml_table_free(&inventory->positions);
    free(inventory->records.items);
    ml_arena_free(&inventory->arena);
}
