/* The saved object for bindings. An index keeps nothing of its pickle but the values, so the file
 * is read a second time, into an index of its own that borrows the open file. */
#include "api/require.h"
#include "base/dtype.h"
#include "base/sized.h"
#include "format/names.h"
#include "format/readers.h"
#include "format/rebuild/steps.h"

#include <stdlib.h>

typedef struct object {
    maploc_object shown; /* first, so that one address serves both */
    maploc_index *index;
    ml_steps steps;
} object;

bool maploc_index_has_object(const maploc_index *index) {
    return index && index->format->one_object && !index->origin;
}

static maploc_status take_steps(ml_rebuild *rebuild, ml_node *root, void *steps) {
    return ml_steps_from_graph(rebuild, root, steps);
}

/* `first` is the first tensor on the storage; NULL if it has none with a name. */
static maploc_status add_storage_entry(ml_reading *reading, size_t id, const maploc_tensor *first,
                                       maploc_error *error) {
    const ml_storage *storage = &reading->catalog->storages.items[id];
    maploc_dtype dtype = storage->dtype;
    int64_t length =
        (int64_t)(storage->record.size / maploc_dtype_size(dtype) * ml_dtype_packing(dtype));
    ml_saved_tensor whole = {.storage = id, .dtype = dtype, .ndim = 1, .shape = &length};
    maploc_value *value;
    ML_TRY(ml_reading_add_tensor(reading, &whole, &value, error));
    if (!first) return ml_add_entry(reading, value->tensor, "", 0, NULL, error);
    const char *name = ml_arena_text(reading->arena, first->name, first->name_length);
    if (!name) return ml_fail_memory(error);
    return ml_add_entry(reading, value->tensor, name, first->name_length, NULL, error);
}

/* The two catalogs count storages alike. */
static maploc_status list_storages(ml_reading *reading, const ml_catalog *origin,
                                   maploc_error *error) {
    size_t count = reading->catalog->storages.count;
    const maploc_tensor **firsts = calloc(count + 1, sizeof *firsts);
    if (!firsts) return ml_fail_memory(error);
    for (size_t i = origin->entries.count; i-- > 0;) {
        const ml_entry *entry = &origin->entries.items[i];
        for (size_t j = 0; j <= entry->dependent_count; j++) {
            size_t id = (j ? &entry->dependents[j - 1].entry : entry)->tensor.storage;
            if (id < count) firsts[id] = &entry->tensor;
        }
    }
    maploc_status status = MAPLOC_OK;
    for (size_t id = 0; status == MAPLOC_OK && id < count; id++)
        status = add_storage_entry(reading, id, firsts[id], error);
    free(firsts);
    return status;
}

static maploc_status read_again(object *made, const maploc_index *origin,
                                const maploc_options *options, maploc_error *error) {
    ML_TRY(ml_index_borrow(origin, &made->index, error));
    ml_catalog *catalog = made->index->catalog;
    ml_reading reading = {.index = made->index,
                          .catalog = catalog,
                          .arena = &catalog->arena,
                          .options = options,
                          .after_run = take_steps,
                          .after_run_user = &made->steps};
    ml_limits_set(&reading.limits, options, catalog->file_bytes);
    const ml_source *source = origin->sources.items[0];
    ml_contents contents;
    ML_TRY(ml_read_within(&reading, source, &contents, error));
    if (!contents.format->one_object) return ml_fail_changed(error);
    contents.root = ml_value_new(reading.arena, MAPLOC_VALUE_NONE);
    if (!contents.root) return ml_fail_memory(error);
    ML_TRY(ml_reading_finish(&reading, &contents, error));
    made->shown = (maploc_object){made->steps.list.items, made->steps.list.count, made->steps.root,
                                  made->index, contents.end ? contents.end : source->size};
    return list_storages(&reading, origin->catalog, error);
}

static maploc_status read_object(object *made, const maploc_index *index,
                                 const maploc_options *given, maploc_error *error) {
    maploc_options options;
    if (!maploc_index_has_object(index))
        return ml_fail(error, MAPLOC_ERROR_UNSUPPORTED,
                       "the format \"%s\" is not one pickled object; use its tensors and values",
                       index->format->name);
    ML_TRY(ml_options_read(given, &options, error));
    ML_TRY(ml_index_confirm(index, MAPLOC_OK, error));
    return ml_index_confirm(index, read_again(made, index, &options, error), error);
}

maploc_object *maploc_read_object(const maploc_index *index, const maploc_options *options,
                                  maploc_error *error) {
    maploc_error spare;
    error = ml_error_begin(error, &spare);
    if (ml_require_index(index, error) != MAPLOC_OK) return NULL;
    object *made = calloc(1, sizeof *made);
    if ((made ? read_object(made, index, options, error) : ml_fail_memory(error)) == MAPLOC_OK) {
        ml_error_clear(error);
        return &made->shown;
    }
    ml_error_in_file(error, index->catalog->name);
    maploc_object_free((maploc_object *)made);
    return NULL;
}

void maploc_object_free(maploc_object *shown) {
    object *made = (object *)shown;
    if (!made) return;
    ml_index_release(made->index);
    free(made->steps.list.items);
    free(made);
}
