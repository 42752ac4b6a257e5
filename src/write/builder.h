/* Builds a header in memory. It remembers that memory ran out, so a run of calls needs one check. A
 * zeroed builder is empty. */
#ifndef ML_WRITE_BUILDER_H
#define ML_WRITE_BUILDER_H

#include "base/byte_vector.h"
#include "base/error.h"

typedef struct ml_builder {
    ml_bytes bytes;
    bool failed;
} ml_builder;

void ml_put(ml_builder *out, const void *data, size_t nbytes);
void ml_put_text(ml_builder *out, const char *text);
void ml_put_decimal(ml_builder *out, uint64_t number);
void ml_put_little_endian(ml_builder *out, uint64_t number, size_t width);

/* `text` is UTF-8, and may hold NUL. */
void ml_put_json_string(ml_builder *out, const char *text, size_t length);

maploc_status ml_builder_status(const ml_builder *out, maploc_error *error);
void ml_builder_free(ml_builder *out);

#endif
