#include "format/zip/end.h"

#include "base/bytes.h"
#include "base/checked.h"
#include "format/refusal.h"
#include "source/zip_header.h"

#include <inttypes.h>
#include <string.h>

enum {
    ZIP64_END_BYTES = 56,
    LOCATOR_BYTES = 20,
    END_BYTES = 22,
    PYTORCH_END_BYTES = ZIP64_END_BYTES + LOCATOR_BYTES + END_BYTES,

    ZIP64_DIRECTORY_AT = 48, /* in the zip64 end record: where the directory starts */
    DIRECTORY_BYTES_AT = 12, /* in the end record: the directory's size */
    DIRECTORY_AT = 16,       /* and where it starts */
    LOCATED_AT = 8,          /* in the locator: where the zip64 end record starts */
    LENGTHS_AT = 28, /* in a directory's header: of its name, its extra fields and its comment */

    MOST_END_RECORDS = 8,
    SEARCH_STEP_BYTES = ML_MIB,
    MOST_SEARCH_STEPS = 16
};

static bool is_zip64_end(const unsigned char *bytes) {
    return memcmp(bytes, "PK\6\6", 4) == 0 && memcmp(bytes + ZIP64_END_BYTES, "PK\6\7", 4) == 0;
}

/* Where a zip64 end record stands, counted from the start of its own archive. */
static uint64_t located(const unsigned char *zip64_end) {
    return ml_little_endian(zip64_end + ZIP64_END_BYTES + LOCATED_AT, 8);
}

maploc_status ml_zip_refuse_joined(ml_lookahead *window, maploc_error *error) {
    unsigned char end[PYTORCH_END_BYTES], start[4];
    if (window->source->size < sizeof end) return MAPLOC_OK;
    uint64_t offset = window->source->size - sizeof end;
    ML_TRY(ml_lookahead_read(window, end, sizeof end, offset, error));
    if (!is_zip64_end(end) || located(end) >= offset) return MAPLOC_OK;
    ML_TRY(ml_source_read(window->source, start, sizeof start, offset - located(end), error));
    if (memcmp(start, ML_ZIP_HEADER_MARK, 4) != 0) return MAPLOC_OK;
    return ml_refuse(error,
                     "several archives in one file, the last from byte %" PRIu64
                     " on: either torch.save appended to a file, or it is a part of a distributed "
                     "checkpoint; then " ML_DISTRIBUTED_ADVICE,
                     offset - located(end));
}

void ml_zip_clear_utf8_flag(unsigned char *header) {
    header[9] &= (unsigned char)~0x08U; /* bit 11 of the flags, which stand at 8 */
}

/* Follows the directory of the end record at `end`, if the tail holds it. A search for the headers'
 * mark would also find it in CRCs and offsets. */
static void clear_utf8_flags(unsigned char *tail, size_t end, uint64_t offset) {
    size_t zip64_bytes = ZIP64_END_BYTES + LOCATOR_BYTES;
    uint64_t start = end >= zip64_bytes && is_zip64_end(tail + end - zip64_bytes)
                         ? ml_little_endian(tail + end - zip64_bytes + ZIP64_DIRECTORY_AT, 8)
                         : ml_little_endian(tail + end + DIRECTORY_AT, 4);
    if (start < offset) return;
    for (uint64_t at = start - offset; ml_within(at, ML_ZIP_DIRECTORY_HEADER_BYTES, end);) {
        unsigned char *header = tail + at;
        if (memcmp(header, ML_ZIP_DIRECTORY_MARK, 4) != 0) break;
        ml_zip_clear_utf8_flag(header);
        at += ML_ZIP_DIRECTORY_HEADER_BYTES;
        for (size_t i = 0; i < 3; i++) at += ml_little_endian(header + LENGTHS_AT + 2 * i, 2);
    }
}

