/* Reading a policy's file, since the planner itself touches none. */
#include "base/checked.h"
#include "plan/policy/policy.h"
#include "source/source.h"

#include <stdlib.h>

/* A device_map of 100,000 keys takes a tenth of this. A larger file is most likely the model. */
#define LARGEST_POLICY (64 * ML_MIB)

static maploc_status read_text(const ml_source *source, char **text, maploc_error *error) {
    if (source->size > LARGEST_POLICY)
        return ml_fail(error, MAPLOC_ERROR_ARGUMENT,
                       "this is too large for a policy; name a JSON file of rules");
    *text = malloc(source->size + 1);
    return *text ? ml_source_read(source, *text, source->size, 0, error) : ml_fail_memory(error);
}

maploc_status maploc_policy_read_file(maploc_policy *policy, const char *path) {
    maploc_error error;
    if (!policy || !path) {
        ml_error_set(&error, MAPLOC_ERROR_ARGUMENT, "a policy was given NULL in place of a path");
        return ml_policy_fail(policy, &error);
    }
    ml_source *source = NULL;
    char *text = NULL;
    maploc_status status = ml_source_open_path(path, &source, &error);
    if (status == MAPLOC_OK) status = read_text(source, &text, &error);
    if (status == MAPLOC_OK) {
        status = ml_policy_read(policy, text, source->size, path);
    } else {
        ml_error_in_file(&error, path);
        ml_policy_fail(policy, &error);
    }
    free(text);
    ml_source_close(source);
    return status;
}
