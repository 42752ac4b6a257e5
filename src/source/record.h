/* A run of bytes in a source, stored as it is or compressed. */
#ifndef ML_SOURCE_RECORD_H
#define ML_SOURCE_RECORD_H

#include "source/source.h"

#include <stdatomic.h>

typedef struct ml_record {
    const ml_source *source;
    uint64_t offset;      /* of its first stored byte */
    uint64_t size;        /* of its contents */
    uint64_t stored_size; /* in the source; equal to `size` unless compressed */
    uint32_t crc;         /* of its contents; 0 means that it has none */
    bool compressed;      /* as a raw deflate stream, as in a zip, unless `zstd` */
    bool zstd;            /* it lies in a zstd stream, which goes on after it */

    /* Unless this is 0, `offset` is a prediction: that a zip entry's header of so many bytes ends
     * there. Whoever uses the contents must read those bytes too, best in the same call, and give
     * them to ml_record_confirm. Such a record is not compressed. */
    uint16_t header_bytes;
    uint32_t name_crc; /* of the name in that header; 0 if it is not to be compared */

    uint32_t lead;                /* the bytes of a zstd stream that come before the contents */
    const struct ml_chunk *chunk; /* unless NULL, it cannot be read yet: see piece/chunk.h */

    /* In a zstd stream the CRC follows the contents, and to look there first would read them twice.
     * Unless this is NULL, the read of the last byte puts the CRC here, and `crc` is only 1 or 0,
     * for whether there is one. */
    _Atomic uint32_t *late_crc;
} ml_record;

/* Refuses a record that reaches past the end of its source. */
maploc_status ml_record_check_inside(const ml_record *record, maploc_error *error);

/* Refuses a predicted record, unless `header`, the header_bytes before it, bear that out. */
maploc_status ml_record_confirm(const ml_record *record, const unsigned char *header,
                                maploc_error *error);

/* The same with a read of its own. It does nothing for a record that is no prediction. */
maploc_status ml_record_read_and_confirm(const ml_record *record, maploc_error *error);

/* One thread's place in compressed records. A zeroed reader is ready, and serves any record. */
typedef struct ml_record_reader {
    struct ml_inflater *inflater;
    struct ml_zstd *zstd;
    const ml_stop *stop;   /* for the reads of the source; may be NULL */
    bool wants_only_start; /* of a zstd stream, so it makes no large reads */
} ml_record_reader;

/* Reads part of the contents, which must lie within them, and neither verifies nor confirms. A
 * compressed record is best read in order: going back starts it again, or from where the last step
 * back led. */
maploc_status ml_record_read(ml_record_reader *reader, const ml_record *record, void *buffer,
                             size_t nbytes, uint64_t offset, maploc_error *error);
void ml_record_reader_free(ml_record_reader *reader);

/* Reads all the contents into memory from malloc, and ends them with a NUL. The caller must have
 * bounded their size. Confirms a predicted record. `*contents` is NULL after a failure. */
maploc_status ml_record_load(const ml_record *record, char **contents, maploc_error *error);

/* Always MAPLOC_ERROR_CORRUPT, for a record that does not decompress. */
maploc_status ml_record_fail_compressed(const ml_record *record, const char *why,
                                        maploc_error *error);

/* The error for contents whose CRC is `found`. `kind` and `name` say what they hold, such as
 * "tensor" and "fc.weight". */
maploc_status ml_record_fail_crc(const ml_record *record, uint32_t found, const char *kind,
                                 const char *name, maploc_error *error);

#endif
