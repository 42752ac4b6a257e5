/* The rules for known calls, and what they are made with. */
#ifndef ML_FORMAT_REBUILD_RULES_H
#define ML_FORMAT_REBUILD_RULES_H

#include "format/rebuild/rebuild.h"

/* A call, seen through copyreg's helpers. */
typedef struct ml_call {
    ml_node *node;
    ml_node *callable;
    const struct ml_meaning *meaning; /* of the callable; NULL unless it is a global */
    ml_node *const *arguments;
    size_t count;
    ml_node *content; /* what copyreg._reconstructor fills a subclass of dict or list with */
} ml_call;

/* Leaves `*value` NULL for a call of another form, which then becomes an object. A rule for a
 * storage sets the call's node instead. */
typedef maploc_status (*ml_rule_fn)(ml_rebuild *rebuild, const ml_call *call, maploc_value **value);

typedef enum ml_rule_time {
    ML_ON_DEMAND, /* if the result is ever needed. Such a rule asks for no other call's value */
    ML_IN_ORDER   /* as Python would run it, so that its arguments are ready */
} ml_rule_time;

/* Where a call names a device, for those that rewrite it. */
typedef enum ml_rule_device {
    ML_NAMES_NO_DEVICE,
    ML_IS_DEVICE,    /* its arguments are a device's name, or its type and index */
    ML_TAKES_TAG,    /* argument `position` is the tag of the tensor that it makes */
    ML_TAKES_DEVICE, /* the same as a torch.device */
    ML_TAKES_CALL,   /* it calls its first argument with the tuple that is argument `position` */
    ML_TAG_IN_BYTES, /* its argument is a whole checkpoint */
    ML_TAG_IN_CLASS  /* the name of its class says where the numbers in its list belong */
} ml_rule_device;

/* One row of the table that loading, checking and remapping share. */
typedef struct ml_rebuild_rule {
    const char *name; /* by today's modules; NULL ends a table */
    ml_rule_fn apply;
    ml_rule_time time;
    ml_rule_device device;
    size_t position;
} ml_rebuild_rule;

extern const ml_rebuild_rule ml_python_rules[], ml_numpy_rules[], ml_tensor_rules[],
    ml_wrapper_rules[];
extern const ml_rebuild_rule ml_storage_class_rule, ml_tensor_class_rule, ml_nested_file_rule;

/* What a global stands for. */
typedef struct ml_meaning {
    const ml_rebuild_rule *rule; /* or NULL */
    maploc_dtype dtype;          /* of a dtype such as torch.float16 */
    maploc_dtype storage_dtype;  /* of a class such as torch.HalfStorage */
    maploc_dtype tensor_dtype;   /* of a class such as torch.HalfTensor */
    bool untyped;                /* that class is UntypedStorage */
    bool script;                 /* a class that a TorchScript archive defines */
    maploc_value *value;
} ml_meaning;

/* The row for a global, or NULL. Takes NULL. */
const ml_rebuild_rule *ml_rule_of(const ml_node *global);

/* Gives NULL for a node that is no global. Takes NULL. */
maploc_status ml_meaning_of(ml_rebuild *rebuild, ml_node *node, ml_meaning **meaning);

/* The class or the dtype as a value. */
maploc_status ml_global_value(ml_rebuild *rebuild, ml_node *global, maploc_value **value);

/* The global that a node is, or that a legacy file's persistent id for a class holds; else NULL. */
ml_node *ml_node_class(ml_node *node);

/* Whether the node is a call of the global of that name, by today's modules. Takes NULL. */
bool ml_node_calls(const ml_node *node, const char *name);

/* The container inside a call that only notes its TorchScript type; else the node. Takes NULL. */
ml_node *ml_node_untagged(ml_node *node);

static inline ml_node *ml_argument(const ml_call *call, size_t position) {
    return position < call->count ? call->arguments[position] : NULL;
}

