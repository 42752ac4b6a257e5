/* Writes a zip archive in the layout of PyTorch's own writer, which libzip cannot give.
 *
 *   entry       local header, name, [zip64 field], "FB" field of padding, data, [data descriptor]
 *   directory   a header per entry, the zip64 end record, its locator, the end record
 *
 * The padding starts the data on a multiple of the alignment. An entry with data has a descriptor.
 * The zip64 field appears, and the descriptor grows from 16 to 24 bytes, when the entry's size or
 * its offset reaches 0xFFFFFFFF. torch.load may compute where storages lie from these rules
 * instead of reading the directory, so they must hold to the byte. */
#ifndef ML_WRITE_ZIP_WRITER_H
#define ML_WRITE_ZIP_WRITER_H

#include "base/byte_vector.h"
#include "base/os/output.h"
#include "source/record.h"

/* Set `output` and `alignment`, and zero the rest. */
typedef struct ml_zip_writer {
    ml_output *output;
    uint64_t alignment;
    ml_bytes directory;
    uint64_t entry_count;
    ml_record entry;  /* the one being written; its offset is that of its header */
    size_t listed_at; /* where its header stands in `directory` */
    bool utf8_name;
} ml_zip_writer;

/* Starts the entry `folder`/`name`, or `name` for "", with the sizes, CRC and compression of
 * `record`. The caller then writes its stored bytes to the output, and ends it. */
maploc_status ml_zip_begin_entry(ml_zip_writer *writer, const char *folder, const char *name,
                                 const ml_record *record, maploc_error *error);
maploc_status ml_zip_end_entry(ml_zip_writer *writer, maploc_error *error);

/* The same for `nbytes` that are stored as they are, and whose CRC is known only at their end. As
 * in PyTorch's files, the local header then has zeros for the CRC and the sizes. */
maploc_status ml_zip_begin_stream(ml_zip_writer *writer, const char *folder, const char *name,
                                  uint64_t nbytes, maploc_error *error);
maploc_status ml_zip_end_stream(ml_zip_writer *writer, uint32_t crc, maploc_error *error);

maploc_status ml_zip_write_directory(ml_zip_writer *writer, maploc_error *error);
void ml_zip_writer_free(ml_zip_writer *writer);

#endif
