#include "pickle/packed.h"

#include "pickle/literal.h"

#include <assert.h>

enum {
    LONGEST_OPCODE = 10 /* of those in a batch: LONG1 with 8 bytes */
};

/* With its argument, for an opcode that may stand in a batch; else 0. `left` is at least 1. */
static size_t opcode_length(const unsigned char *at, size_t left) {
    switch (*at) {
    case ML_OP_NONE:
    case ML_OP_NEWTRUE:
    case ML_OP_NEWFALSE: return 1;
    case ML_OP_BININT1: return 2;
    case ML_OP_BININT2: return 3;
    case ML_OP_BININT: return 5;
    case ML_OP_BINFLOAT:
    case ML_OP_FRAME: return 9;
    case ML_OP_LONG1: return left > 1 && at[1] <= 8 ? 2 + (size_t)at[1] : 0;
    default: return 0;
    }
}

maploc_status ml_pack_batch(ml_graph *graph, ml_pickle_input *input, ml_node **packed,
                            maploc_error *error) {
    const unsigned char *bytes;
    size_t held = 0, length = 0, count = 0, scalars_end = 0, before;
    *packed = NULL;
    do { /* a stream shows more each time, until the scalars end in what it shows */
        before = held;
        ML_TRY(ml_pickle_peek(input, 2 * held + 1, &bytes, &held, error));
        while (length < held) {
            size_t next = opcode_length(bytes + length, held - length);
            if (next == 0 || next > held - length) break;
            bool is_scalar = bytes[length] != ML_OP_FRAME;
            length += next;
            count += is_scalar;
            if (is_scalar) scalars_end = length;
        }
    } while (held - length < LONGEST_OPCODE && held > before);
    if (count < ML_FEWEST_PACKED || count > UINT32_MAX || length == held ||
        bytes[length] != ML_OP_APPENDS)
        return MAPLOC_OK;
    *packed =
        ml_literal_text(graph, ML_NODE_PACKED, (const char *)bytes, scalars_end, !input->read);
    if (!*packed) return ml_fail_memory(error);
    (*packed)->count = (uint32_t)count;
    input->position += length;
    return MAPLOC_OK;
}

ml_node *ml_items_unpack(ml_items *items) {
    if (items->length == 0) {
        const ml_node *packed = *items->nodes++;
        items->count--;
        items->opcodes = packed->text;
        items->length = packed->length;
    }
    ml_pickle_input batch = ml_pickle_in_memory(items->opcodes, items->length);
    ml_opcode opcode;
    maploc_error never; /* ml_pack_batch has measured each opcode, and the last is a scalar's */
    while (ml_opcode_next(&batch, &opcode, &never) == MAPLOC_OK &&
           !ml_literal_scalar(&opcode, &items->scalar))
        assert(opcode.code == ML_OP_FRAME);
    items->opcodes += batch.position;
    items->length -= batch.position;
    return &items->scalar;
}

size_t ml_item_count(const ml_node *sequence) {
    size_t count = sequence->count;
    for (size_t i = 0; sequence->kind == ML_NODE_LIST && i < sequence->count; i++)
        if (sequence->items[i]->kind == ML_NODE_PACKED) count += sequence->items[i]->count - 1;
    return count;
}
