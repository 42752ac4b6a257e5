/* Telling which weights were not held against a checksum. */
#ifndef CLI_COMMANDS_CHECKSUMS_H
#define CLI_COMMANDS_CHECKSUMS_H

#include "commands.h"

/* Of the tensors that have values. */
typedef struct checksums {
    size_t present, absent;
} checksums;

checksums checksums_of_checkpoint(const maploc_checkpoint *model);
checksums checksums_of_index(const maploc_index *index);

/* These warn only under --verify always, whose user counts on every weight being verified. */
void warn_of_absent_checksums(const request *asked, const char *file, checksums counted);
void warn_of_no_weight(const request *asked, const char *work);

#endif
