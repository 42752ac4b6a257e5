#include "source/zstd.h"

#include "base/checked.h"
#include "base/error.h"

#ifdef ML_HAVE_ZSTD
#include "source/zip_header.h"

#include <stdlib.h>
#include <zstd.h>
#include <zstd_errors.h>

/* zstd decodes up to 128 KiB at a time, and only once it has all of them and their headers. */
#define SMALLEST_READ (129 * ML_KIB)

struct ml_zstd {
    ZSTD_DCtx *context;
    const ml_source *source; /* with `offset`, the stream that the context is in */
    uint64_t offset;
    uint64_t consumed, produced;
    ZSTD_inBuffer input;
    unsigned char *stored;
    size_t stored_bytes;
    unsigned char skipped[16 * ML_KIB];
};

static maploc_status start(const ml_record_reader *reader, const ml_record *record,
                           maploc_error *error) {
    struct ml_zstd *zstd = reader->zstd;
    if (!zstd->context) zstd->context = ZSTD_createDCtx();
    uint64_t preferred = reader->wants_only_start ? 0 : ml_min(record->source->read_bytes, ML_GIB);
    size_t nbytes = ml_min(ml_max(preferred, SMALLEST_READ), record->stored_size + 1);
    if (nbytes > zstd->stored_bytes) {
        free(zstd->stored);
        zstd->stored = malloc(nbytes);
        zstd->stored_bytes = nbytes;
    }
    if (!zstd->context || !zstd->stored) return ml_fail_memory(error);
    ZSTD_DCtx_reset(zstd->context, ZSTD_reset_session_only);
    zstd->source = record->source;
    zstd->offset = record->offset;
    zstd->consumed = zstd->produced = 0;
    zstd->input = (ZSTD_inBuffer){.src = zstd->stored};
    return MAPLOC_OK;
}

/* Fills `output`, unless the stream ends first. */
static maploc_status produce(const ml_record_reader *reader, const ml_record *record,
                             ZSTD_outBuffer *output, maploc_error *error) {
    struct ml_zstd *zstd = reader->zstd;
    while (output->pos < output->size) {
        size_t before = output->pos;
        size_t result = ZSTD_decompressStream(zstd->context, output, &zstd->input);
        if (ZSTD_getErrorCode(result) == ZSTD_error_memory_allocation) return ml_fail_memory(error);
        if (ZSTD_isError(result))
            return ml_record_fail_compressed(record, ZSTD_getErrorName(result), error);
        zstd->produced += output->pos - before;
        if (output->pos == output->size || zstd->input.pos < zstd->input.size) continue;
        size_t more = ml_min(zstd->stored_bytes, record->stored_size - zstd->consumed);
        if (more == 0) break;
        ML_TRY(ml_source_read_until(record->source, zstd->stored, more,
                                    record->offset + zstd->consumed, reader->stop, error));
        zstd->consumed += more;
        zstd->input = (ZSTD_inBuffer){.src = zstd->stored, .size = more};
    }
    return MAPLOC_OK;
}

static maploc_status read_late_crc(const ml_record_reader *reader, const ml_record *record,
                                   maploc_error *error) {
    unsigned char descriptor[ML_ZIP_DESCRIPTOR_BYTES];
    ZSTD_outBuffer output = {descriptor, sizeof descriptor, 0};
    ML_TRY(produce(reader, record, &output, error));
    if (output.pos < output.size || !ml_zip_describes(descriptor, record->size))
        return ml_record_fail_compressed(record, "it has another length than it says", error);
    *record->late_crc = ml_zip_descriptor_crc(descriptor);
    return MAPLOC_OK;
}

maploc_status ml_zstd_read(ml_record_reader *reader, const ml_record *record, void *buffer,
                           size_t nbytes, uint64_t offset, size_t *made, maploc_error *error) {
    if (!reader->zstd) reader->zstd = calloc(1, sizeof *reader->zstd);
    struct ml_zstd *zstd = reader->zstd;
    if (!zstd) return ml_fail_memory(error);
    if (!zstd->context || zstd->source != record->source || zstd->offset != record->offset ||
        offset < zstd->produced)
        ML_TRY(start(reader, record, error));
    *made = 0;
    while (zstd->produced < offset) {
        ZSTD_outBuffer skipped = {zstd->skipped,
                                  ml_min(sizeof zstd->skipped, offset - zstd->produced), 0};
        ML_TRY(produce(reader, record, &skipped, error));
        if (skipped.pos < skipped.size) return MAPLOC_OK;
    }
    ZSTD_outBuffer output = {buffer, nbytes, 0};
    ML_TRY(produce(reader, record, &output, error));
    *made = output.pos;
    bool ends_contents = record->late_crc && zstd->produced == record->lead + record->size;
    return ends_contents ? read_late_crc(reader, record, error) : MAPLOC_OK;
}

void ml_zstd_free(struct ml_zstd *zstd) {
    if (!zstd) return;
    ZSTD_freeDCtx(zstd->context);
    free(zstd->stored);
    free(zstd);
}

#else

maploc_status ml_zstd_read(ml_record_reader *reader, const ml_record *record, void *buffer,
                           size_t nbytes, uint64_t offset, size_t *made, maploc_error *error) {
    (void)reader, (void)record, (void)buffer, (void)nbytes, (void)offset;
    *made = 0;
    return ml_fail(error, MAPLOC_ERROR_UNSUPPORTED,
                   "it is compressed with zstd, which this build of libmaploc lacks; install "
                   "libzstd-dev and build it again, or save without the ZStandard extension");
}

void ml_zstd_free(struct ml_zstd *zstd) {
    (void)zstd;
}

#endif
