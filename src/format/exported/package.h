/* What the entries of a .pt2 archive are, by their names. M is the name of a model.
 *
 *   2.1 to 2.7   serialized_exported_program.json         the graph of the one model
 *                serialized_{state_dict,constants}.pt     torch.save files; until 2.2 called .json
 *                serialized_example_inputs.pt
 *   from 2.8     models/M.json
 *                data/sample_inputs/M.pt
 *   2.8          data/{weights,constants}/M.pt            torch.save files
 *   from 2.9     data/weights/M_weights_config.json       they describe the payloads beside them
 *                data/constants/M_constants_config.json
 *   AOTInductor  data/aotinductor/M/...                   a compiled library, which is never read
 *                data/aotinductor/M/weights_config.json   views of torch.save files in data/weights
 */
#ifndef ML_FORMAT_EXPORTED_PACKAGE_H
#define ML_FORMAT_EXPORTED_PACKAGE_H

#include "base/json.h"
#include "format/zip.h"

#define ML_PT2_LANDMARK "archive_format"
#define ML_PT2_EARLY_LANDMARK "serialized_exported_program.json"
#define ML_PT2_AGAIN "download or export the model again"

typedef enum ml_pt2_role {
    ML_PT2_OTHER,
    ML_PT2_GRAPH,
    ML_PT2_WEIGHTS, /* a torch.save file of a dict */
    ML_PT2_CONSTANTS,
    ML_PT2_WEIGHTS_CONFIG,
    ML_PT2_CONSTANTS_CONFIG,
    ML_PT2_INPUTS,
    ML_PT2_COMPILED_CONFIG,
    ML_PT2_COMPILED_METADATA,
    ML_PT2_COMPILED_BLOB, /* weights that only the library can tell apart */
    ML_PT2_COMPILED,      /* any other file of a compiled model */

    /* Payloads. Only a config tells which of these an entry is. */
    ML_PT2_RAW,
    ML_PT2_SAVED,  /* a torch.save file of a tensor or an object */
    ML_PT2_PICKLE, /* a plain pickle */
    ML_PT2_ROLE_COUNT
} ml_pt2_role;

static inline bool ml_pt2_is_saved(ml_pt2_role role) {
    return role == ML_PT2_WEIGHTS || role == ML_PT2_CONSTANTS || role == ML_PT2_INPUTS ||
           role == ML_PT2_SAVED;
}

typedef struct ml_pt2_model {
    const char *name;
    size_t entries[ML_PT2_ROLE_COUNT]; /* the first of each role, or ML_NOT_FOUND */
} ml_pt2_model;

typedef struct ml_pt2_entry {
    ml_pt2_role role;
    size_t model; /* unless it is ML_PT2_OTHER */
} ml_pt2_entry;

typedef struct ml_package {
    ML_VECTOR(ml_pt2_model) models; /* in the order of the archive */
    ml_pt2_entry *entries;          /* one for each of the archive's */
    size_t entry_count;
    ml_arena arena;
} ml_package;

/* Whether the folder that the archive has entered, at ML_PT2_LANDMARK, is a package's. */
bool ml_is_package(const ml_input *input);

/* Reads nothing. Free the package after a failure too. */
maploc_status ml_package_survey(const ml_zip *zip, ml_package *package, maploc_error *error);
void ml_package_free(ml_package *package);

static inline bool ml_model_has(const ml_pt2_model *model, ml_pt2_role role) {
    return model->entries[role] != ML_NOT_FOUND;
}

bool ml_model_is_compiled(const ml_pt2_model *model);

/* Parses an entry into `arena`. Spans count from the entry's first byte. max_values applies to each
 * entry by itself, since none is kept. */
maploc_status ml_package_parse(ml_zip *zip, size_t entry, const ml_limits *limits, ml_arena *arena,
                               const ml_json **json, maploc_error *error);

/* The object in a parsed config that has a member for each weight or constant. */
maploc_status ml_config_members(const ml_zip *zip, size_t entry, ml_pt2_role role,
                                const ml_json *config, const ml_json **members,
                                maploc_error *error);

/* The entry that holds such a member's contents, or ML_NOT_FOUND, and what it is. `role` is the
 * config's. */
size_t ml_config_payload(const ml_zip *zip, ml_pt2_role role, const ml_json *member,
                         ml_pt2_role *payload);

#endif
