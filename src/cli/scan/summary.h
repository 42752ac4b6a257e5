/* The range and the sum of the finite numbers among some, and the counts of the others. A complex
 * number stands for its magnitude. */
#ifndef CLI_SCAN_SUMMARY_H
#define CLI_SCAN_SUMMARY_H

#include "scan/decode.h"

/* Zeroed, it is empty. */
typedef struct summary {
    long double least, most, sum;
    uint64_t finite, nan, infinite;
} summary;

summary summarize(numbers some);
void add_summary(summary *total, const summary *more);

#endif
