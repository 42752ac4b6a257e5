/* Long lists of numbers, which would take five times their bytes in the file if each number had a
 * node. Python appends to a list in batches: MARK, 1000 items, APPENDS. In a graph with `pack`, a
 * batch of nothing but scalars (numbers, None, True, False) becomes one ML_NODE_PACKED, which keeps
 * the opcodes as they are. So the 2001 items [0.5, ..., "end"] are three nodes:
 *
 *     PACKED (1000 scalars), PACKED (1000 scalars), STRING
 *
 * Whoever reads a list of such a graph goes through it with ml_items. */
#ifndef ML_PICKLE_PACKED_H
#define ML_PICKLE_PACKED_H

#include "pickle/pickle.h"

/* Shorter batches get nodes. */
enum {
    ML_FEWEST_PACKED = 32
};

/* For the input just after a MARK. Moves it to the APPENDS if the batch can be packed, and else
 * gives NULL. */
maploc_status ml_pack_batch(ml_graph *graph, ml_pickle_input *input, ml_node **packed,
                            maploc_error *error);

static inline bool ml_node_is_scalar(const ml_node *node) {
    return node->kind == ML_NODE_NONE || node->kind == ML_NODE_BOOL || node->kind == ML_NODE_INT ||
           node->kind == ML_NODE_FLOAT;
}

/* Goes through `nodes`, and through the scalars of those that are packed. Zero the other fields. */
typedef struct ml_items {
    ml_node *const *nodes;
    size_t count;

    const char *opcodes; /* what is left of the packed node at hand */
    size_t length;
    ml_node scalar;
} ml_items;

/* For ml_items_next alone. */
ml_node *ml_items_unpack(ml_items *items);

/* NULL after the last. A node for a packed scalar lasts until the next call. */
static inline ml_node *ml_items_next(ml_items *items) {
    if (items->length == 0 && items->count == 0) return NULL;
    if (items->length > 0 || (*items->nodes)->kind == ML_NODE_PACKED) return ml_items_unpack(items);
    items->count--;
    return *items->nodes++;
}

/* Of a tuple or a list, with each packed scalar. */
size_t ml_item_count(const ml_node *sequence);

#endif
