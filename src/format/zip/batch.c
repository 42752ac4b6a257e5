#include "format/zip/batch.h"

#include <assert.h>
#include <string.h>

bool ml_zip_make_batch(ml_zip_batch *batch, const unsigned char *directory, size_t nbytes,
                       const unsigned char *end) {
    assert(nbytes <= ML_ZIP_BATCH_BYTES);
    memcpy(batch->archive, directory, nbytes);
    batch->place = ml_zip_prepare_headers(batch->archive, nbytes);
    size_t taken = batch->place.nbytes;
    /* A CRC or an offset can spell the end record's mark by chance. */
    if (taken == 0 || memmem(batch->archive, taken, ML_ZIP_END_MARK, 4)) return false;
    memcpy(batch->archive + taken, end, ML_ZIP_END_BYTES);
    ml_zip_set_place(batch->archive + taken, batch->place);
    return true;
}
