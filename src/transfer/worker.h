/* Carries out tasks on one thread: read, check, convert, write. */
#ifndef ML_TRANSFER_WORKER_H
#define ML_TRANSFER_WORKER_H

#include "transfer/convert.h"
#include "transfer/feeder.h"
#include "transfer/window.h"

typedef struct ml_worker {
    const ml_work *work;
    const ml_buffer_data *landings;
    ml_crc_share *checks; /* shared, but each belongs to one task */
    ml_window window;
    ml_feeder feeder;
    ml_converter converter;
} ml_worker;

/* The window has begun the task's job, and the feeder has entered its GPU. */
maploc_status ml_worker_run(ml_worker *worker, const ml_task *task, maploc_error *error);

#endif
