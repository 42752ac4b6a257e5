/* The pickle machine. It turns a pickle into an inert graph: it imports and calls nothing, and only
 * notes what Python would have called. Nodes may be shared and may form cycles. */
#ifndef ML_PICKLE_PICKLE_H
#define ML_PICKLE_PICKLE_H

#include "base/arena.h"
#include "base/vector.h"
#include "pickle/opcode.h"

#include <string.h>

typedef enum ml_node_kind {
    ML_NODE_NONE,
    ML_NODE_BOOL,       /* integer */
    ML_NODE_INT,        /* integer */
    ML_NODE_BIG_BINARY, /* text: an integer past int64_t, in little-endian two's complement */
    ML_NODE_BIG_DIGITS, /* text: the same in decimal */
    ML_NODE_FLOAT,      /* real */
    ML_NODE_STRING,     /* text: UTF-8, unchecked */
    ML_NODE_OLD_STRING, /* text: Python 2's str, which is text or bytes */
    ML_NODE_BYTES,      /* text, which is NULL from a stream, and position */
    ML_NODE_GLOBAL,     /* text: "module.name" */
    ML_NODE_TUPLE,      /* items */
    ML_NODE_LIST,       /* items */
    ML_NODE_SET,        /* items */
    ML_NODE_DICT,       /* items: key, value, key, value... */
    ML_NODE_CALL,       /* callable, arguments, more */
    ML_NODE_PERSISTENT, /* id */
    ML_NODE_PACKED      /* text, count: many items of a list; see packed.h */
} ml_node_kind;

typedef struct ml_node ml_node;

/* What else was done to a call's result. Each may be NULL. */
typedef struct ml_call_more {
    ml_node *keywords; /* of NEWOBJ_EX */
    ml_node *state;    /* of the last BUILD */
    ml_node *elements; /* a list of what was appended or added */
    ml_node *entries;  /* a dict of the items that were set */
} ml_call_more;

struct ml_node {
    uint8_t kind;   /* an ml_node_kind */
    uint8_t mark;   /* the user's; starts as 0 */
    bool variant;   /* a set is frozen, bytes are a bytearray, a call is of its class's __new__ */
    uint32_t count; /* of items. Of a call: how often it stands in the graph's `events` */
    void *user;     /* the user's; starts as NULL */
    union {
        int64_t integer;
        double real;
        ml_node *id;
        struct {
            const char *text; /* not ended by NUL; may point into the input's memory */
            size_t length;
            uint64_t position; /* of the first byte of a bytes object */
        };
        struct {
            ml_node **items;
            size_t capacity;
        };
        struct {
            ml_node *callable;  /* for NEWOBJ and the like, the class */
            ml_node *arguments; /* a tuple */
            ml_call_more *more; /* may be NULL */
        };
    };
};

/* The bytes of the opcode that put an item on the stack: a literal, a memo get, a DUP, or the last
 * of the opcodes that built it. A memo put that follows is not part of it. */
typedef struct ml_opcode_span {
    uint64_t start, end;
} ml_opcode_span;

/* A string that was appended to a container, or set as the value of a key. */
typedef struct ml_added_string {
    ml_node *container;
    const ml_node *key, *string; /* `key` is NULL in a list */
    uint64_t start;              /* of the opcode that pushed it */
} ml_added_string;

/* Zero it, then set the first three fields. It may take several pickles, each with its own memo. */
typedef struct ml_graph {
    uint64_t values_left; /* what pickles may still push or memoize; past it: MAPLOC_ERROR_LIMIT */
    bool trace;           /* keep the origins of tuples' items, and `added_strings` */
    bool pack;            /* lists may have ML_NODE_PACKED among their items */

    /* Persistent ids and calls, as they were made. A call stands here again for each BUILD. */
    ML_VECTOR(ml_node *) events;
    ML_VECTOR(ml_added_string) added_strings;
    ml_arena arena;

    /* Nodes that all their uses share. */
    ml_node *small_ints[256], *none, *bools[2], *empty_tuple;
} ml_graph;

/* Runs one pickle up to its STOP, and leaves the input after it. An error has the position. */
maploc_status ml_pickle_load(ml_graph *graph, ml_pickle_input *input, ml_node **root,
                             maploc_error *error);
void ml_graph_free(ml_graph *graph);

/* For a tuple of a graph with `trace`, which a call's arguments are too. */
static inline ml_opcode_span ml_node_origin(const ml_node *tuple, size_t item) {
    return ((const ml_opcode_span *)(tuple->items + tuple->count))[item];
}

/* Whether the node is a string of either Python. These take NULL. */
static inline bool ml_node_is_string(const ml_node *node) {
    return node && (node->kind == ML_NODE_STRING || node->kind == ML_NODE_OLD_STRING);
}

/* Whether the node is that string, or the global of that name. */
static inline bool ml_node_spells(const ml_node *node, const char *text) {
    return node && (ml_node_is_string(node) || node->kind == ML_NODE_GLOBAL) &&
           node->length == strlen(text) && memcmp(node->text, text, node->length) == 0;
}

static inline bool ml_node_is_sequence(const ml_node *node) {
    return node && (node->kind == ML_NODE_TUPLE || node->kind == ML_NODE_LIST);
}

/* An item of a tuple or a list, or NULL. */
static inline ml_node *ml_node_item(const ml_node *node, size_t position) {
    return node && ml_node_is_sequence(node) && position < node->count ? node->items[position]
                                                                       : NULL;
}

/* The state of a call, or NULL. */
static inline ml_node *ml_node_state(const ml_node *node) {
    return node && node->kind == ML_NODE_CALL && node->more ? node->more->state : NULL;
}

#endif
