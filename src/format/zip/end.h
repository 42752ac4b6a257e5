/* The last bytes of a zip archive, which say where its directory is:
 *
 *   directory | zip64 end record (56 bytes) | its locator (20) | end record (22) | comment
 *
 * PyTorch always writes the two zip64 parts; other writers do so only for large archives. */
#ifndef ML_FORMAT_ZIP_END_H
#define ML_FORMAT_ZIP_END_H

#include "format/lookahead.h"

#define ML_ZIP_DIRECTORY_MARK "PK\1\2"
#define ML_ZIP_END_MARK "PK\5\6"

enum {
    ML_ZIP_DIRECTORY_HEADER_BYTES = 46, /* before its name, extra fields and comment */
    ML_ZIP_END_BYTES = 56 + 20 + 22     /* the three end records, without a comment */
};

/* Where a directory lies, and how many headers it has. */
typedef struct ml_zip_place {
    uint64_t start, nbytes, count;
} ml_zip_place;

/* Whether `end`, a file's last ML_ZIP_END_BYTES from `offset` on, is as PyTorch writes it: the
 * three records agree with each other, and the directory comes right before them. */
bool ml_zip_get_place(const unsigned char *end, uint64_t offset, ml_zip_place *place);

/* Makes a copy of such an end tell of another directory, which comes right before it. */
void ml_zip_set_place(unsigned char *end, ml_zip_place place);

/* Refuses several of PyTorch's archives in one file, of which a zip reader would see the last. */
maploc_status ml_zip_refuse_joined(ml_lookahead *window, maploc_error *error);

/* Makes a copy of the file's last bytes, from `offset` on, fit to be shown to libzip. */
void ml_zip_prepare_tail(unsigned char *tail, size_t nbytes, uint64_t offset);

/* PyTorch flags every name as UTF-8, whatever bytes the file's name had, and libzip refuses an
 * archive where that is untrue. Names are only compared here, so the flag is cleared in the copy of
 * a directory's header that libzip gets. */
void ml_zip_clear_utf8_flag(unsigned char *header);

/* Clears that flag in each whole header that starts these bytes, and gives the place of those. */
ml_zip_place ml_zip_prepare_headers(unsigned char *bytes, size_t nbytes);

/* Always fails, for a file that does not end as an archive does. Tells one that was cut short from
 * one that has grown. */
maploc_status ml_zip_refuse_endless(ml_lookahead *window, maploc_error *error);

#endif
