/* The models of a .pt2 archive, as far as they bear on devices: each place that names or needs one.
 *
 * An exported graph is the trace of one run, and records the device of every value in it. So it is
 * known to work with an input on the device that it was exported for, its home. */
#ifndef ML_CHECK_EXPORTED_PROGRAMS_H
#define ML_CHECK_EXPORTED_PROGRAMS_H

#include "check/code.h"
#include "format/exported/package.h"

typedef enum ml_site_kind {
    /* These have a span, in which remap can write another device. */
    ML_SITE_ARGUMENT, /* of a node */
    ML_SITE_AUTOCAST, /* the type of device that a region is cast on */
    ML_SITE_VALUE,    /* where a value of the graph was */
    ML_SITE_WEIGHT,   /* where a config says that a tensor goes */

    ML_SITE_TEXT,  /* a string that a custom operator takes as its "device" */
    ML_SITE_CALL,  /* a node that needs a device without naming it */
    ML_SITE_SAVED, /* the tag of storages in a nested torch.save file */
    ML_SITE_UNREAD,
    ML_SITE_COMPILED
} ml_site_kind;

/* Text that does not apply is NULL, here and in a site. */
typedef struct ml_program_node {
    const char *name, *target, *subgraph;
    const char *file, *function; /* of its source */
    size_t line;
} ml_program_node;

typedef struct ml_program_site {
    ml_site_kind kind;
    ml_code_use call; /* what a call needs */
    size_t entry, model;
    size_t start, end; /* its JSON in the entry */
    bool is_string;    /* as against {"type": ..., "index": ...} */
    ml_tag device;
    ml_tag traced; /* where the tensor that it bears on was, as the graph records; or empty */

    /* Values and tensors are reported together: the first in an entry that is on a device counts
     * them all, and the rest have 0. Any other site has 1. */
    size_t count;
    const char *name;     /* of the node, value or tensor; of an unread entry, the reason */
    ml_program_node node; /* of values: the first whose result is on their device */
} ml_program_site;

typedef struct ml_program {
    ml_tag home;     /* of its inputs, a GPU's first; empty without a graph */
    ml_tag off_host; /* the first device that it names but for cpu and meta; or empty */
} ml_program;

/* A zeroed one has no model. */
typedef struct ml_programs {
    ml_package package;               /* in which the payloads have their roles too */
    ml_program *models;               /* one for each of the package's */
    const char **records;             /* the whole name of each entry that has a role */
    ML_VECTOR(ml_program_site) sites; /* by entry, and then by position */
    ml_table groups;                  /* to the site that counts for an entry and a device */
    ml_arena arena;
} ml_programs;

/* Free the programs after a failure too. */
maploc_status ml_programs_read(const maploc_index *index, const maploc_options *options,
                               ml_limits *limits, ml_programs *programs, maploc_error *error);
void ml_programs_free(ml_programs *programs);

/* Whether a graph was traced with a weight on the device `tag` and an input such as this. */
bool ml_programs_expect(const ml_programs *programs, const char *tag, maploc_device input);

/* ---- For the readers in this folder ---- */

bool ml_device_of_json(const ml_json *json, ml_tag *tag);

/* Sets `count`, and copies `name` if the site is one that is reported. */
maploc_status ml_programs_add(ml_programs *programs, ml_program_site site, maploc_error *error);

/* Adds the sites of a parsed graph, and sets its model's home. */
maploc_status ml_programs_add_graph(ml_programs *programs, size_t entry, const ml_json *root,
                                    maploc_error *error);

#endif
