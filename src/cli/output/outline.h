/* The children of a value that are not tensors, each in brief. */
#ifndef CLI_OUTPUT_OUTLINE_H
#define CLI_OUTPUT_OUTLINE_H

#include <maploc/maploc.h>

/* A table and an empty line; nothing where there is no such child. */
void print_outline(const maploc_value *parent, const char *heading);

/* A JSON list. */
void print_outline_json(const maploc_value *parent);

#endif
