/* The metadata of the output: the caller's, then the input's where it still holds. */
#ifndef ML_WRITE_METADATA_H
#define ML_WRITE_METADATA_H

#include "write/builder.h"
#include "write/job.h"

/* Puts it as a JSON object, with the "format" that transformers asks for, and reports the rest. */
maploc_status ml_put_metadata(const ml_write_job *job, ml_builder *out, maploc_error *error);

/* For a format that has none. */
maploc_status ml_report_metadata(const ml_write_job *job, maploc_error *error);

#endif
