/* Reading the JSON files beside a checkpoint. */
#include "api/require.h"
#include "base/sized.h"
#include "format/file_names.h"
#include "format/json.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct maploc_config {
    ml_arena arena;
    maploc_value *root;
};

static maploc_status open_beside(const ml_source *checkpoint, const char *name, ml_source **source,
                                 maploc_error *error) {
    if (!ml_stays_in_folder(name, strlen(name)))
        return ml_fail(error, MAPLOC_ERROR_ARGUMENT,
                       "\"%.200s\" names no file in the checkpoint's folder; give a name such as "
                       "config.json",
                       name);
    if (!ml_source_store(checkpoint))
        return ml_fail(error, MAPLOC_ERROR_NOT_FOUND,
                       "%.500s: a pipe, a descriptor, memory or a reader has no %.200s beside it; "
                       "open the checkpoint by path, or through a maploc_store",
                       checkpoint->name, name);
    maploc_status status = ml_source_open_beside(checkpoint, name, source, error);
    if (status == MAPLOC_OK || error->system_error != ENOENT) return status;
    ml_error_append(error, "; download the model's %.200s into that folder", name);
    return error->code = MAPLOC_ERROR_NOT_FOUND;
}

static maploc_status parse(const ml_source *source, const maploc_options *options,
                           maploc_config *config, maploc_error *error) {
    ml_reading reading = {.arena = &config->arena, .options = options};
    ml_limits_set(&reading.limits, options, source->size);
    ml_arena nodes = {0};
    const ml_json *json;
    maploc_status status = ml_json_read(&reading, source, "the JSON", &nodes, &json, error);
    if (status == MAPLOC_OK) status = ml_json_to_value(&reading, json, &config->root, error);
    ml_arena_free(&nodes);
    return status;
}

static maploc_status read_config(const maploc_index *index, const char *name,
                                 const maploc_options *given, maploc_config **config,
                                 maploc_error *error) {
    ML_TRY(ml_require_index(index, error));
    maploc_options options;
    ml_source *source;
    ML_TRY(ml_options_read(given, &options, error));
    ML_TRY(open_beside(index->sources.items[0], name, &source, error));
    *config = calloc(1, sizeof **config);
    maploc_status status =
        *config ? parse(source, &options, *config, error) : ml_fail_memory(error);
    if (status != MAPLOC_OK) ml_error_in_file(error, source->name);
    ml_source_close(source);
    return status;
}

maploc_config *maploc_config_read(const maploc_index *index, const char *name,
                                  const maploc_options *options, maploc_error *error) {
    maploc_error spare;
    error = ml_error_begin(error, &spare);
    maploc_config *config = NULL;
    if (read_config(index, name ? name : "config.json", options, &config, error) == MAPLOC_OK)
        return config;
    maploc_config_free(config);
    return NULL;
}

const maploc_value *maploc_config_get(const maploc_config *config, const char *path) {
    return config ? ml_value_find(config->root, path) : NULL;
}

void maploc_config_free(maploc_config *config) {
    if (!config) return;
    ml_arena_free(&config->arena);
    free(config);
}
