/* The tree of saved values. Values live in an arena, may be shared, and may form cycles. */
#ifndef ML_CATALOG_VALUE_H
#define ML_CATALOG_VALUE_H

#include "base/arena.h"

typedef struct ml_child {
    maploc_value *key; /* NULL in a list, a tuple, a set and a complex number */
    maploc_value *value;
} ml_child;

/* The items of a long list of numbers, side by side, which saves a child for each. Walks in search
 * of tensors take such a list for an empty one; ml_value_count and ml_value_at show its items. */
typedef struct ml_scalars {
    maploc_value *items;
    size_t count;
} ml_scalars;

struct maploc_value {
    uint8_t type;   /* a maploc_value_type */
    bool layer : 1; /* an object that is a module: its class is the layer of the tensors below */
    bool aside : 1; /* a bound function: a path through it names only tensors that lack a name */
    bool named : 1; /* a tensor that has a name */
    bool flat : 1;  /* a list whose items are in `scalars`, and are no children */
    uint8_t walk;   /* scratch for the walk that names tensors */
    uint32_t count;
    uint32_t hidden; /* further children, reached by path only: the attributes of a dict */
    ml_child *children;
    const char *text; /* ended by NUL; NULL for the types that have none */
    size_t length;
    union {
        int64_t integer; /* of a bool too */
        double real;
        const ml_scalars *scalars;
        struct ml_lookup *lookup; /* of a parent with many children; see lookup.h */
        const maploc_tensor *array;
        const struct ml_saved_tensor *tensor;
    };
};

static inline size_t ml_value_count(const maploc_value *value) {
    return value->flat ? value->scalars->count : value->count;
}

/* Both take a position below ml_value_count. */
static inline const maploc_value *ml_value_at(const maploc_value *value, size_t position) {
    return value->flat ? &value->scalars->items[position] : value->children[position].value;
}

static inline const maploc_value *ml_value_key(const maploc_value *value, size_t position) {
    return value->flat ? NULL : value->children[position].key;
}

/* All give NULL when out of memory. */
maploc_value *ml_value_new(ml_arena *arena, maploc_value_type type);
maploc_value *ml_value_new_int(ml_arena *arena, int64_t integer);
maploc_value *ml_value_new_float(ml_arena *arena, double real);

/* Copies the text. */
maploc_value *ml_value_new_text(ml_arena *arena, maploc_value_type type, const char *text,
                                size_t length);

/* With `count` empty children, for the caller to fill. */
maploc_value *ml_value_new_parent(ml_arena *arena, maploc_value_type type, size_t count);

/* Gives a parent a copy of its children. The first `visible` have positions, and the rest are
 * hidden. False when out of memory. */
bool ml_value_set_children(ml_arena *arena, maploc_value *parent, const ml_child *children,
                           size_t count, size_t visible);

/* One step of a path. `text` may point into `spare`. */
typedef struct ml_step {
    const char *text;
    size_t length;
    char spare[40];
} ml_step;

/* The step to a child: its key, or its position where it has none. A key that has no spelling, such
 * as a tuple or a tensor, gives "#POSITION". */
void ml_value_step(const maploc_value *parent, size_t position, ml_step *step);

/* The step to a child's key itself, which may hold tensors too: "#POSITION:key". */
void ml_value_key_step(size_t position, ml_step *step);

/* The first value whose steps, joined with ".", spell `path`. "" is `root`. NULL where there is
 * none, and for a NULL argument. Any number of threads may call it. */
const maploc_value *ml_value_find(const maploc_value *root, const char *path);

#endif
