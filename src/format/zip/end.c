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
    ZIP64_PARTS_BYTES = ZIP64_END_BYTES + LOCATOR_BYTES,
    END_RECORD_BYTES = ML_ZIP_END_BYTES - ZIP64_PARTS_BYTES,

    /* In the zip64 end record, of 8 bytes each. The count is given twice: on this disk, on all. */
    ZIP64_COUNTS_AT = 24,
    ZIP64_DIRECTORY_BYTES_AT = 40,
    ZIP64_DIRECTORY_AT = 48,
    /* The same in the end record, where the counts have 2 bytes and the others 4. */
    COUNTS_AT = 8,
    DIRECTORY_BYTES_AT = 12,
    DIRECTORY_AT = 16,

    LOCATED_AT = 8,  /* in the locator: where the zip64 end record starts */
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

/* A number that does not fit is written as all ones. */
static void set_field(unsigned char *field, size_t width, uint64_t number) {
    number = ml_min(number, UINT64_MAX >> 8 * (8 - width));
    for (size_t i = 0; i < width; i++) field[i] = (unsigned char)(number >> 8 * i);
}

void ml_zip_set_place(unsigned char *end, ml_zip_place place) {
    unsigned char *record = end + ZIP64_PARTS_BYTES;
    for (size_t i = 0; i < 2; i++) {
        set_field(end + ZIP64_COUNTS_AT + 8 * i, 8, place.count);
        set_field(record + COUNTS_AT + 2 * i, 2, place.count);
    }
    set_field(end + ZIP64_DIRECTORY_BYTES_AT, 8, place.nbytes);
    set_field(record + DIRECTORY_BYTES_AT, 4, place.nbytes);
    set_field(end + ZIP64_DIRECTORY_AT, 8, place.start);
    set_field(record + DIRECTORY_AT, 4, place.start);
    set_field(end + ZIP64_END_BYTES + LOCATED_AT, 8, place.start + place.nbytes);
}

bool ml_zip_get_place(const unsigned char *end, uint64_t offset, ml_zip_place *place) {
    *place = (ml_zip_place){.start = ml_little_endian(end + ZIP64_DIRECTORY_AT, 8),
                            .nbytes = ml_little_endian(end + ZIP64_DIRECTORY_BYTES_AT, 8),
                            .count = ml_little_endian(end + ZIP64_COUNTS_AT, 8)};
    if (!is_zip64_end(end) || memcmp(end + ZIP64_PARTS_BYTES, ML_ZIP_END_MARK, 4) != 0 ||
        ml_add_saturating(place->start, place->nbytes) != offset)
        return false;
    unsigned char agreeing[ML_ZIP_END_BYTES];
    memcpy(agreeing, end, sizeof agreeing);
    ml_zip_set_place(agreeing, *place);
    return memcmp(agreeing, end, sizeof agreeing) == 0;
}

