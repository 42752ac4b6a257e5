/* Many small reads of one source, for headers that may lie side by side or gigabytes apart. */
#ifndef ML_FORMAT_LOOKAHEAD_H
#define ML_FORMAT_LOOKAHEAD_H

#include "source/source.h"

/* Zero it, then set `source`. */
typedef struct ml_lookahead {
    const ml_source *source;
    unsigned char *buffer;
    uint64_t start;
    size_t length, capacity;
} ml_lookahead;

/* As ml_source_read. It reads further ahead for as long as the reads stay close together. */
maploc_status ml_lookahead_read(ml_lookahead *lookahead, void *buffer, size_t nbytes,
                                uint64_t offset, maploc_error *error);

/* Whether reading these bytes would take no call of the source. */
bool ml_lookahead_has(const ml_lookahead *lookahead, size_t nbytes, uint64_t offset);

/* Reads these bytes in one call, unless it has them, for a caller who knows what will be asked for.
 * They lie within the source. `*bytes`, if wanted, lasts until the lookahead is used again. */
maploc_status ml_lookahead_hold(ml_lookahead *lookahead, size_t nbytes, uint64_t offset,
                                const unsigned char **bytes, maploc_error *error);

void ml_lookahead_free(ml_lookahead *lookahead);

#endif
