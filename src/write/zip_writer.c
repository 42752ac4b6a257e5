#include "write/zip_writer.h"

#include "base/checked.h"
#include "base/error.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    LOCAL_HEADER = 0x04034b50,
    DATA_DESCRIPTOR = 0x08074b50,
    DIRECTORY_HEADER = 0x02014b50,
    ZIP64_END = 0x06064b50,
    ZIP64_LOCATOR = 0x07064b50,
    END = 0x06054b50,
    ZIP64_FIELD = 1,
    PADDING_FIELD = 'F' | 'B' << 8,
    FIELD_HEADER_BYTES = 4,
    LOCAL_CRC_AT = 14, /* the two sizes follow it */
    CRC_AND_SIZES_BYTES = 12,
    LISTED_CRC_AT = 16,
    HAS_DESCRIPTOR = 1 << 3,
    UTF8_NAME = 1 << 11,
    DEFLATE = 8,
    ZIP64_VERSION = 45,
    PLAIN_VERSION = 20,
    FIRST_DAY = 1 << 5 | 1 /* 1 January 1980: equal inputs give equal outputs */
};

/* Little-endian numbers, one after the other. */
typedef struct fields {
    unsigned char bytes[112];
    size_t size;
} fields;

static void put(fields *out, uint64_t value, size_t width) {
    for (size_t i = 0; i < width; i++) out->bytes[out->size++] = (unsigned char)(value >> 8 * i);
}

static uint64_t clamp32(uint64_t value) {
    return ml_min(value, UINT32_MAX);
}

static bool is_large(const ml_record *entry) {
    return ml_max(entry->size, entry->stored_size) >= UINT32_MAX;
}

static bool needs_zip64(const ml_record *entry) {
    return is_large(entry) || entry->offset >= UINT32_MAX;
}

static fields zip64_field(const ml_record *entry) {
    fields out = {0};
    if (!needs_zip64(entry)) return out;
    bool far = entry->offset >= UINT32_MAX;
    put(&out, ZIP64_FIELD, 2);
    put(&out, (is_large(entry) ? 16U : 0U) + (far ? 8U : 0U), 2);
    if (is_large(entry)) {
        put(&out, entry->size, 8);
        put(&out, entry->stored_size, 8);
    }
    if (far) put(&out, entry->offset, 8);
    return out;
}

/* libzip refuses an archive in which anything else is flagged as UTF-8. */
static bool is_plain_utf8(const char *text) {
    for (size_t left = strlen(text), step; left > 0; left -= step, text += step) {
        step = ml_utf8_length(text, left);
        if (step == 0 || (unsigned char)*text < ' ') return false;
    }
    return true;
}

/* What the local header and the directory's have in common, up to the length of the name. */
static void put_description(fields *out, const ml_zip_writer *writer, size_t name_length) {
    const ml_record *entry = &writer->entry;
    put(out, needs_zip64(entry) ? ZIP64_VERSION : PLAIN_VERSION, 2);
    put(out, (writer->utf8_name ? UTF8_NAME : 0U) | (entry->stored_size ? HAS_DESCRIPTOR : 0), 2);
    put(out, entry->compressed ? DEFLATE : 0, 2);
    put(out, 0, 2);
    put(out, FIRST_DAY, 2);
    put(out, entry->crc, 4);
    put(out, is_large(entry) ? UINT32_MAX : entry->stored_size, 4);
    put(out, is_large(entry) ? UINT32_MAX : entry->size, 4);
    put(out, name_length, 2);
}

static bool list_entry(ml_zip_writer *writer, const char *folder, const char *name,
                       size_t name_length, const fields *zip64) {
    fields header = {0};
    put(&header, DIRECTORY_HEADER, 4);
    put(&header, ZIP64_VERSION, 2);
    put_description(&header, writer, name_length);
    put(&header, zip64->size, 2);
    put(&header, 0, 6); /* comment length, disk, internal attributes */
    put(&header, 0, 4); /* external attributes */
    put(&header, clamp32(writer->entry.offset), 4);
    ml_bytes *directory = &writer->directory;
    writer->listed_at = directory->count;
    writer->entry_count++;
    return ml_bytes_append(directory, header.bytes, header.size) &&
           ml_bytes_append(directory, folder, strlen(folder)) &&
           ml_bytes_append(directory, "/", *folder != 0) &&
           ml_bytes_append(directory, name, strlen(name)) &&
           ml_bytes_append(directory, zip64->bytes, zip64->size);
}

static maploc_status write_padding(ml_output *output, size_t nbytes, maploc_error *error) {
    fields field = {0};
    put(&field, PADDING_FIELD, 2);
    put(&field, nbytes, 2);
    ML_TRY(ml_output_write(output, field.bytes, field.size, error));
    memset(field.bytes, 'Z', sizeof field.bytes);
    for (size_t done = 0; done < nbytes; done += sizeof field.bytes)
        ML_TRY(
            ml_output_write(output, field.bytes, ml_min(nbytes - done, sizeof field.bytes), error));
    return MAPLOC_OK;
}

