/* Telling the caller what the input has and the output will not. */
#ifndef ML_WRITE_LEFT_OUT_H
#define ML_WRITE_LEFT_OUT_H

#include "catalog/catalog.h"

enum {
    ML_NAMES_SHOWN = 6,
    ML_NAME_BYTES_SHOWN = 100
};

/* Things of one kind, which share a finding. A zeroed one is empty. */
typedef struct ml_left_out {
    uint64_t count;
    char names[ML_NAMES_SHOWN][ML_NAME_BYTES_SHOWN + 1];
} ml_left_out;

void ml_left_out_add(ml_left_out *list, const char *name);

/* Adds a finding unless the list is empty. The message is `what`, the names, and `advice`. */
maploc_status ml_left_out_report(const ml_left_out *list, const char *what, const char *advice,
                                 maploc_report *report, maploc_error *error);

/* Adds all that is no tensor. */
maploc_status ml_left_out_add_values(ml_left_out *list, const ml_catalog *catalog,
                                     maploc_error *error);

#endif
