/* What an open checkpoint holds. */
#include "format/index.h"

#include "api/require.h"
#include "base/report.h"
#include "catalog/value.h"
#include "source/store.h"

#include <string.h>

void maploc_index_close(maploc_index *index) {
    ml_index_release(index);
}

const char *maploc_index_format(const maploc_index *index) {
    return index ? index->format->name : NULL;
}

size_t maploc_index_tensor_count(const maploc_index *index) {
    return index ? index->catalog->entries.count : 0;
}

const maploc_tensor *maploc_index_tensor_at(const maploc_index *index, size_t position) {
    if (position >= maploc_index_tensor_count(index)) return NULL;
    return &index->catalog->entries.items[position].tensor;
}

const maploc_tensor *maploc_index_find(const maploc_index *index, const char *name) {
    if (!index || !name) return NULL;
    return maploc_index_tensor_at(index, ml_table_find(&index->catalog->names, name, strlen(name)));
}

const maploc_value *maploc_index_get(const maploc_index *index, const char *path) {
    return index ? ml_value_find(index->catalog->root, path) : NULL;
}

const maploc_value *maploc_index_metadata(const maploc_index *index) {
    return index ? index->catalog->metadata : NULL;
}

maploc_report *maploc_store_warnings(const maploc_index *index, maploc_error *error) {
    maploc_error spare;
    error = ml_error_begin(error, &spare);
    if (ml_require_index(index, error) != MAPLOC_OK) return NULL;
    maploc_report *report;
    ml_store *store = ml_source_store(index->sources.items[0]);
    if (ml_report_new(&report, error) == MAPLOC_OK &&
        (!store || ml_store_report_warnings(store, report, error) == MAPLOC_OK))
        return report;
    maploc_report_free(report);
    return NULL;
}
