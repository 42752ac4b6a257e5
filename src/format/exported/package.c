#include "format/exported/package.h"

#include "base/checked.h"
#include "base/text.h"
#include "format/json.h"

#include <stdio.h>
#include <stdlib.h>

#define COMPILED_FOLDER "data/aotinductor/"
#define ONLY_MODEL "model"

/* The model's name stands between `start` and `end`. The first row that fits counts. */
static const struct {
    const char *start, *end;
    ml_pt2_role role;
} patterns[] = {
    {"models/", ".json", ML_PT2_GRAPH},
    {"data/weights/", "_weights_config.json", ML_PT2_WEIGHTS_CONFIG},
    {"data/constants/", "_constants_config.json", ML_PT2_CONSTANTS_CONFIG},
    {"data/weights/", ".pt", ML_PT2_WEIGHTS},
    {"data/constants/", ".pt", ML_PT2_CONSTANTS},
    {"data/sample_inputs/", ".pt", ML_PT2_INPUTS},
    {COMPILED_FOLDER, "/weights_config.json", ML_PT2_COMPILED_CONFIG},
    {COMPILED_FOLDER, "_metadata.json", ML_PT2_COMPILED_METADATA},
    {COMPILED_FOLDER, "_weights.blob", ML_PT2_COMPILED_BLOB},
    {COMPILED_FOLDER, "", ML_PT2_COMPILED},
    {ML_PT2_EARLY_LANDMARK, NULL, ML_PT2_GRAPH},
    {"serialized_state_dict.pt", NULL, ML_PT2_WEIGHTS},
    {"serialized_state_dict.json", NULL, ML_PT2_WEIGHTS},
    {"serialized_constants.pt", NULL, ML_PT2_CONSTANTS},
    {"serialized_constants.json", NULL, ML_PT2_CONSTANTS},
    {"serialized_example_inputs.pt", NULL, ML_PT2_INPUTS},
};

/* Folders, and the hidden files that a desktop leaves in an unpacked archive. */
static bool is_litter(const char *name) {
    const char *slash = strrchr(name, '/'), *leaf = slash ? slash + 1 : name;
    return !*leaf || ml_starts_with(leaf, "._") || strcmp(leaf, ".DS_Store") == 0;
}

static ml_pt2_role role_of(const ml_zip *zip, size_t entry, const char **model, size_t *length) {
    const char *name = ml_zip_name_in_folder(zip, entry);
    for (size_t i = 0; name && !is_litter(name) && i < ML_COUNT_OF(patterns); i++) {
        const char *start = patterns[i].start, *end = patterns[i].end;
        if (!ml_starts_with(name, start)) continue;
        const char *rest = name + strlen(start);
        if (end ? !ml_ends_with(rest, end) : *rest != '\0') continue;
        *model = end ? rest : ONLY_MODEL;
        *length = strlen(*model) - (end ? strlen(end) : 0);
        if (strcmp(start, COMPILED_FOLDER) == 0) *length = strcspn(rest, "/");
        return patterns[i].role;
    }
    return ML_PT2_OTHER;
}

bool ml_is_package(const ml_input *input) {
    const char *model;
    size_t length;
    for (size_t i = 0; i < ml_zip_count(input->zip); i++)
        if (role_of(input->zip, i, &model, &length) != ML_PT2_OTHER) return true;
    return false;
}

static maploc_status add_entry(const ml_zip *zip, size_t entry, ml_package *package,
                               ml_table *names, maploc_error *error) {
    const char *name;
    size_t length;
    ml_pt2_role role = role_of(zip, entry, &name, &length);
    if (role == ML_PT2_OTHER) return MAPLOC_OK;
    size_t model = ml_table_add(names, name, length, package->models.count);
    if (model == ML_NOT_FOUND) return ml_fail_memory(error);
    if (model == package->models.count) {
        ml_pt2_model fresh = {.name = ml_arena_text(&package->arena, name, length)};
        for (size_t i = 0; i < ML_PT2_ROLE_COUNT; i++) fresh.entries[i] = ML_NOT_FOUND;
        if (!fresh.name || !ML_PUSH(&package->models, fresh)) return ml_fail_memory(error);
    }
    size_t *first = &package->models.items[model].entries[role];
    *first = ml_min(*first, entry);
    package->entries[entry] = (ml_pt2_entry){role, model};
    return MAPLOC_OK;
}

