#include "catalog/catalog.h"

#include <stdlib.h>
#include <string.h>

maploc_status ml_catalog_new(const char *name, ml_catalog **catalog, maploc_error *error) {
    *catalog = calloc(1, sizeof **catalog);
    if (!*catalog) return ml_fail_memory(error);
    (*catalog)->name = ml_arena_text(&(*catalog)->arena, name, strlen(name));
    if ((*catalog)->name) return MAPLOC_OK;
    free(*catalog);
    *catalog = NULL;
    return ml_fail_memory(error);
}

void ml_catalog_release(ml_catalog *catalog) {
    if (!catalog || !ml_release(&catalog->shared)) return;
    free(catalog->storages.items);
    free(catalog->entries.items);
    ml_table_free(&catalog->names);
    ml_name_order_free(&catalog->order);
    ml_arena_free(&catalog->arena);
    free(catalog);
}
