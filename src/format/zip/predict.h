/* Where the data of an archive's entries lie, told from the directory alone.
 *
 * The directory gives the place of each entry's header, but only that header gives its own length.
 * PyTorch, though, leaves no gaps, and pads each header so that the data are aligned:
 *
 *   header (30) | name | [zip64 field] | padding field (4 + N) | data | descriptor | next header
 *
 * So the data end 16 bytes before the next header (24 with a zip64 field, 0 if there are none).
 * An entry at 1000 with 400 bytes, whose neighbour is at 1504, has them at 1088. That must be the
 * first aligned place after its name. Only where this holds for all entries is it no accident. */
#ifndef ML_FORMAT_ZIP_PREDICT_H
#define ML_FORMAT_ZIP_PREDICT_H

#include "format/zip/directory.h"

/* Whether all entries are laid out as PyTorch does it. */
bool ml_zip_is_predictable(const ml_zip_entry *entries, size_t count);

/* The bytes from an entry's header to its data, at most UINT16_MAX; 0 if PyTorch would not have put
 * the two entries so. `entry` is not the last. */
size_t ml_zip_predict_header_bytes(const ml_zip_entry *entry);

#endif
