/* Reading a file past the page cache. What the system cannot do is answered with "no". */
#ifndef ML_SOURCE_DIRECT_H
#define ML_SOURCE_DIRECT_H

#include "source/source.h"

enum {
    ML_DIRECT_ALIGNMENT = 4096
};

/* Whether a byte picked at random from this part of the file is known not to be cached. */
bool ml_source_is_cold(const ml_source *source, uint64_t offset, uint64_t nbytes);

bool ml_source_allows_direct(const ml_source *source);

/* `buffer` and `offset` are aligned, and the buffer holds `nbytes` rounded up. After false an
 * ordinary read gets the bytes, or the reason. */
bool ml_source_read_direct(const ml_source *source, void *buffer, size_t nbytes, uint64_t offset);

#endif
