#include "plan/policy/json_path.h"

void ml_json_path_blame(const ml_json_path *path, const char *text, maploc_error *error) {
    const ml_json *found = path->root;
    for (size_t i = 0; i < path->depth && path->steps[i].value; i++) found = path->steps[i].value;

    ml_error_prepend(error, ": ");
    for (size_t i = path->depth; i-- > 0;) {
        if (path->steps[i].key)
            ml_error_prepend(error, "%s%.200s", i ? "." : ", at ",
                             *path->steps[i].key ? path->steps[i].key : "\"\"");
        else
            ml_error_prepend(error, "[%zu]", path->steps[i].index);
    }
    ml_error_prepend(error, "line %zu", ml_json_place_of(text, found->start).line);
    error->position = (int64_t)found->start;
}