maploc_status ml_zip_refuse_joined(ml_lookahead *window, maploc_error *error) {
    unsigned char end[ML_ZIP_END_BYTES], start[4];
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

ml_zip_place ml_zip_prepare_headers(unsigned char *bytes, size_t nbytes) {
    ml_zip_place whole = {0};
    while (nbytes - whole.nbytes >= ML_ZIP_DIRECTORY_HEADER_BYTES) {
        unsigned char *header = bytes + whole.nbytes;
        size_t length = ML_ZIP_DIRECTORY_HEADER_BYTES;
        for (size_t i = 0; i < 3; i++) length += ml_little_endian(header + LENGTHS_AT + 2 * i, 2);
        if (memcmp(header, ML_ZIP_DIRECTORY_MARK, 4) != 0 || length > nbytes - whole.nbytes) break;
        ml_zip_clear_utf8_flag(header);
        whole.nbytes += length;
        whole.count++;
    }
    return whole;
}

/* The zip64 end record that belongs to the end record at `end`, or NULL. */
static const unsigned char *zip64_end_of(const unsigned char *tail, size_t end) {
    bool found = end >= ZIP64_PARTS_BYTES && is_zip64_end(tail + end - ZIP64_PARTS_BYTES);
    return found ? tail + end - ZIP64_PARTS_BYTES : NULL;
}

/* Follows the directory of the end record at `end`, if the tail holds it. A search for the headers'
 * mark would also find it in CRCs and offsets. */
static void clear_utf8_flags(unsigned char *tail, size_t end, uint64_t offset) {
    const unsigned char *zip64_end = zip64_end_of(tail, end);
    uint64_t start = zip64_end ? ml_little_endian(zip64_end + ZIP64_DIRECTORY_AT, 8)
                               : ml_little_endian(tail + end + DIRECTORY_AT, 4);
    if (start >= offset && start - offset < end)
        ml_zip_prepare_headers(tail + (start - offset), end - (start - offset));
}

/* Whether the end record at `end` is the file's last bytes, and stands where it says. */
static bool ends_archive(const unsigned char *tail, size_t nbytes, size_t end, uint64_t offset) {
    const unsigned char *record = tail + end, *zip64_end = zip64_end_of(tail, end);
    uint64_t comment_bytes = ml_little_endian(record + END_RECORD_BYTES - 2, 2);
    if (end + END_RECORD_BYTES + comment_bytes != nbytes) return false;
    if (zip64_end) return located(zip64_end) == offset + end - ZIP64_PARTS_BYTES;
    return ml_little_endian(record + DIRECTORY_AT, 4) +
               ml_little_endian(record + DIRECTORY_BYTES_AT, 4) ==
           offset + end;
}

/* libzip reads a whole directory for each end record in the tail, and thousands would fit. So all
 * but the last few are hidden. So are all before one that ends the archive, which can only be a
 * tensor's bytes: to choose among several, libzip reads each entry's own header, and directory.c
 * learns where those lie only if libzip has not read them yet. */
void ml_zip_prepare_tail(unsigned char *tail, size_t nbytes, uint64_t offset) {
    size_t seen = 0, at = nbytes < 8 ? 0 : nbytes - 7;
    for (const unsigned char *found; (found = memrchr(tail, 'P', at));) {
        at = (size_t)(found - tail);
        if (memcmp(found, ML_ZIP_END_MARK, 4) != 0) continue;
        bool has_locator = at >= LOCATOR_BYTES && memcmp(found - LOCATOR_BYTES, "PK\6\7", 4) == 0;
        bool on_first_disk = memcmp(found + 4, "\0\0\0\0", 4) == 0;
        if (!has_locator && !on_first_disk) continue;
        if (++seen > MOST_END_RECORDS) {
            tail[at] = 0;
        } else if (ml_within(at, END_RECORD_BYTES, nbytes)) {
            clear_utf8_flags(tail, at, offset);
            if (ends_archive(tail, nbytes, at, offset)) seen = MOST_END_RECORDS;
        }
    }
}

/* If the file starts with an archive of PyTorch's that ends between `start` and `stop`, sets
 * `*length` to its length. An archive inside a tensor is not mistaken for it, since its locator
 * counts from its own start and not the file's. */
static maploc_status find_end(ml_lookahead *window, uint64_t start, uint64_t stop, uint64_t *length,
                              maploc_error *error) {
    const unsigned char *bytes;
    size_t nbytes = stop - start;
    ML_TRY(ml_lookahead_hold(window, nbytes, start, &bytes, error));
    for (const unsigned char *at = bytes;
         (at = memmem(at, nbytes - (size_t)(at - bytes), "PK\6\6", 4)); at++) {
        uint64_t offset = start + (size_t)(at - bytes);
        if (ml_within(offset, ML_ZIP_END_BYTES, stop) && is_zip64_end(at) && located(at) == offset)
            *length = offset + ML_ZIP_END_BYTES;
    }
    return MAPLOC_OK;
}

maploc_status ml_zip_refuse_endless(ml_lookahead *window, maploc_error *error) {
    uint64_t size = window->source->size, length = 0, start = size;
    for (int step = 0; step < MOST_SEARCH_STEPS && start > 0 && !length; step++) {
        uint64_t stop = ml_min(size, start + ML_ZIP_END_BYTES);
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
