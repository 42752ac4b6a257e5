/* A report's findings, for people and as JSON. */
#ifndef CLI_OUTPUT_FINDINGS_H
#define CLI_OUTPUT_FINDINGS_H

#include <maploc/maploc.h>

/* A line each, on standard output. */
void print_findings(const maploc_report *report);

/* On stderr, as warnings of the program. */
void warn_of_findings(const maploc_report *report);

/* The member "findings" of an object that is open. */
void print_findings_member(const maploc_report *report);

#endif
