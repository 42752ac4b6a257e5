/* Python's way to name a part of a tensor: fc.weight[3, -2:]. */
#ifndef CLI_COMMANDS_SUBSCRIPT_H
#define CLI_COMMANDS_SUBSCRIPT_H

#include "fail.h"

/* What is taken of one dimension. */
typedef struct stretch {
    int64_t start, length;
    bool dropped; /* by an index, as opposed to a slice */
} stretch;

/* Gives the "[" of a subscript at the end of `text`, or NULL. */
const char *find_subscript(const char *text);

/* Fills one stretch for each of the tensor's dimensions. Slices are clipped, as in Python. */
outcome read_subscript(const char *subscript, const maploc_tensor *tensor, stretch *stretches);

/* How many elements from this one on, in row-major order, are all taken or all passed over. */
uint64_t run_of_elements(const maploc_tensor *tensor, const stretch *stretches, uint64_t element,
                         bool *taken);

#endif
