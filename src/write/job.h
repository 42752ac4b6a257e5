/* One call that writes a checkpoint. convert.c and save.c say what is written, the formats lay it
 * out, and relay.c moves the values:
 *
 *     convert.c  (a plan) --\               /-- safetensors.c --\
 *                            +-- write.c --+                     +-- relay.c -- an output
 *     save.c     (memory) --/               \-- state_dict.c ---/
 */
#ifndef ML_WRITE_JOB_H
#define ML_WRITE_JOB_H

#include "format/index.h"
#include "plan/plan.h"

typedef struct ml_write_job {
    const char *path;
    maploc_output output; /* its format is never MAPLOC_OUTPUT_BY_NAME */
    maploc_options options;
    maploc_report *report;
    ml_arena arena;

    const maploc_index *index; /* this and `plan` are NULL where the values are in memory */
    const ml_plan *plan;
    const ml_catalog *catalog; /* that the tensors stem from; NULL for the caller's own */

    const maploc_tensor *tensors; /* those with a name, which lead to their dependents */
    size_t count;
    const char **tags; /* for each of those */

    /* What each tensor's `storage` and `offset` point into. Only a state dict needs them. */
    const ml_buffer *buffers;
    size_t buffer_count;
} ml_write_job;

/* write.c. Begins a zeroed job with what the caller gave. End it after a failure too. */
maploc_status ml_write_begin(ml_write_job *job, const char *path, const maploc_output *output,
                             const maploc_options *options, maploc_error *error);

/* Gives a tensor a copy of this tag. Call it for the positions in rising order. */
maploc_status ml_write_set_tag(ml_write_job *job, size_t position, const char *tag,
                               maploc_error *error);

/* Once the job has its tensors. */
maploc_status ml_write(ml_write_job *job, maploc_error *error);

/* Gives the report, or NULL after a failure. */
maploc_report *ml_write_end(ml_write_job *job, maploc_status status);

/* Refuses a tensor, with `why` and the way out. */
maploc_status ml_refuse_tensor(const maploc_tensor *tensor, const char *why, maploc_error *error);

/* convert.c. The facts are those of the options. */
maploc_status ml_convert_index(ml_write_job *job, const maploc_index *index, maploc_map map,
                               const ml_facts *facts, maploc_error *error);

/* save.c */
maploc_status ml_save_checkpoint(ml_write_job *job, const maploc_checkpoint *model, maploc_map map,
                                 const ml_facts *facts, maploc_error *error);
maploc_status ml_save_own(ml_write_job *job, const maploc_own_tensor *tensors, size_t count,
                          maploc_map map, const ml_facts *facts, maploc_error *error);

/* safetensors.c and state_dict.c */
maploc_status ml_write_safetensors(ml_write_job *job, maploc_error *error);
maploc_status ml_write_state_dict(ml_write_job *job, maploc_error *error);

#endif
