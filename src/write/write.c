/* What all formats share: choosing one, and what no flat dict of tensors can hold. */
#include "base/checked.h"
#include "base/report.h"
#include "base/sized.h"
#include "base/text.h"
#include "write/job.h"
#include "write/left_out.h"

static maploc_output_format format_of_name(const char *path) {
    static const char *const of_torch[] = {".pt", ".pth", ".bin", ".ckpt", ".pt.tar", ".pth.tar"};
    for (size_t i = 0; i < ML_COUNT_OF(of_torch); i++)
        if (ml_ends_with(path, of_torch[i])) return MAPLOC_OUTPUT_TORCH;
    return ml_ends_with(path, ".safetensors") ? MAPLOC_OUTPUT_SAFETENSORS : MAPLOC_OUTPUT_BY_NAME;
}

static maploc_status choose_format(maploc_output *output, const char *path, maploc_error *error) {
    if (output->format == MAPLOC_OUTPUT_BY_NAME) output->format = format_of_name(path);
    if (output->format == MAPLOC_OUTPUT_BY_NAME && output->shard_bytes)
        output->format = MAPLOC_OUTPUT_SAFETENSORS;
    switch (output->format) {
    case MAPLOC_OUTPUT_SAFETENSORS: return MAPLOC_OK;
    case MAPLOC_OUTPUT_TORCH:
        if (!output->shard_bytes && !output->metadata_count) return MAPLOC_OK;
        return ml_fail(error, MAPLOC_ERROR_ARGUMENT,
                       "\"%.500s\" would be a state dict, and only safetensors has %s", path,
                       output->shard_bytes ? "shards; give the name of a folder, or no shard size"
                                           : "metadata; end the name in .safetensors");
    case MAPLOC_OUTPUT_BY_NAME:
        return ml_fail(error, MAPLOC_ERROR_ARGUMENT,
                       "the name \"%.500s\" picks no format to write; end it in .safetensors, or "
                       "in .pt, .pth, .bin or .ckpt for a state dict, or give a shard size for a "
                       "folder",
                       path);
    }
    return ml_fail(error, MAPLOC_ERROR_ARGUMENT, "the output's format is no maploc_output_format");
}

static maploc_status check_metadata(const maploc_output *output, maploc_error *error) {
    for (size_t i = 0; i < output->metadata_count; i++) {
        const maploc_metadata_entry *entry = output->metadata ? &output->metadata[i] : NULL;
        if (!entry || !entry->key || !entry->text || !ml_is_utf8(entry->key, strlen(entry->key)) ||
            !ml_is_utf8(entry->text, strlen(entry->text)))
            return ml_fail(error, MAPLOC_ERROR_ARGUMENT,
                           "entry %zu of the output's metadata holds NULL, or is not UTF-8", i);
        if (output->shard_bytes && strcmp(entry->key, "total_size") == 0)
            return ml_fail(error, MAPLOC_ERROR_ARGUMENT,
                           "an index of shards has its own \"total_size\"; take that key out of "
                           "the output's metadata");
    }
    return MAPLOC_OK;
}

maploc_status ml_write_begin(ml_write_job *job, const char *path, const maploc_output *output,
                             const maploc_options *options, maploc_error *error) {
    job->path = path;
    if (!path) return ml_fail(error, MAPLOC_ERROR_ARGUMENT, "the path to write to is NULL");
    ML_TRY(ml_options_read(options, &job->options, error));
    if (output)
        ML_TRY(ml_sized_read(output, &job->output, sizeof job->output,
                             ML_SIZE_THROUGH(maploc_output, metadata_count), "maploc_output",
                             error));
    ML_TRY(choose_format(&job->output, path, error));
    ML_TRY(check_metadata(&job->output, error));
    return ml_report_new(&job->report, error);
}

maploc_status ml_write_set_tag(ml_write_job *job, size_t position, const char *tag,
                               maploc_error *error) {
    bool repeats = position > 0 && strcmp(job->tags[position - 1], tag) == 0;
    job->tags[position] =
        repeats ? job->tags[position - 1] : ml_arena_text(&job->arena, tag, strlen(tag));
    return job->tags[position] ? MAPLOC_OK : ml_fail_memory(error);
}

