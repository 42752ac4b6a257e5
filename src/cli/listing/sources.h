/* The saved tensors that a result comes from, short enough for a table. Names that differ only in a
 * number that counts up are told once: "experts.{0..255}.up, experts.{0..255}.up_scale". */
#ifndef CLI_LISTING_SOURCES_H
#define CLI_LISTING_SOURCES_H

#include <maploc/maploc.h>

#include <stdio.h>

/* False for a tensor that is the saved one of its name. */
bool has_other_sources(const maploc_tensor *tensor);

void print_sources(FILE *out, const maploc_tensor *tensor);

#endif
