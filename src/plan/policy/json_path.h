/* The place of a value in a JSON text, which Jansson does not keep. */
#ifndef ML_PLAN_POLICY_JSON_PATH_H
#define ML_PLAN_POLICY_JSON_PATH_H

#include "base/error.h"

#include <jansson.h>

typedef struct ml_json_step {
    const char *key; /* NULL for a list's item */
    size_t index;
} ml_json_step;

typedef struct ml_json_path {
    ml_json_step steps[3];
    size_t depth;
} ml_json_path;

/* Starts the message with the line and the path, and sets the position. The text is valid JSON.
 * Where the path leads nowhere, the line is that of its last step that exists. */
void ml_json_path_blame(const ml_json_path *path, const char *json, size_t length,
                        maploc_error *error);

#endif