maploc_report *ml_write_end(ml_write_job *job, maploc_status status) {
    ml_arena_free(&job->arena);
    if (status == MAPLOC_OK) return job->report;
    maploc_report_free(job->report);
    return NULL;
}

maploc_status ml_refuse_tensor(const maploc_tensor *tensor, const char *why, maploc_error *error) {
    return ml_fail(error, MAPLOC_ERROR_UNSUPPORTED, "cannot write tensor \"%.300s\": %s",
                   tensor->name, why);
}

static maploc_status check_tensor(const ml_write_job *job, size_t position, ml_table *names,
                                  maploc_error *error) {
    const maploc_tensor *tensor = &job->tensors[position];
    if (!ml_is_utf8(tensor->name, tensor->name_length))
        return ml_refuse_tensor(tensor, "its name is not UTF-8; rename or exclude it", error);
    if (ml_table_add(names, tensor->name, tensor->name_length, position) != position)
        return ml_refuse_tensor(tensor,
                                "another tensor has the same name, and a flat dict holds only one; "
                                "exclude them, or save them again under different keys",
                                error);
    if (strcmp(job->tags[position], "meta") == 0 && strcmp(tensor->saved, "meta") != 0)
        return ml_refuse_tensor(
            tensor, "on meta it has no values; give it another device, or exclude it", error);
    return MAPLOC_OK;
}

static maploc_status check_tensors(const ml_write_job *job, maploc_error *error) {
    ml_table names = {0};
    maploc_status status = ml_table_reserve(&names, job->count) ? MAPLOC_OK : ml_fail_memory(error);
    for (size_t i = 0; status == MAPLOC_OK && i < job->count; i++)
        status = check_tensor(job, i, &names, error);
    ml_table_free(&names);
    return status;
}

/* What an input of one file has besides its tensors and values; NULL if nothing. */
static const char *what_else_is_in(const maploc_index *index) {
    if (index->format->devices & (ML_DEVICES_IN_CODE | ML_DEVICES_IN_GRAPHS)) return "its program";
    if (index->catalog->left_out) return "weights that are not read";
    if (index->end && index->end < index->sources.items[0]->size)
        return "what follows its first saved object";
    return NULL;
}

/* The output may replace the input only where it can stand in for it. */
static maploc_status spare_input(const ml_write_job *job, const ml_left_out *values,
                                 maploc_error *error) {
    size_t files = job->index ? job->index->sources.count : 0;
    for (size_t i = 0; i < files; i++) {
        if (!ml_source_lies_at(job->index->sources.items[i], job->path)) continue;
        if (files > 1)
            return ml_fail(error, MAPLOC_ERROR_ARGUMENT,
                           "\"%.500s\" is one of the checkpoint's files, and the others need it as "
                           "it is; write to another name",
                           job->path);
        if (what_else_is_in(job->index))
            return ml_fail(error, MAPLOC_ERROR_ARGUMENT,
                           "to replace it would lose %s; write to another name, and rename that if "
                           "you need only the tensors",
                           what_else_is_in(job->index));
        if (values->count > 0)
            return ml_fail(error, MAPLOC_ERROR_ARGUMENT,
                           "to replace it would lose its values that are no tensors, such as "
                           "\"%s\"; write to another name, and rename that if you do not need them",
                           values->names[0]);
    }
    return MAPLOC_OK;
}

maploc_status ml_write(ml_write_job *job, maploc_error *error) {
    ML_TRY(check_tensors(job, error));
    ml_left_out values = {0};
    if (job->catalog) ML_TRY(ml_left_out_add_values(&values, job->catalog, error));
    ML_TRY(spare_input(job, &values, error));
    ML_TRY(ml_left_out_report(&values, "values that are no tensors are left out",
                              "keep the input if you need them", job->report, error));
    return job->output.format == MAPLOC_OUTPUT_TORCH ? ml_write_state_dict(job, error)
                                                     : ml_write_safetensors(job, error);
}
