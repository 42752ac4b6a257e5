#include "plan/policy/json_path.h"

#include <string.h>

typedef struct cursor {
    const char *at, *end;
} cursor;

static void skip_any_of(cursor *text, const char *characters) {
    while (text->at < text->end && strchr(characters, *text->at)) text->at++;
}

/* Passes a key or a value and what separates it from the next. False at a closing bracket. */
static bool pass(cursor *text, const char *wanted_key, bool *is_wanted) {
    json_error_t reached;
    json_t *value = json_loadb(text->at, (size_t)(text->end - text->at),
                               JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, &reached);
    if (!value) return false;
    if (wanted_key) *is_wanted = strcmp(json_string_value(value), wanted_key) == 0;
    json_decref(value);
    text->at += reached.position;
    skip_any_of(text, " \t\r\n,:");
    return true;
}

/* Moves from the start of an object or a list to that of a value in it. */
static bool descend(cursor *text, ml_json_step step) {
    text->at++;
    skip_any_of(text, " \t\r\n");
    for (size_t index = 0;; index++) {
        bool found = index == step.index;
        if (step.key && !pass(text, step.key, &found)) return false;
        if (found) return true;
        if (!pass(text, NULL, NULL)) return false;
    }
}

void ml_json_path_blame(const ml_json_path *path, const char *json, size_t length,
                        maploc_error *error) {
    cursor found = {json, json + length};
    skip_any_of(&found, " \t\r\n");
    cursor text = found;
    for (size_t i = 0; i < path->depth && descend(&text, path->steps[i]); i++) found = text;
    size_t line = 1;
    for (const char *at = json; at < found.at; at++) line += *at == '\n';

    ml_error_prepend(error, ": ");
    for (size_t i = path->depth; i-- > 0;) {
        if (path->steps[i].key)
            ml_error_prepend(error, "%s%.200s", i ? "." : ", at ",
                             *path->steps[i].key ? path->steps[i].key : "\"\"");
        else
            ml_error_prepend(error, "[%zu]", path->steps[i].index);
    }
    ml_error_prepend(error, "line %zu", line);
    error->position = found.at - json;
}
