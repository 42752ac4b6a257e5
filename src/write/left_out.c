#include "write/left_out.h"

#include "base/checked.h"
#include "base/report.h"
#include "base/text.h"
#include "catalog/walk.h"

#include <inttypes.h>
#include <stdio.h>

void ml_left_out_add(ml_left_out *list, const char *name) {
    if (list->count < ML_NAMES_SHOWN)
        snprintf(list->names[list->count], sizeof *list->names, "%.*s", ML_NAME_BYTES_SHOWN, name);
    list->count++;
}

maploc_status ml_left_out_report(const ml_left_out *list, const char *what, const char *advice,
                                 maploc_report *report, maploc_error *error) {
    if (list->count == 0) return MAPLOC_OK;
    char names[sizeof list->names + ML_NAMES_SHOWN * sizeof ", \"\"" + 32];
    size_t shown = ml_min(list->count, ML_NAMES_SHOWN), length = 0;
    for (size_t i = 0; i < shown; i++)
        length += (size_t)snprintf(names + length, sizeof names - length, "%s\"%s\"", i ? ", " : "",
                                   list->names[i]);
    if (list->count > shown)
        snprintf(names + length, sizeof names - length, " and %" PRIu64 " more",
                 list->count - shown);
    maploc_finding finding = {MAPLOC_FINDING_LEFT_OUT, MAPLOC_WARNING, .name = list->names[0],
                              .count = list->count};
    return ml_report_add(report, &finding, error, "%s: %s; %s", what, names, advice);
}

static bool holds_only_others(const maploc_value *value) {
    switch (value->type) {
    case MAPLOC_VALUE_LIST: return !value->flat;
    case MAPLOC_VALUE_TUPLE:
    case MAPLOC_VALUE_SET:
    case MAPLOC_VALUE_DICT: return true;
    case MAPLOC_VALUE_OBJECT: return value->count > 0;
    default: return false;
    }
}

/* Every state dict has these versions of its layers, and loads without them. */
static bool is_layer_version(const char *name) {
    return (ml_starts_with(name, "_metadata.") || strstr(name, "._metadata.")) &&
           (ml_ends_with(name, ".version") || ml_ends_with(name, ".assign_to_params_buffers"));
}

static maploc_status note_value(const ml_visit *visit, void *list, maploc_error *error) {
    (void)error;
    const maploc_value *value = visit->value;
    bool is_part = visit->is_key || (visit->parent && visit->parent->type == MAPLOC_VALUE_COMPLEX);
    if (!is_part && value->type != MAPLOC_VALUE_TENSOR && value->type != MAPLOC_VALUE_NONE &&
        !holds_only_others(value) && !is_layer_version(visit->name))
        ml_left_out_add(list, visit->name);
    return MAPLOC_OK;
}

maploc_status ml_left_out_add_values(ml_left_out *list, const ml_catalog *catalog,
                                     maploc_error *error) {
    return catalog->root ? ml_walk_values(catalog->root, note_value, list, error) : MAPLOC_OK;
}
