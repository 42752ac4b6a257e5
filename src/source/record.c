#include "source/record.h"

#include "base/checked.h"
#include "base/crc32.h"
#include "base/error.h"
#include "base/pages.h"
#include "source/zip_header.h"
#include "source/zstd.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <zlib.h>

typedef struct cursor {
    z_stream stream;
    uint64_t consumed, produced;
} cursor;

struct ml_inflater {
    const ml_source *source; /* with `offset`, the record that the cursors are in */
    uint64_t offset;
    /* Views that overlap step back again and again, each time to a later place. The bookmark stays
     * at the last such place, so that they do not all start from the record's first byte. */
    cursor cursors[2], *now, *bookmark;
    bool has_bookmark;
    unsigned char *input;
    size_t input_bytes;
    unsigned char skipped[16 * ML_KIB];
};

maploc_status ml_record_check_inside(const ml_record *record, maploc_error *error) {
    if (ml_within(record->offset, record->stored_size, record->source->size)) return MAPLOC_OK;
    return ml_fail_truncated(error, record->source->size,
                             ml_add_saturating(record->offset, record->stored_size));
}

maploc_status ml_record_confirm(const ml_record *record, const unsigned char *header,
                                maploc_error *error) {
    assert(record->header_bytes >= ML_ZIP_HEADER_BYTES && !record->compressed);
    bool fits = ml_zip_header_bytes(header) == record->header_bytes;
    if (fits &&
        (record->name_crc == 0 || record->name_crc == ml_crc32(0, header + ML_ZIP_HEADER_BYTES,
                                                               ml_zip_header_name_bytes(header))))
        return MAPLOC_OK;
    uint64_t start = record->offset - record->header_bytes;
    ml_error_set(error, MAPLOC_ERROR_CORRUPT,
                 "the zip entry at byte %" PRIu64 " %s; download or copy the file again", start,
                 fits ? "is damaged: its own header gives it another name"
                      : "has a damaged header");
    error->position = (int64_t)start;
    return MAPLOC_ERROR_CORRUPT;
}

maploc_status ml_record_read_and_confirm(const ml_record *record, maploc_error *error) {
    if (record->header_bytes == 0) return MAPLOC_OK;
    unsigned char *header = malloc(record->header_bytes);
    if (!header) return ml_fail_memory(error);
    maploc_status status = ml_source_read(record->source, header, record->header_bytes,
                                          record->offset - record->header_bytes, error);
    if (status == MAPLOC_OK) status = ml_record_confirm(record, header, error);
    free(header);
    return status;
}

maploc_status ml_record_fail_compressed(const ml_record *record, const char *why,
                                        maploc_error *error) {
    ml_error_set(error, MAPLOC_ERROR_CORRUPT,
                 "the compressed record at byte %" PRIu64
                 " is damaged (%s); download or copy the file again",
                 record->offset, why);
    error->position = (int64_t)record->offset;
    return MAPLOC_ERROR_CORRUPT;
}

static maploc_status make_inflater(ml_record_reader *reader, maploc_error *error) {
    struct ml_inflater *inflater = reader->inflater = calloc(1, sizeof *inflater);
    if (!inflater) return ml_fail_memory(error);
    inflater->now = &inflater->cursors[0];
    inflater->bookmark = &inflater->cursors[1];
    if (inflateInit2(&inflater->now->stream, -MAX_WBITS) != Z_OK) return ml_fail_memory(error);
    return MAPLOC_OK;
}

/* To the bookmark if that is not past `offset`, and else to the start. */
static void step_back(struct ml_inflater *inflater, uint64_t offset) {
    cursor *now = inflater->now;
    if (inflater->has_bookmark && inflater->bookmark->produced <= offset) {
        inflater->now = inflater->bookmark;
        inflater->bookmark = now;
        now = inflater->now;
        now->consumed -= now->stream.avail_in;
    } else {
        inflateReset(&now->stream);
        now->consumed = now->produced = 0;
    }
    now->stream.avail_in = 0;
}

static maploc_status set_bookmark(struct ml_inflater *inflater, maploc_error *error) {
    cursor *bookmark = inflater->bookmark, *now = inflater->now;
    inflateEnd(&bookmark->stream);
    if (inflateCopy(&bookmark->stream, &now->stream) != Z_OK) return ml_fail_memory(error);
    bookmark->consumed = now->consumed;
    bookmark->produced = now->produced;
    inflater->has_bookmark = true;
    return MAPLOC_OK;
}

static maploc_status produce(const ml_record_reader *reader, const ml_record *record,
                             unsigned char *buffer, size_t nbytes, maploc_error *error) {
    struct ml_inflater *inflater = reader->inflater;
    cursor *now = inflater->now;
    z_stream *stream = &now->stream;
    while (nbytes > 0) {
        if (stream->avail_in == 0 && now->consumed < record->stored_size) {
            size_t more = ml_min(inflater->input_bytes, record->stored_size - now->consumed);
            ML_TRY(ml_source_read_until(record->source, inflater->input, more,
                                        record->offset + now->consumed, reader->stop, error));
            now->consumed += more;
            stream->next_in = inflater->input;
            stream->avail_in = (uInt)more;
        }
        stream->next_out = buffer;
        stream->avail_out = (uInt)ml_min(nbytes, ML_GIB);
        int result = inflate(stream, Z_NO_FLUSH);
        size_t made = (size_t)(stream->next_out - buffer);
        now->produced += made;
        buffer += made;
        nbytes -= made;
        if (result == Z_MEM_ERROR) return ml_fail_memory(error);
        if (result != Z_OK && (result != Z_STREAM_END || nbytes > 0))
            return ml_record_fail_compressed(record, stream->msg ? stream->msg : "it ends early",
                                             error);
    }
    return MAPLOC_OK;
}

