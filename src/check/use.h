/* The devices that a checkpoint names besides those of its storages, put into words. */
#ifndef ML_CHECK_USE_H
#define ML_CHECK_USE_H

#include "catalog/walk.h"
#include "check/code.h"
#include "format/zip.h"

/* It points into itself, so it is not to be copied. */
typedef struct ml_use {
    ml_code_use how;        /* a saved device is a literal */
    maploc_finding finding; /* a note without a message */
    char statement[1200];   /* such as "Net.forward (a/code/__torch__.py, line 9) names cuda:0" */
    char class_name[300], method[100], name[100];
    ml_tag device;
} ml_use;

/* Whether the entry of this name, within the archive's folder, holds TorchScript code. */
bool ml_is_code(const char *name);

/* The name of an entry within the checkpoint's folder; NULL for one outside it. */
const char *ml_name_in_folder(const ml_zip *zip, size_t entry);

void ml_use_in_code(const ml_zip *zip, size_t entry, const ml_code_site *site, ml_use *use);

/* False unless the value is a device. */
bool ml_use_in_value(const ml_visit *visit, ml_use *use);

/* Counts a finding towards max_values by its size, since a few bytes of a file can repeat it. */
maploc_status ml_spend_on_finding(ml_limits *limits, const maploc_finding *finding,
                                  maploc_error *error);

typedef maploc_status (*ml_use_fn)(const ml_use *use, void *user, maploc_error *error);

/* Each use in a TorchScript archive: first the code's, then the attributes' and constants'. Other
 * formats have none. */
maploc_status ml_find_uses(const maploc_index *index, const maploc_options *options,
                           ml_use_fn found, void *user, maploc_error *error);

#endif
