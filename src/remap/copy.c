/* Copies records to the output, verifying them on the way, and reports progress. */
#include "base/checked.h"
#include "base/crc32.h"
#include "remap/job.h"

#include <stdlib.h>

/* Small enough to be still in the cache for its CRC and its write. */
#define PORTION_BYTES (512 * ML_KIB)
#define LARGEST_PORTION_BYTES (64 * ML_MIB) /* for a store that prefers large reads */

static maploc_status report_progress(const ml_remap_job *job, maploc_error *error) {
    if (!job->options->progress) return MAPLOC_OK;
    maploc_status status =
        job->options->progress(job->done, job->total, job->options->progress_user);
    if (status == MAPLOC_OK) return MAPLOC_OK;
    return ml_fail(error, status, "the progress callback stopped the remap; nothing was changed");
}

maploc_status ml_job_advance(ml_remap_job *job, uint64_t nbytes, maploc_error *error) {
    job->done += nbytes;
    return nbytes > 0 ? report_progress(job, error) : MAPLOC_OK;
}

typedef struct waiting {
    const ml_remap_job *job;
    maploc_status status;
    maploc_error error;
} waiting;

/* While a store waits, the progress callback is repeated, so that it can cancel. */
static bool should_stop(void *user) {
    waiting *now = user;
    if (now->status == MAPLOC_OK) now->status = report_progress(now->job, &now->error);
    return now->status != MAPLOC_OK;
}

static maploc_status read_portion(ml_remap_job *job, const ml_record *record, size_t nbytes,
                                  uint64_t offset, maploc_error *error) {
    waiting now;
    now.job = job;
    now.status = MAPLOC_OK;
    const ml_stop stop = {should_stop, &now};
    job->reader.stop = &stop;
    maploc_status status =
        ml_record_read(&job->reader, record, job->portion, nbytes, offset, error);
    job->reader.stop = NULL;
    if (now.status == MAPLOC_OK) return status;
    *error = now.error;
    return now.status;
}

static bool is_verified(const ml_remap_job *job, const ml_record *record) {
    return record->crc != 0 && job->options->verify != MAPLOC_VERIFY_OFF;
}

static maploc_status stream(ml_remap_job *job, const ml_record *record, const char *name,
                            bool write, maploc_error *error) {
    uint64_t preferred = job->index->sources.items[0]->read_bytes;
    size_t portion_bytes = ml_min(ml_max(preferred, PORTION_BYTES), LARGEST_PORTION_BYTES);
    if (!job->portion && !(job->portion = malloc(portion_bytes))) return ml_fail_memory(error);
    bool verified = is_verified(job, record);
    uint32_t crc = 0;
    for (uint64_t offset = 0; offset < record->size; offset += portion_bytes) {
        size_t nbytes = ml_min(portion_bytes, record->size - offset);
        ML_TRY(read_portion(job, record, nbytes, offset, error));
        if (verified) crc = ml_crc32(crc, job->portion, nbytes);
        if (!write) continue;
        ML_TRY(ml_output_write(job->output, job->portion, nbytes, error));
        ML_TRY(ml_job_advance(job, nbytes, error));
    }
    if (!verified || crc == record->crc) return MAPLOC_OK;
    const char *tensor = ml_tensor_name_at(job->index->catalog, record->source, record->offset);
    return ml_record_fail_crc(record, crc, tensor ? "tensor" : "record", tensor ? tensor : name,
                              error);
}

maploc_status ml_copy_contents(ml_remap_job *job, const ml_record *record, const char *name,
                               maploc_error *error) {
    return stream(job, record, name, true, error);
}

maploc_status ml_copy_stored(ml_remap_job *job, const ml_record *record, const char *name,
                             maploc_error *error) {
    if (is_verified(job, record)) ML_TRY(stream(job, record, name, false, error));
    ml_record stored = {record->source, record->offset, record->stored_size, record->stored_size,
                        .crc = 0};
    return stream(job, &stored, name, true, error);
}

maploc_status ml_load_contents(ml_remap_job *job, const ml_record *record, const char *name,
                               char **data, maploc_error *error) {
    *data = NULL;
    ML_TRY(ml_limit_check(&job->limits, ML_LIMIT_PICKLE_BYTES, record->size, error));
    ML_TRY(ml_record_load(record, data, error));
    uint32_t crc = is_verified(job, record) ? ml_crc32(0, *data, record->size) : record->crc;
    return crc == record->crc ? MAPLOC_OK : ml_record_fail_crc(record, crc, "record", name, error);
}
