/* From a pickle's inert graph to the catalog's values: what Python would have built, had it run the
 * calls. Calls that we know have a rule. Any other becomes an object with all that it was given. */
#ifndef ML_FORMAT_REBUILD_REBUILD_H
#define ML_FORMAT_REBUILD_REBUILD_H

#include "format/reading.h"
#include "pickle/packed.h"

/* A storage of the catalog as a pickle refers to it, which may be a view of part of it. */
typedef struct ml_stored {
    size_t id;
    maploc_dtype dtype;
    bool untyped;
    uint64_t first, nbytes; /* in bytes */
    maploc_value *value;    /* once it is met bare, outside any tensor */
} ml_stored;

/* Where the children of a value come from. Any part may be missing. */
typedef struct ml_recipe {
    maploc_value *value;
    const maploc_value *base; /* its children come first */
    ml_node *content;         /* a container of the items; for a dict, also a list of pairs */
    ml_node *call;            /* for what was added to it: entries, elements and keywords */
    ml_node *const *arguments;
    size_t argument_count;
    ml_node *callable; /* one that is no plain class */
    ml_node *state;
} ml_recipe;

/* Where a key last stood, so that one that comes twice in a dict is found without a table for each.
 */
typedef struct ml_key_use {
    size_t dict;     /* counted from 1, as `dict_count` does */
    size_t position; /* in `children` */
} ml_key_use;

typedef struct ml_rebuild ml_rebuild;

/* Gives a persistent id its meaning, with ml_rebuild_set_stored or ml_rebuild_set_value. */
typedef maploc_status (*ml_persistent_fn)(ml_rebuild *rebuild, ml_node *persistent, void *user);

/* Zero it, then set the fields of the first group. */
struct ml_rebuild {
    ml_reading *reading;
    maploc_error *error;
    const ml_source *source;          /* that streams come from */
    ml_persistent_fn persistent;      /* NULL where the format has no persistent ids */
    void *user;                       /* for it */
    const maploc_value *tensor_table; /* of a model.json archive, whose pickle indexes it */

    ml_graph graph;               /* its arena serves as scratch memory */
    const char *last_tag;         /* the latest device tag, which the next storage mostly shares */
    ML_VECTOR(int64_t) dims;      /* the shape and strides of the tensor at hand */
    ML_VECTOR(ml_recipe) recipes; /* of values that are yet to get their children */
    ML_VECTOR(ml_child) children; /* of the value at hand */
    ml_table string_keys, int_keys; /* from a dict's key to its place in `key_uses` */
    ML_VECTOR(ml_key_use) key_uses;
    size_t dict_count;
};

void ml_rebuild_free(ml_rebuild *rebuild);

/* A stream over part of a source. The caller frees it. */
ml_pickle_input ml_source_stream(const ml_source *source, uint64_t start, uint64_t end);

/* Both add the next pickle to the graph, within the limits. */
maploc_status ml_graph_load(ml_graph *graph, ml_limits *limits, ml_pickle_input *input,
                            ml_node **root, maploc_error *error);
maploc_status ml_rebuild_load(ml_rebuild *rebuild, ml_pickle_input *input, ml_node **root);

/* Gives the value of a loaded root, with all that it holds. Once per rebuild. */
maploc_status ml_rebuild_run(ml_rebuild *rebuild, ml_node *root, maploc_value **value);

/* Loads and runs a pickle in memory. */
maploc_status ml_rebuild_pickle(ml_rebuild *rebuild, const void *data, size_t nbytes,
                                maploc_value **value);

/* For a pickle without persistent ids. `tensor_table` is a list of tensors, or NULL. */
maploc_status ml_unpickle_memory(ml_reading *reading, const void *data, size_t nbytes,
                                 maploc_value *tensor_table, maploc_value **root,
                                 maploc_error *error);

/* A node's value. A container gets its children only at the end of the run. */
maploc_status ml_rebuild_value(ml_rebuild *rebuild, ml_node *node, maploc_value **value);

/* Makes a zeroed value that of a scalar node. */
void ml_scalar_value(const ml_node *node, maploc_value *value);

void ml_rebuild_set_value(ml_node *node, maploc_value *value);

/* The value that a node has been given, or NULL. */
const maploc_value *ml_rebuild_known(const ml_node *node);

/* The storage that a node stands for, or NULL. Takes NULL. */
ml_stored *ml_rebuild_stored(const ml_node *node);
maploc_status ml_rebuild_set_stored(ml_rebuild *rebuild, ml_node *node, const ml_stored *stored);

/* Sets the MAPLOC_ERROR_CORRUPT for `what`, such as "a tensor's shape". */
void ml_rebuild_refuse(ml_rebuild *rebuild, const char *what);
#define ml_fail_malformed(rebuild, what) (ml_rebuild_refuse(rebuild, what), MAPLOC_ERROR_CORRUPT)

static inline maploc_status ml_rebuild_spend(ml_rebuild *rebuild, ml_limit limit, uint64_t amount) {
    return ml_limit_spend(&rebuild->reading->limits, limit, amount, rebuild->error);
}

/* The error for no memory if `made`, the result of an allocation, is NULL. */
static inline maploc_status ml_rebuild_made(ml_rebuild *rebuild, const void *made) {
    return made ? MAPLOC_OK : ml_fail_memory(rebuild->error);
}

static inline bool ml_node_is(const ml_node *node, ml_node_kind kind) {
    return node && node->kind == kind;
}

/* Whether the node is an integer that is not negative. */
static inline bool ml_node_is_size(const ml_node *node) {
    return ml_node_is(node, ML_NODE_INT) && node->integer >= 0;
}

#endif
