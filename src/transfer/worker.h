/* Carries out tasks on one thread: read, verify, convert, write. */
#ifndef ML_TRANSFER_WORKER_H
#define ML_TRANSFER_WORKER_H

#include "transfer/band.h"
#include "transfer/convert.h"
#include "transfer/feeder.h"
#include "transfer/fetcher.h"

typedef struct ml_worker {
    const ml_work *work;
    const ml_buffer_data *data;
    const ml_verifier *verifier;
    ml_fetcher fetcher;
    ml_feeder feeder;
    ml_converter converter;
    unsigned char *strip; /* for tiles; NULL before the first */
    ml_band bands[ML_BANDS];
} ml_worker;

void ml_worker_begin_job(ml_worker *worker, const ml_job *job, maploc_read_mode mode);

/* Takes the job's tasks in order. */
maploc_status ml_worker_run(ml_worker *worker, const ml_task *task, maploc_error *error);

/* Writes what it still holds of the job, and starts the copies to its GPU. */
maploc_status ml_worker_end_job(ml_worker *worker, maploc_error *error);

/* After the feeder has finished. */
void ml_worker_free(ml_worker *worker);

#endif