static maploc_status begin(ml_zip_writer *writer, const char *folder, const char *name,
                           const ml_record *record, bool is_stream, maploc_error *error) {
    ml_record *entry = &writer->entry;
    *entry = *record;
    entry->offset = ml_output_size(writer->output);
    writer->utf8_name = is_plain_utf8(folder) && is_plain_utf8(name);
    size_t name_length = strlen(folder) + (*folder != 0) + strlen(name);
    fields zip64 = zip64_field(entry), header = {0};
    put(&header, LOCAL_HEADER, 4);
    put_description(&header, writer, name_length);
    if (is_stream) memset(header.bytes + LOCAL_CRC_AT, 0, CRC_AND_SIZES_BYTES);

    size_t extra = zip64.size + FIELD_HEADER_BYTES;
    uint64_t start = entry->offset + header.size + 2 + name_length + extra;
    size_t padding = (writer->alignment - start % writer->alignment) % writer->alignment;
    if (name_length > UINT16_MAX || padding > UINT16_MAX - extra)
        return ml_fail(error, MAPLOC_ERROR_UNSUPPORTED,
                       "a zip header cannot hold the entry \"%.200s\" on a multiple of %" PRIu64
                       " bytes; save the checkpoint again with the default storage alignment",
                       name, writer->alignment);
    put(&header, extra + padding, 2);

    if (!list_entry(writer, folder, name, name_length, &zip64)) return ml_fail_memory(error);
    size_t tail = name_length + zip64.size; /* the same in both headers */
    ML_TRY(ml_output_write(writer->output, header.bytes, header.size, error));
    ML_TRY(ml_output_write(writer->output, writer->directory.items + writer->directory.count - tail,
                           tail, error));
    return write_padding(writer->output, padding, error);
}

maploc_status ml_zip_begin_entry(ml_zip_writer *writer, const char *folder, const char *name,
                                 const ml_record *record, maploc_error *error) {
    return begin(writer, folder, name, record, false, error);
}

maploc_status ml_zip_begin_stream(ml_zip_writer *writer, const char *folder, const char *name,
                                  uint64_t nbytes, maploc_error *error) {
    ml_record record = {.size = nbytes, .stored_size = nbytes};
    return begin(writer, folder, name, &record, true, error);
}

maploc_status ml_zip_end_entry(ml_zip_writer *writer, maploc_error *error) {
    const ml_record *entry = &writer->entry;
    if (entry->stored_size == 0) return MAPLOC_OK;
    size_t width = needs_zip64(entry) ? 8 : 4;
    fields descriptor = {0};
    put(&descriptor, DATA_DESCRIPTOR, 4);
    put(&descriptor, entry->crc, 4);
    put(&descriptor, entry->stored_size, width);
    put(&descriptor, entry->size, width);
    return ml_output_write(writer->output, descriptor.bytes, descriptor.size, error);
}

maploc_status ml_zip_end_stream(ml_zip_writer *writer, uint32_t crc, maploc_error *error) {
    fields listed = {0};
    put(&listed, writer->entry.crc = crc, 4);
    memcpy(writer->directory.items + writer->listed_at + LISTED_CRC_AT, listed.bytes, listed.size);
    return ml_zip_end_entry(writer, error);
}

maploc_status ml_zip_write_directory(ml_zip_writer *writer, maploc_error *error) {
    uint64_t start = ml_output_size(writer->output), size = writer->directory.count;
    ML_TRY(ml_output_write(writer->output, writer->directory.items, size, error));
    fields end = {0};
    put(&end, ZIP64_END, 4);
    put(&end, 44, 8); /* the bytes of this record that follow */
    put(&end, ZIP64_VERSION, 2);
    put(&end, ZIP64_VERSION, 2);
    put(&end, 0, 8); /* this disk, the directory's disk */
    put(&end, writer->entry_count, 8);
    put(&end, writer->entry_count, 8);
    put(&end, size, 8);
    put(&end, start, 8);

    put(&end, ZIP64_LOCATOR, 4);
    put(&end, 0, 4);
    put(&end, start + size, 8);
    put(&end, 1, 4); /* disks */

    put(&end, END, 4);
    put(&end, 0, 4);
    put(&end, ml_min(writer->entry_count, UINT16_MAX), 2);
    put(&end, ml_min(writer->entry_count, UINT16_MAX), 2);
    put(&end, clamp32(size), 4);
    put(&end, clamp32(start), 4);
    put(&end, 0, 2); /* comment length */
    return ml_output_write(writer->output, end.bytes, end.size, error);
}

void ml_zip_writer_free(ml_zip_writer *writer) {
    free(writer->directory.items);
}