/* ---- Containers ---- */

/* Makes a value that gets its children by the recipe at the end of the run. */
maploc_status ml_rebuild_defer(ml_rebuild *rebuild, maploc_value_type type, ml_recipe recipe,
                               maploc_value **value);

/* Follows every recipe, and those that come up meanwhile. */
maploc_status ml_rebuild_fill(ml_rebuild *rebuild);

/* An object of the class, with the values of `nodes` as the attributes `names`. */
maploc_status ml_rebuild_parts(ml_rebuild *rebuild, const char *class_name,
                               const char *const *names, ml_node *const *nodes, size_t count,
                               maploc_value **value);

/* ---- Text and bytes ---- */

/* Text that is not UTF-8 reads as Latin-1. A lone surrogate becomes U+FFFD. */
maploc_status ml_rebuild_text(ml_rebuild *rebuild, maploc_value_type type, const char *text,
                              size_t length, maploc_value **value);
maploc_status ml_rebuild_big_int(ml_rebuild *rebuild, const ml_node *node, maploc_value **value);

/* The contents of a bytes object, however the protocol spells them. */
typedef struct ml_payload {
    const ml_node *node; /* NULL where there is no bytes object */
    bool encoded;        /* the node is a string with one character for each byte */
    size_t size;
} ml_payload;

/* Takes NULL for `node`. */
maploc_status ml_payload_of(ml_rebuild *rebuild, const ml_node *node, ml_payload *payload);

/* Copies it into the arena, with a NUL behind it. */
maploc_status ml_payload_copy(ml_rebuild *rebuild, const ml_payload *payload, ml_arena *arena,
                              unsigned char **bytes);

/* Where it lies in the file, or else decoded memory that the index keeps. */
maploc_status ml_payload_record(ml_rebuild *rebuild, const ml_payload *payload, ml_record *record);
maploc_status ml_payload_value(ml_rebuild *rebuild, const ml_node *node, maploc_value **value);

/* ---- Tensors ---- */

/* Appends the integers of a tuple, a list or a torch.Size to `rebuild->dims`. */
maploc_status ml_rebuild_dims(ml_rebuild *rebuild, const ml_node *node);

/* Takes NULL for `node`. */
maploc_status ml_rebuild_dtype(ml_rebuild *rebuild, ml_node *node, maploc_dtype *dtype);

/* A storage's elements as a tensor of one dimension. */
maploc_status ml_bare_storage(ml_rebuild *rebuild, const ml_stored *stored, maploc_value **value);

/* A view of a storage. `tensor` has its dtype, dimensions and offset within `stored`. */
maploc_status ml_tensor_on(ml_rebuild *rebuild, const ml_stored *stored, ml_saved_tensor tensor,
                           maploc_value **value);

/* The same for the time before scalars, when a tensor without dimensions was empty. */
maploc_status ml_old_tensor_on(ml_rebuild *rebuild, const ml_stored *stored, ml_saved_tensor tensor,
                               maploc_value **value);

/* An empty tensor of that time could have None for its storage. */
maploc_status ml_tensor_without_storage(ml_rebuild *rebuild, maploc_dtype dtype,
                                        maploc_value **value);

/* The rule for _rebuild_tensor_v2. */
maploc_status ml_dense_tensor(ml_rebuild *rebuild, const ml_call *call, maploc_value **value);

/* A NumPy array of numbers. Its shape and strides are in `rebuild->dims`. */
typedef struct ml_array {
    maploc_tensor tensor; /* measured */
    ml_payload payload;   /* without a node where there is no such array */
    bool swapped;
} ml_array;

maploc_status ml_array_of(ml_rebuild *rebuild, const ml_node *node, ml_array *array);

/* Copies its elements into the arena, in the host's byte order. */
maploc_status ml_array_copy(ml_rebuild *rebuild, const ml_array *array, ml_arena *arena,
                            unsigned char **bytes);

#endif
