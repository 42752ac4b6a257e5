/* All the code of a TorchScript archive, read as one program: the places in it that bear on
 * devices, and what it does with the saved attributes. A .pt2 archive has `programs` instead. */
#ifndef ML_CHECK_SCRIPT_H
#define ML_CHECK_SCRIPT_H

#include "check/exported/programs.h"
#include "check/flow.h"
#include "format/index.h"
#include "format/limits.h"

typedef struct ml_script_file {
    size_t entry;       /* in the archive */
    const char *record; /* that entry's whole name */
    const char *module; /* such as "__torch__.torch.nn.___torch_mangle_0" */
    char *code;
    size_t length;
    ML_VECTOR(ml_code_site) sites; /* in order */
    size_t scanned;                /* how many of them showed without following values */
} ml_script_file;

/* A zeroed one has no code. */
typedef struct ml_script {
    ML_VECTOR(ml_script_file) files;            /* in the order of their entries */
    const char *data_record, *constants_record; /* whole names of the two pickles, or NULL */
    bool has_bytecode; /* for the lite interpreter, which repeats the code's strings */
    const ml_catalog *catalog;
    ml_flow flow;
    ml_arena names;
    ml_programs programs;
} ml_script;

/* Gives no code for other formats. Free the script after a failure too. */
maploc_status ml_script_read(const maploc_index *index, const maploc_options *options,
                             ml_limits *limits, ml_script *script, maploc_error *error);
void ml_script_free(ml_script *script);

/* NULL for an entry that holds no code. */
const ml_script_file *ml_script_file_of(const ml_script *script, size_t entry);

/* The ML_FLOW_ facts of an attribute, by its class's name as saved objects have it. For a constant,
 * `class_name` is NULL and `name` is such as "CONSTANTS.c0". */
unsigned ml_script_facts(const ml_script *script, const char *class_name, ml_span name);

/* Whether the entry of this name, within the archive's folder, holds TorchScript code. */
bool ml_is_code(const char *name);

#endif
