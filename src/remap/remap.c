#include "remap/remap.h"

#include "base/report.h"
#include "remap/job.h"

#include <stdlib.h>

static maploc_status copy_range(ml_remap_job *job, uint64_t start, uint64_t end,
                                maploc_error *error) {
    ml_record range = {job->index->sources.items[0], start, end - start, end - start, .crc = 0};
    return ml_copy_contents(job, &range, "", error);
}

static maploc_status write_legacy(ml_remap_job *job, const ml_bytes *changed, maploc_error *error) {
    ml_extent pickle = job->index->legacy_pickle;
    if (changed->count == 0) return copy_range(job, 0, job->total, error);
    ML_TRY(copy_range(job, 0, pickle.offset, error));
    ML_TRY(ml_output_write(job->output, changed->items, changed->count, error));
    ML_TRY(ml_job_advance(job, pickle.size, error));
    return copy_range(job, pickle.offset + pickle.size, job->total, error);
}

/* A legacy file has no offsets in it, so one of its pickles can simply change its length. */
static maploc_status remap_legacy(ml_remap_job *job, maploc_error *error) {
    const ml_source *source = job->index->sources.items[0];
    ml_extent extent = job->index->legacy_pickle;
    job->total = source->size;
    char *pickle = malloc(extent.size);
    if (!pickle) return ml_fail_memory(error);
    ml_bytes changed = {0};
    maploc_status status = ml_source_read(source, pickle, extent.size, extent.offset, error);
    if (status == MAPLOC_OK) status = ml_rewrite_pickle(job, pickle, extent.size, &changed, error);
    free(pickle);
    if (status == MAPLOC_OK) status = write_legacy(job, &changed, error);
    free(changed.items);
    return status;
}

static maploc_status (*const rewriters[ML_REWRITE_COUNT])(ml_remap_job *, maploc_error *) = {
    [ML_REWRITE_ARCHIVE] = ml_remap_archive, [ML_REWRITE_LEGACY] = remap_legacy};

/* What can be refused before anything is written. */
static maploc_status review(ml_remap_job *job, maploc_error *error) {
    const ml_format *format = job->index->format;
    if (!(format->devices & ML_DEVICES_IN_GRAPHS))
        ML_TRY(ml_index_check_loadable(job->index, error));
    if (format->rewrite != ML_REWRITE_NONE) return ml_review_values(job, error);
    return ml_fail(error, MAPLOC_ERROR_UNSUPPORTED, "cannot remap the %s format: %s", format->name,
                   format->instead_of_remap);
}

static void free_job(ml_remap_job *job) {
    ml_output_close(job->output);
    ml_record_reader_free(&job->reader);
    free(job->portion);
    ml_script_free(&job->script);
    ml_held_rewrites_free(&job->held);
}

maploc_status ml_remap_nested(ml_remap_job *outer, const maploc_index *index, ml_bytes *out,
                              maploc_error *error) {
    maploc_options options = *outer->options;
    options.progress = NULL; /* the outer job counts these bytes as a part of its own */
    ml_remap_job job = {.index = index,
                        .options = &options,
                        .report = outer->report,
                        .targets = outer->targets,
                        .limits = outer->limits,
                        .nesting = outer->nesting + 1};
    maploc_status status = review(&job, error);
    if (status == MAPLOC_OK) status = ml_output_open_memory(out, &job.output, error);
    if (status == MAPLOC_OK) status = rewriters[index->format->rewrite](&job, error);
    job.targets.host = outer->targets.host;
    outer->targets = job.targets;
    outer->limits = job.limits;
    free_job(&job);
    return status;
}

static maploc_status warn_of_targets(const ml_remap_job *job, maploc_error *error) {
    const ml_targets *targets = &job->targets;
    maploc_finding finding = {MAPLOC_FINDING_WEIGHTS_DEVICE, MAPLOC_WARNING, .device = "meta"};
    if (targets->meta_stayed)
        ML_TRY(ml_report_add(job->report, &finding, error,
                             "tensors saved on meta have no data, so they stay on meta"));
    if (targets->retag.device || targets->matched || !targets->first_saved.text[0])
        return MAPLOC_OK;
    finding.device = targets->first_saved.text;
    return ml_report_add(job->report, &finding, error,
                         "no device was changed: the dict's keys must match exactly, and the file "
                         "has others, such as %s",
                         targets->first_saved.text);
}

static maploc_status run(ml_remap_job *job, const char *out_path, maploc_error *error) {
    ML_TRY(review(job, error));
    ML_TRY(ml_output_open(out_path, &job->output, error));
    ML_TRY(ml_index_confirm(job->index, rewriters[job->index->format->rewrite](job, error), error));
    ML_TRY(warn_of_targets(job, error));
    return ml_output_commit(job->output, error);
}

maploc_status ml_remap(const maploc_index *index, const char *out_path, maploc_map map,
                       const maploc_options *options, const ml_facts *facts, maploc_report *report,
                       maploc_error *error) {
    ml_remap_job job = {.index = index, .options = options, .report = report};
    ml_limits_set(&job.limits, options, index->catalog->file_bytes);
    maploc_status status = ml_targets_read(map, options->policy, facts, &job.targets, error);
    if (status == MAPLOC_OK) status = run(&job, out_path, error);
    free_job(&job);
    ml_targets_free(&job.targets);
    return status;
}