/* As large as the source prefers its reads, where the record has that much. */
static maploc_status size_input(struct ml_inflater *inflater, const ml_record *record,
                                maploc_error *error) {
    uint64_t preferred = ml_min(record->source->read_bytes, ML_GIB);
    size_t nbytes = ml_max(ml_min(preferred, record->stored_size), 64 * ML_KIB);
    if (nbytes <= inflater->input_bytes) return MAPLOC_OK;
    free(inflater->input);
    inflater->input = malloc(nbytes);
    inflater->input_bytes = nbytes;
    return inflater->input ? MAPLOC_OK : ml_fail_memory(error);
}

static maploc_status inflate_part(ml_record_reader *reader, const ml_record *record, void *buffer,
                                  size_t nbytes, uint64_t offset, maploc_error *error) {
    if (!reader->inflater) ML_TRY(make_inflater(reader, error));
    struct ml_inflater *inflater = reader->inflater;
    if (inflater->source != record->source || inflater->offset != record->offset) {
        inflater->source = record->source;
        inflater->offset = record->offset;
        inflater->has_bookmark = false;
        step_back(inflater, 0);
        ML_TRY(size_input(inflater, record, error));
    }
    bool behind = offset < inflater->now->produced;
    if (behind) step_back(inflater, offset);
    for (const cursor *now = inflater->now; now->produced < offset;)
        ML_TRY(produce(reader, record, inflater->skipped,
                       ml_min(sizeof inflater->skipped, offset - now->produced), error));
    if (behind) ML_TRY(set_bookmark(inflater, error));
    return produce(reader, record, buffer, nbytes, error);
}

static maploc_status unzstd_part(ml_record_reader *reader, const ml_record *record, void *buffer,
                                 size_t nbytes, uint64_t offset, maploc_error *error) {
    size_t made;
    ML_TRY(ml_zstd_read(reader, record, buffer, nbytes, record->lead + offset, &made, error));
    return made == nbytes ? MAPLOC_OK : ml_record_fail_compressed(record, "it ends early", error);
}

maploc_status ml_record_read(ml_record_reader *reader, const ml_record *record, void *buffer,
                             size_t nbytes, uint64_t offset, maploc_error *error) {
    assert(!record->chunk);
    if (nbytes == 0) return MAPLOC_OK;
    if (!record->compressed)
        return ml_source_read_until(record->source, buffer, nbytes, record->offset + offset,
                                    reader->stop, error);
    maploc_status status =
        (record->zstd ? unzstd_part : inflate_part)(reader, record, buffer, nbytes, offset, error);
    if (status != MAPLOC_OK) ml_record_reader_free(reader);
    return status;
}

void ml_record_reader_free(ml_record_reader *reader) {
    for (size_t i = 0; reader->inflater && i < ML_COUNT_OF(reader->inflater->cursors); i++)
        inflateEnd(&reader->inflater->cursors[i].stream);
    if (reader->inflater) free(reader->inflater->input);
    free(reader->inflater);
    reader->inflater = NULL;
    ml_zstd_free(reader->zstd);
    reader->zstd = NULL;
}

/* `memory` can hold the header of a predicted record as well. */
static maploc_status read_whole(const ml_record *record, unsigned char *memory,
                                maploc_error *error) {
    size_t header_bytes = record->header_bytes;
    if (header_bytes == 0) {
        ml_record_reader reader = {0};
        maploc_status status = ml_record_read(&reader, record, memory, record->size, 0, error);
        ml_record_reader_free(&reader);
        return status;
    }
    ML_TRY(ml_source_read(record->source, memory, header_bytes + record->size,
                          record->offset - header_bytes, error));
    ML_TRY(ml_record_confirm(record, memory, error));
    memmove(memory, memory + header_bytes, record->size);
    return MAPLOC_OK;
}

maploc_status ml_record_load(const ml_record *record, char **contents, maploc_error *error) {
    *contents = NULL;
    unsigned char *memory = malloc(ml_add_saturating(record->size, record->header_bytes + 1U));
    if (!memory) return ml_fail_memory(error);
    ml_pages_prefer_huge(memory, record->size);
    maploc_status status = read_whole(record, memory, error);
    if (status != MAPLOC_OK) {
        free(memory);
        return status;
    }
    memory[record->size] = '\0';
    *contents = (char *)memory;
    return MAPLOC_OK;
}

maploc_status ml_record_fail_crc(const ml_record *record, uint32_t found, const char *kind,
                                 const char *name, maploc_error *error) {
    ml_error_set(error, MAPLOC_ERROR_CHECKSUM,
                 "%s \"%.300s\" is damaged: its CRC-32 is %08" PRIx32
                 " and the file says %08" PRIx32
                 ". Download or copy the file again. If it was edited in place, or saved while it "
                 "was being trained, turn the check off (--verify off, MAPLOC_VERIFY_OFF)",
                 kind, name, found, record->crc);
    error->position = (int64_t)record->offset;
    return MAPLOC_ERROR_CHECKSUM;
}
