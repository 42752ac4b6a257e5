/* As JSON, the values whose children need no walk: scalars, text, arrays and tensors' names. */
#ifndef CLI_OUTPUT_LEAF_JSON_H
#define CLI_OUTPUT_LEAF_JSON_H

#include "scan/decode.h"

#include <stdio.h>

/* False for lists, tuples, sets, dicts and objects. */
bool is_leaf(const maploc_value *value);

void print_leaf(FILE *out, const maploc_value *value);

/* How many innermost items an array's nested lists have: numbers, or else empty lists. */
uint64_t array_item_count(const maploc_tensor *array);

/* Nested lists of the array's shape, a part at a time: all its numbers in order, and then the end.
 * `item` counts those that came before. */
void print_listed_numbers(FILE *out, const maploc_tensor *array, uint64_t item, numbers some);
void end_lists(FILE *out, const maploc_tensor *array);

#endif
