/* For bindings to other languages: the saved object exactly as it was pickled, to build again in
 * that language. <maploc/maploc.h> does not include this header. C programs are better served by
 * values, which smooth over what only Python tells apart.
 *
 * The object comes as a list of steps. Each makes one thing, or adds to one, from the things that
 * earlier steps made. So {"w": tensor} is:
 *
 *     0 DICT
 *     1 STRING "w"
 *     2 GLOBAL "torch._utils._rebuild_tensor_v2"
 *     3 STORAGE
 *       ...
 *    11 TUPLE (3, ...)
 *    12 CALL (2, 11)
 *    13 SET_ITEMS (0, 1, 12)
 *
 * The steps come from an untrusted file. They may name any function, with any arguments: call only
 * what you know to be harmless, and check that each tensor lies inside its storage. The library
 * has proved that only for the tensors that its index lists.
 *
 * Later versions may add kinds of step, for what this one refuses; fail on one that you do not
 * know. maploc_object and maploc_stored may grow at their ends. maploc_step keeps its size.
 */
#ifndef MAPLOC_OBJECT_H
#define MAPLOC_OBJECT_H

#include <maploc/maploc.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum maploc_step_kind {
    MAPLOC_STEP_NONE = 1,
    MAPLOC_STEP_BOOL = 2,       /* integer */
    MAPLOC_STEP_INT = 3,        /* integer */
    MAPLOC_STEP_BIG_BINARY = 4, /* text: an integer, in little-endian two's complement */
    MAPLOC_STEP_BIG_DIGITS = 5, /* text: an integer, in decimal */
    MAPLOC_STEP_FLOAT = 6,      /* real */
    MAPLOC_STEP_STRING = 7,     /* text: meant as UTF-8, but unchecked; may hold lone surrogates */
    MAPLOC_STEP_OLD_STRING = 8, /* text: Python 2's str, in an unknown encoding */
    MAPLOC_STEP_BYTES = 9,      /* text */
    MAPLOC_STEP_BYTEARRAY = 10, /* text */
    MAPLOC_STEP_GLOBAL = 11,    /* text: "module.name", as the file spells it */
    MAPLOC_STEP_STORAGE = 12,   /* stored */
    MAPLOC_STEP_ARRAY = 13,     /* array: of NumPy, as maploc_value_array gives it */
    MAPLOC_STEP_LIST = 14,      /* empty, as are the next two */
    MAPLOC_STEP_SET = 15,
    MAPLOC_STEP_DICT = 16,
    MAPLOC_STEP_TUPLE = 17,     /* inputs: the items */
    MAPLOC_STEP_FROZENSET = 18, /* inputs: the items */
    MAPLOC_STEP_CALL = 19,      /* inputs: a callable, a tuple of arguments */
    MAPLOC_STEP_NEW = 20,       /* inputs: a class, the tuple for __new__, perhaps its keywords */

    /* These make nothing, and change their first input. */
    MAPLOC_STEP_ADD_ITEMS = 21, /* further inputs: items to append or add */
    MAPLOC_STEP_SET_ITEMS = 22, /* further inputs: key, value, key, value... */
    MAPLOC_STEP_SET_STATE = 23  /* one further input: the state */
} maploc_step_kind;

/* A storage as the pickle refers to it. Before PyTorch 0.4, that could be a part of one. */
typedef struct maploc_stored {
    size_t position;        /* among the tensors of `storages` */
    uint64_t first, nbytes; /* in bytes */
    maploc_dtype dtype;     /* uint8 where it is untyped */
} maploc_stored;

typedef struct maploc_step {
    maploc_step_kind kind;
    size_t count; /* of the inputs, or of the text's bytes */
    union {
        int64_t integer;
        double real;
        const char *text;     /* ended by NUL */
        const size_t *inputs; /* positions of earlier steps that make something */
        const maploc_stored *stored;
        const maploc_tensor *array;
    } as;
} maploc_step;

/* Library-owned. Tensors that were pickled in a way that PyTorch has given up, or through NumPy,
 * are spelt as calls of _rebuild_tensor_v2 and _rebuild_parameter. */
typedef struct maploc_object {
    const maploc_step *steps;
    size_t step_count;
    size_t root; /* the step that makes the object */

    /* To plan and load like any index. It has no values, and a tensor of one dimension for each
     * storage, with the name of the first tensor on that storage. */
    const maploc_index *storages;

    uint64_t file_bytes; /* that the checkpoint takes; others may follow a legacy one in its file */
} maploc_object;

/* Whether the checkpoint is one pickled Python object, as torch.save and pickle.dump write it. */
MAPLOC_API bool maploc_index_has_object(const maploc_index *index);

/* Reads its pickle again. The caller frees the result, before or after closing the index. Of the
 * options, only `verify` and the limits apply. */
MAPLOC_API maploc_object *maploc_read_object(const maploc_index *index,
                                             const maploc_options *options, maploc_error *error);
MAPLOC_API void maploc_object_free(maploc_object *object);

#ifdef __cplusplus
}
#endif

#endif
