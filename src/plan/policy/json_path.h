/* The way from a policy file's root to one of its values, such as place[1].device, for errors. */
#ifndef ML_PLAN_POLICY_JSON_PATH_H
#define ML_PLAN_POLICY_JSON_PATH_H

#include "base/json.h"

typedef struct ml_json_step {
    const char *key; /* NULL for a list's item */
    size_t index;
    const ml_json *value; /* NULL where the file has none */
} ml_json_step;

typedef struct ml_json_path {
    const ml_json *root;
    ml_json_step steps[8];
    size_t depth;
} ml_json_path;

/* Starts the message with the line and the path, and sets the position in `text`, which the root
 * was parsed from. Where the path leads nowhere, the line is that of its last step that exists. */
void ml_json_path_blame(const ml_json_path *path, const char *text, maploc_error *error);

#endif
