/* A few headers of a zip directory, made into an archive of their own for libzip to read.
 *
 * libzip allocates four times for each entry and keeps it all until the archive is closed, and its
 * table of names is slow where they collide. Batches keep both small, however many entries follow:
 *
 *   the file   data | headers 0 to 249 | headers 250 to 499 | ... | end records
 *   a batch    headers 250 to 499 | the same end records, with the place and count of these
 *
 * The headers still give their entries' places in the file. */
#ifndef ML_FORMAT_ZIP_BATCH_H
#define ML_FORMAT_ZIP_BATCH_H

#include "base/checked.h"
#include "format/zip/end.h"

enum {
    ML_ZIP_BATCH_BYTES = 16 * ML_KIB
};

typedef struct ml_zip_batch {
    ml_zip_place place; /* of its headers in `archive`; the end records follow them */
    unsigned char archive[ML_ZIP_BATCH_BYTES + ML_ZIP_END_BYTES];
} ml_zip_batch;

/* Takes the whole headers that start `directory`, which has at most ML_ZIP_BATCH_BYTES. `end` is
 * the file's end records. False if there is no such header, or libzip could misread the batch. */
bool ml_zip_make_batch(ml_zip_batch *batch, const unsigned char *directory, size_t nbytes,
                       const unsigned char *end);

#endif
