/* A whole value as JSON, in the forms that the man page lists. */
#ifndef CLI_OUTPUT_VALUE_JSON_H
#define CLI_OUTPUT_VALUE_JSON_H

#include <maploc/maploc.h>

/* JSON spells out a shared value wherever it stands, so a small file can hold a vast output. False
 * where the output would be far larger than the value. Telling that takes time in line with the
 * value, not with the output. */
bool is_printable(const maploc_value *value);

/* To standard output, on one line. */
void print_value(const maploc_value *value);

#endif
