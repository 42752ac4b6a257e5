#include "format/distributed/rank_metadata.h"

#include "base/checked.h"
#include "base/text.h"
#include "source/store.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

bool ml_is_rank_file(const char *name, const char *ending, uint64_t *rank) {
    if (!ml_starts_with(name, "__")) return false;
    size_t digits = strspn(name + 2, "0123456789");
    if (digits == 0 || digits > 9) return false;
    *rank = strtoull(name + 2, NULL, 10);
    const char *rest = name + 2 + digits;
    return strcmp(ending, "_") == 0 ? rest[0] == '_' : strcmp(rest, ending) == 0;
}

/* Raises `last` to the highest rank that has any file. A store need not be able to list. */
static maploc_status find_last_rank(const ml_source *source, size_t folder_length, uint64_t *last,
                                    maploc_error *error) {
    ml_store *store = ml_source_store(source);
    if (!store->table.list) return MAPLOC_OK;
    ml_folder_names listing = {0};
    const char *folder = ml_arena_text(&listing.arena, source->name, folder_length);
    maploc_status status =
        folder ? ml_store_list(store, folder, &listing, error) : ml_fail_memory(error);
    for (size_t i = 0; i < listing.names.count; i++) {
        const char *name = listing.names.items[i].name;
        uint64_t rank;
        if (ml_is_rank_file(name, ".metadata", &rank) ||
            (ml_is_rank_file(name, "_", &rank) && ml_ends_with(name, ".distcp")))
            *last = ml_max(*last, rank);
    }
    ml_folder_names_free(&listing);
    if (status != MAPLOC_ERROR_UNSUPPORTED) return status;
    ml_error_clear(error);
    return MAPLOC_OK;
}

static maploc_status add(ml_reading *reading, const ml_source *source, ml_metadata *metadata,
                         maploc_error *error) {
    maploc_status status = ml_metadata_add(reading, source, metadata, error);
    if (status != MAPLOC_OK) ml_error_in_file(error, source->name);
    return status;
}

maploc_status ml_read_rank_metadata(ml_reading *reading, const ml_source *source,
                                    ml_metadata *metadata, const char **if_gap,
                                    maploc_error *error) {
    const char *slash = strrchr(source->name, '/'), *own_name = slash ? slash + 1 : source->name;
    *if_gap = "the metadata lists no chunk for it, so save the checkpoint again from all ranks";
    uint64_t own;
    if (!ml_is_rank_file(own_name, ".metadata", &own)) return add(reading, source, metadata, error);
    uint64_t last = own;
    ML_TRY(find_last_rank(source, (size_t)(own_name - source->name), &last, error));
    char name[sizeof "__.metadata" + 20];
    uint64_t rank = 0;
    for (;; rank++) {
        snprintf(name, sizeof name, "__%" PRIu64 ".metadata", rank);
        ml_source *other = NULL;
        if (rank != own && ml_source_open_beside(source, name, &other, error) != MAPLOC_OK) break;
        if (other) ML_TRY(ml_reading_add_file(reading, other, error));
        ML_TRY(add(reading, other ? other : source, metadata, error));
    }
    if (error->system_error != ENOENT) return error->code;
    if (rank <= last) {
        ml_error_append(error, "; each rank has metadata of its own, so copy them all");
        return error->code;
    }
    ml_error_clear(error);
    *if_gap = ml_arena_format(reading->arena, "%s is missing, with that rank's other files", name);
    return *if_gap ? MAPLOC_OK : ml_fail_memory(error);
}
