/* Nodes that one opcode spells out: numbers, strings, bytes and globals. */
#ifndef ML_PICKLE_LITERAL_H
#define ML_PICKLE_LITERAL_H

#include "pickle/pickle.h"

/* With `extra` bytes behind it, at `node + 1`. NULL when out of memory. */
ml_node *ml_node_new(ml_graph *graph, ml_node_kind kind, size_t extra);

/* Fills the node for a binary opcode of None, a bool, a float or an integer within 64 bits. False
 * for any other. */
bool ml_literal_scalar(const ml_opcode *opcode, ml_node *node);

/* Borrows the text if it is `lasting`, and else copies it. NULL when out of memory. */
ml_node *ml_literal_text(ml_graph *graph, ml_node_kind kind, const char *text, size_t length,
                         bool lasting);

/* For any opcode that takes nothing from the stack or the memo and gives no container. PERSID gives
 * its string and INST its global. Text is borrowed from the opcode if it is `lasting`. */
maploc_status ml_literal(ml_graph *graph, const ml_opcode *opcode, bool lasting, ml_node **node,
                         maploc_error *error);

/* NULL when out of memory. */
ml_node *ml_literal_global(ml_graph *graph, const char *module, size_t module_length,
                           const char *name, size_t name_length);

/* The memo index of a GET or a PUT, which spell it in decimal. */
maploc_status ml_literal_index(const ml_opcode *opcode, int64_t *index, maploc_error *error);

#endif
