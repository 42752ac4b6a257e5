/* Records that lie in a zstd stream. A build without libzstd refuses them, and says so. */
#ifndef ML_SOURCE_ZSTD_H
#define ML_SOURCE_ZSTD_H

#include "source/record.h"

/* Reads up to `nbytes` from `offset` of the decompressed stream, fewer only at its end. Going back
 * starts the stream again. After a failure, only free the reader. */
maploc_status ml_zstd_read(ml_record_reader *reader, const ml_record *record, void *buffer,
                           size_t nbytes, uint64_t offset, size_t *made, maploc_error *error);
void ml_zstd_free(struct ml_zstd *zstd);

#endif