maploc_status ml_package_survey(const ml_zip *zip, ml_package *package, maploc_error *error) {
    *package = (ml_package){.entry_count = ml_zip_count(zip)};
    package->entries = ML_NEW(&package->arena, ml_pt2_entry, ml_zip_count(zip));
    if (!package->entries) return ml_fail_memory(error);
    ml_table names = {0};
    maploc_status status = MAPLOC_OK;
    for (size_t i = 0; status == MAPLOC_OK && i < ml_zip_count(zip); i++)
        status = add_entry(zip, i, package, &names, error);
    ml_table_free(&names);
    return status;
}

void ml_package_free(ml_package *package) {
    free(package->models.items);
    ml_arena_free(&package->arena);
}

bool ml_model_is_compiled(const ml_pt2_model *model) {
    return ml_model_has(model, ML_PT2_COMPILED) || ml_model_has(model, ML_PT2_COMPILED_METADATA) ||
           ml_model_has(model, ML_PT2_COMPILED_CONFIG);
}

maploc_status ml_package_parse(ml_zip *zip, size_t entry, const ml_limits *limits, ml_arena *arena,
                               const ml_json **json, maploc_error *error) {
    char *text, what[300];
    size_t length;
    ML_TRY(ml_zip_load(zip, entry, &text, &length, error));
    snprintf(what, sizeof what, "%s", ml_zip_name(zip, entry));
    /* Blanks a byte order mark. To cut it off would shift the positions that remap edits. */
    memset(text, ' ', ml_json_mark_length(text, length));
    ml_reading alone = {.limits = *limits};
    alone.limits.spent[ML_LIMIT_VALUES] = 0;
    maploc_status status = ml_json_read_text(&alone, text, length, what, arena, json, error);
    free(text);
    if (status != MAPLOC_OK) error->position = -1; /* it counts in the entry, not in the file */
    return status;
}

maploc_status ml_config_members(const ml_zip *zip, size_t entry, ml_pt2_role role,
                                const ml_json *config, const ml_json **members,
                                maploc_error *error) {
    *members = role == ML_PT2_COMPILED_CONFIG ? config : ml_json_get(config, "config");
    if (ml_json_is(*members, ML_JSON_OBJECT)) return MAPLOC_OK;
    return ml_fail(error, MAPLOC_ERROR_CORRUPT, "%.300s is no table of tensors; " ML_PT2_AGAIN,
                   ml_zip_name(zip, entry));
}

size_t ml_config_payload(const ml_zip *zip, ml_pt2_role role, const ml_json *member,
                         ml_pt2_role *payload) {
    bool compiled = role == ML_PT2_COMPILED_CONFIG;
    const char *leaf =
        ml_json_string(compiled ? ml_json_at(member, 0) : ml_json_get(member, "path_name"));
    bool pickled = compiled || ml_json_is_true(ml_json_get(member, "use_pickle"));
    *payload = !pickled                                      ? ML_PT2_RAW
               : leaf && ml_starts_with(leaf, "opaque_obj_") ? ML_PT2_PICKLE
                                                             : ML_PT2_SAVED;
    char name[300];
    if (!leaf || strlen(leaf) > 255) return ML_NOT_FOUND;
    snprintf(name, sizeof name, "data/%s/%s",
             role == ML_PT2_CONSTANTS_CONFIG ? "constants" : "weights", leaf);
    return ml_zip_find(zip, name);
}
