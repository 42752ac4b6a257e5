/* A growing run of bytes. A zeroed one is empty; free(bytes.items) ends it. */
#ifndef ML_BASE_BYTE_VECTOR_H
#define ML_BASE_BYTE_VECTOR_H

#include "base/vector.h"

#include <string.h>

typedef ML_VECTOR(unsigned char) ml_bytes;

/* False when out of memory. */
static inline bool ml_bytes_append(ml_bytes *bytes, const void *data, size_t nbytes) {
    if (nbytes == 0) return true;
    if (!ML_RESERVE(bytes, nbytes)) return false;
    memcpy(bytes->items + bytes->count, data, nbytes);
    bytes->count += nbytes;
    return true;
}

#endif
