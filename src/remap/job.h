/* One run of a remap, and the steps that both containers share. */
#ifndef ML_REMAP_JOB_H
#define ML_REMAP_JOB_H

#include "base/byte_vector.h"
#include "base/os/output.h"
#include "check/use.h"
#include "remap/targets.h"

typedef struct ml_held_rewrite {
    ml_bytes bytes;
    bool written;
} ml_held_rewrite;

/* The remapped forms of the checkpoints that the job's checkpoint holds as bytes values. */
typedef struct ml_held_rewrites {
    ML_VECTOR(ml_held_rewrite) list;
    ml_table by_old_bytes;
    ml_table array_sizes; /* of the NumPy arrays in the job's checkpoint */
    bool arrays_noted;
} ml_held_rewrites;

typedef struct ml_remap_job {
    const maploc_index *index;
    const maploc_options *options;
    maploc_report *report;
    ml_targets targets;
    ml_limits limits;
    ml_output *output;
    unsigned nesting; /* how many checkpoints lie around this one */
    ml_script script; /* from ml_review_values on */
    ml_held_rewrites held;

    uint64_t done, total; /* bytes of input, for progress */
    ml_record_reader reader;
    unsigned char *portion;
} ml_remap_job;

/* remap.c */

/* Remaps a checkpoint that lies inside the job's, and appends it to `out`. It shares the job's
 * targets, limits and report. The caller bounds `nesting`. */
maploc_status ml_remap_nested(ml_remap_job *outer, const maploc_index *index, ml_bytes *out,
                              maploc_error *error);

/* copy.c */

/* Counts bytes of the input as done, and calls the progress callback. */
maploc_status ml_job_advance(ml_remap_job *job, uint64_t nbytes, maploc_error *error);

/* Streams a record's contents to the output, and verifies them if they have a CRC, unless that is
 * turned off. `name` is for the error. */
maploc_status ml_copy_contents(ml_remap_job *job, const ml_record *record, const char *name,
                               maploc_error *error);

/* The same, but a deflated record stays deflated. */
maploc_status ml_copy_stored(ml_remap_job *job, const ml_record *record, const char *name,
                             maploc_error *error);

/* Reads and verifies a record of at most max_pickle_bytes, and ends it with a NUL. The caller frees
 * `*data`, after a failure too. */
maploc_status ml_load_contents(ml_remap_job *job, const ml_record *record, const char *name,
                               char **data, maploc_error *error);

/* rewrite_pickle.c and rewrite_code.c. Both leave `out` empty where nothing changes. */

maploc_status ml_rewrite_pickle(ml_remap_job *job, const char *pickle, size_t nbytes, ml_bytes *out,
                                maploc_error *error);
maploc_status ml_rewrite_code(ml_remap_job *job, size_t entry, ml_bytes *out, maploc_error *error);

/* rewrite_exported.c: .pt2 archives. The rewrites leave `out` empty where nothing changes. */

/* Warns of what stays, and refuses to move compiled code. */
maploc_status ml_review_programs(ml_remap_job *job, maploc_error *error);

/* Whether the entry is JSON or a pickle, which ml_rewrite_exported takes. */
bool ml_exported_is_text(const ml_remap_job *job, size_t entry);
maploc_status ml_rewrite_exported(ml_remap_job *job, size_t entry, ml_span old, ml_bytes *out,
                                  maploc_error *error);

/* For any other entry, of which only a nested torch.save file can change. */
maploc_status ml_rewrite_saved(ml_remap_job *job, size_t entry, const ml_record *record,
                               ml_bytes *out, maploc_error *error);

/* If the value is a pickled fake tensor, has its description replaced as held bytes are. */
maploc_status ml_remap_fake_tensor(ml_remap_job *job, const maploc_value *value,
                                   maploc_error *error);

/* rewrite_held.c */

/* Takes `fresh`, to be written wherever the pickle spells the bytes `old`. */
maploc_status ml_held_replace(ml_held_rewrites *held, const maploc_value *old, ml_bytes *fresh,
                              maploc_error *error);

/* Remaps `inner`, which the value holds. Leaves `*done` false if it cannot be rewritten. */
maploc_status ml_remap_held(ml_remap_job *job, const ml_visit *visit, const maploc_index *inner,
                            bool *done, maploc_error *error);

/* Appends the pickle to `out`, with the remapped checkpoints in place of the old. */
maploc_status ml_write_held(ml_held_rewrites *held, ml_span pickle, ml_bytes *out,
                            maploc_error *error);
void ml_held_rewrites_free(ml_held_rewrites *held);

/* leftovers.c */

/* Gives the device that a use is to name. If it stays, `target` is empty, and there is a warning
 * unless the map says that it is meant to. */
maploc_status ml_settle_use(ml_remap_job *job, const ml_use *use, ml_tag *target,
                            maploc_error *error);

/* Warns of a use that is no literal, and so stays. */
maploc_status ml_warn_of_call(ml_remap_job *job, const ml_use *use, maploc_error *error);

/* Warns of saved values that keep a device, and refuses those that a remap would break. */
maploc_status ml_review_values(ml_remap_job *job, maploc_error *error);

/* archive.c: torch.save's zip format, .pt2 and TorchScript. */

maploc_status ml_remap_archive(ml_remap_job *job, maploc_error *error);

#endif
