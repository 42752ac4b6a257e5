/* A chunk: one rank's box of a tensor, saved as a small checkpoint of its own. There may be very
 * many, so none is opened before a load wants it. Until then its record spans the whole chunk, and
 * pieces take its elements to be row-major. transfer/chunks.h opens it, and corrects both. */
#ifndef ML_PIECE_CHUNK_H
#define ML_PIECE_CHUNK_H

#include "source/record.h"

/* The bytes at the two ends of a chunk that have been read already. Either may be empty. */
typedef struct ml_chunk_ends {
    const unsigned char *head, *tail;
    size_t head_bytes, tail_bytes;
} ml_chunk_ends;

/* Where a chunk's elements really are. It is proved that they lie inside the record. */
typedef struct ml_opened_chunk {
    ml_record record;
    uint64_t first;  /* in elements */
    int64_t *stride; /* the caller's array, which is filled */
    bool row_major, swap, conjugate, negate;
    _Atomic uint32_t late_crc; /* the record may point here */
} ml_opened_chunk;

typedef struct ml_chunk {
    /* Fails unless the chunk has the dtype and shape below. Any thread may call it. */
    maploc_status (*open)(const ml_record *record, const ml_chunk_ends *ends, maploc_verify verify,
                          const ml_stop *stop, ml_opened_chunk *opened, maploc_error *error);
    const char *name; /* of the tensor */
    maploc_dtype dtype;
    size_t ndim;
    const int64_t *shape;
} ml_chunk;

#endif
