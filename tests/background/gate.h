/* A sample behind a store that notes which layers are read, and holds up the reads of some bytes.
 * So a test decides how far a started load gets, and needs no clock. */
#ifndef TESTS_BACKGROUND_GATE_H
#define TESTS_BACKGROUND_GATE_H

#include "support/sample.h"

#include <stdatomic.h>

enum {
    GATE_LAYERS = 6,
    GATE_ROWS = 64,
    GATE_COLUMNS = 1024,
    GATE_LAYER_BYTES = GATE_ROWS * GATE_COLUMNS * 4
};

typedef struct gate {
    sample file;
    maploc_index *index;
    uint64_t starts[GATE_LAYERS]; /* of each layer's bytes in the file */

    _Atomic uint64_t held_byte; /* reads of it wait; 0 for none */
    atomic_int waiting;         /* the reads that do */
    atomic_int refreshes;       /* how often the store was asked whether the file has changed */

    /* The layers' numbers, as digits, in the order in which their middles were read. */
    char order[64];
    atomic_size_t order_length;
} gate;

/* Makes and opens such a file, in the size above. Each layer takes several reads. */
void gate_begin(gate *self, sample file);
void gate_end(gate *self);

/* Inverts a byte of a layer, and leaves the file's time of change as it was. */
void gate_damage(const gate *self, size_t layer, uint64_t offset);

void gate_hold(gate *self, size_t layer, uint64_t offset);
void gate_await_held_read(const gate *self);
void gate_let_go(gate *self);

/* Starts a load, and frees its plan at once. */
maploc_checkpoint *gate_start(const gate *self, const char *map, maploc_options options);

/* Waits for the layer, which must be right. */
void gate_assert_layer(const gate *self, const maploc_checkpoint *model, size_t layer);

#endif
