/* Opens a chunk that torch.save wrote. Its zip is read from the front, without its directory, so
 * the same code serves a zstd stream, and a stored chunk needs only the bytes at its two ends:
 *
 *     header data.pkl descriptor   header byteorder descriptor ...   header ELEMENTS descriptor ...
 *
 * A header does not give its entry's length. The descriptor after the entry does, with the CRC. */
#ifndef ML_FORMAT_DISTRIBUTED_CHUNK_H
#define ML_FORMAT_DISTRIBUTED_CHUNK_H

#include "piece/chunk.h"

/* For ml_chunk's `open`. */
maploc_status ml_open_saved_chunk(const ml_record *record, const ml_chunk_ends *ends,
                                  maploc_verify verify, const ml_stop *stop,
                                  ml_opened_chunk *opened, maploc_error *error);

#endif