/* Whether the end record at `end` is the file's last bytes, and stands where it says. */
static bool ends_archive(const unsigned char *tail, size_t nbytes, size_t end, uint64_t offset) {
    const unsigned char *record = tail + end;
    size_t zip64_bytes = ZIP64_END_BYTES + LOCATOR_BYTES;
    if (end + END_BYTES + ml_little_endian(record + END_BYTES - 2, 2) != nbytes) return false;
    if (end >= zip64_bytes && is_zip64_end(record - zip64_bytes))
        return located(record - zip64_bytes) == offset + end - zip64_bytes;
    return ml_little_endian(record + DIRECTORY_AT, 4) +
               ml_little_endian(record + DIRECTORY_BYTES_AT, 4) ==
           offset + end;
}

/* libzip reads a whole directory for each end record in the tail, and thousands would fit. So it
 * gets to see only the last few, and none before one that ends the archive: those are a tensor's
 * bytes, and a libzip that has to choose reads every header, and then no longer shows where they
 * lie. */
void ml_zip_prepare_tail(unsigned char *tail, size_t nbytes, uint64_t offset) {
    size_t seen = 0, at = nbytes < 8 ? 0 : nbytes - 7;
    for (const unsigned char *found; (found = memrchr(tail, 'P', at));) {
        at = (size_t)(found - tail);
        if (memcmp(found, "PK\5\6", 4) != 0) continue;
        bool has_locator = at >= LOCATOR_BYTES && memcmp(found - LOCATOR_BYTES, "PK\6\7", 4) == 0;
        bool on_first_disk = memcmp(found + 4, "\0\0\0\0", 4) == 0;
        if (!has_locator && !on_first_disk) continue;
        if (++seen > MOST_END_RECORDS) {
            tail[at] = 0;
        } else if (ml_within(at, END_BYTES, nbytes)) {
            clear_utf8_flags(tail, at, offset);
            if (ends_archive(tail, nbytes, at, offset)) seen = MOST_END_RECORDS;
        }
    }
}

/* Gives the length of the archive of PyTorch's that starts the file, if it ends between `start` and
 * `stop`; else 0. An archive inside a tensor is not mistaken for it: its locator counts otherwise.
 */
static maploc_status find_end(ml_lookahead *window, uint64_t start, uint64_t stop, uint64_t *length,
                              maploc_error *error) {
    const unsigned char *bytes;
    size_t nbytes = stop - start;
    ML_TRY(ml_lookahead_hold(window, nbytes, start, &bytes, error));
    for (const unsigned char *at = bytes;
         (at = memmem(at, nbytes - (size_t)(at - bytes), "PK\6\6", 4)); at++) {
        uint64_t offset = start + (size_t)(at - bytes);
        if (ml_within(offset, PYTORCH_END_BYTES, stop) && is_zip64_end(at) && located(at) == offset)
            *length = offset + PYTORCH_END_BYTES;
    }
    return MAPLOC_OK;
}

maploc_status ml_zip_refuse_endless(ml_lookahead *window, maploc_error *error) {
    uint64_t size = window->source->size, length = 0, start = size;
    for (int step = 0; step < MOST_SEARCH_STEPS && start > 0 && !length; step++) {
        uint64_t stop = ml_min(size, start + PYTORCH_END_BYTES);
        start -= ml_min(start, SEARCH_STEP_BYTES);
        ML_TRY(find_end(window, start, stop, &length, error));
    }
    if (length && length < size) {
        ml_error_set(error, MAPLOC_ERROR_CORRUPT,
                     "%" PRIu64 " extra bytes stand after the end of the zip archive; cut them off "
                     "with `head -c %" PRIu64 " FILE > OUT`",
                     size - length, length);
        error->position = (int64_t)length;
        return MAPLOC_ERROR_CORRUPT;
    }
    return ml_fail(error, MAPLOC_ERROR_CORRUPT,
                   "the zip archive is truncated or its end is damaged: its %" PRIu64
                   " bytes do not end with a directory; download or copy it again",
                   size);
}
