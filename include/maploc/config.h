/* A model's config.json, or any other JSON file beside a checkpoint, as values.
 *
 *     maploc_config *config = maploc_config_read(index, NULL, NULL, &error);
 *     int64_t heads = 0;
 *     maploc_value_int(maploc_config_get(config, "num_attention_heads"), &heads);
 *     maploc_config_free(config);
 */
#ifndef MAPLOC_CONFIG_H
#define MAPLOC_CONFIG_H

#include <maploc/maploc.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Immutable. It outlives its index, and keeps no file open. */
typedef struct maploc_config maploc_config;

/* Reads the file `name` in or below the folder of the index's file, through the index's store. NULL
 * is "config.json". Where there is no such file, or no folder as with maploc_open_memory, the error
 * is MAPLOC_ERROR_NOT_FOUND. Of the options only the limits apply. The caller frees the result. */
MAPLOC_API maploc_config *maploc_config_read(const maploc_index *index, const char *name,
                                             const maploc_options *options, maploc_error *error);

/* The value at a path such as "rope_scaling.factor" or "architectures.0", valid as long as the
 * config. "" is the whole file. NULL where there is none; JSON's null is MAPLOC_VALUE_NONE. */
MAPLOC_API const maploc_value *maploc_config_get(const maploc_config *config, const char *path);

MAPLOC_API void maploc_config_free(maploc_config *config);

#ifdef __cplusplus
}
#endif

#endif
