/* The header that stands before the data of each entry in a zip archive: 30 bytes that end with the
 * lengths of a name and of extra fields, and then these two. */
#ifndef ML_SOURCE_ZIP_HEADER_H
#define ML_SOURCE_ZIP_HEADER_H

#include "base/bytes.h"

#include <string.h>

#define ML_ZIP_HEADER_MARK "PK\3\4"

enum {
    ML_ZIP_HEADER_LENGTHS_AT = 26,
    ML_ZIP_HEADER_BYTES = 30
};

static inline size_t ml_zip_header_name_bytes(const unsigned char *header) {
    return ml_little_endian(header + ML_ZIP_HEADER_LENGTHS_AT, 2);
}

/* Its whole length, from its first 30 bytes; 0 if they are no header. */
static inline size_t ml_zip_header_bytes(const unsigned char *header) {
    if (memcmp(header, ML_ZIP_HEADER_MARK, 4) != 0) return 0;
    return ML_ZIP_HEADER_BYTES + ml_zip_header_name_bytes(header) +
           ml_little_endian(header + ML_ZIP_HEADER_LENGTHS_AT + 2, 2);
}

#endif
