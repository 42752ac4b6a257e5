/* The header that stands before the data of each entry in a zip archive: 30 bytes that end with the
 * lengths of a name and of extra fields, and then these two. torch.save also puts a descriptor
 * behind the data, with its CRC. */
#ifndef ML_SOURCE_ZIP_HEADER_H
#define ML_SOURCE_ZIP_HEADER_H

#include "base/bytes.h"

#include <stdbool.h>
#include <string.h>

#define ML_ZIP_HEADER_MARK "PK\3\4"
#define ML_ZIP_DESCRIPTOR_MARK "PK\7\10"

enum {
    ML_ZIP_HEADER_LENGTHS_AT = 26,
    ML_ZIP_HEADER_BYTES = 30,
    ML_ZIP_DESCRIPTOR_BYTES = 16 /* the mark, the CRC, and the length twice */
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

/* With zip64 its lengths have 8 bytes, of which these are the first 4. */
static inline bool ml_zip_describes(const unsigned char *descriptor, uint64_t nbytes) {
    return memcmp(descriptor, ML_ZIP_DESCRIPTOR_MARK, 4) == 0 &&
           ml_little_endian(descriptor + 8, 4) == (uint32_t)nbytes;
}

static inline uint32_t ml_zip_descriptor_crc(const unsigned char *descriptor) {
    return (uint32_t)ml_little_endian(descriptor + 4, 4);
}

#endif
