/* Writes safetensors, whose layout format/safetensors.c shows: one file, or a folder of shards.
 *
 * Shards are filled in the tensors' order. Within a file, the header is padded to a multiple of 8
 * bytes and tensors with larger elements come first, so each is aligned without any gap. */
#include "format/safetensors.h"

#include "base/checked.h"
#include "base/dtype.h"
#include "base/os/output_folder.h"
#include "base/report.h"
#include "write/config_files.h"
#include "write/metadata.h"
#include "write/relay.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    LENGTH_BYTES = 8,
    LARGEST_ELEMENT = 8,
    LARGEST_HEADER = 100000000 /* that the safetensors library reads */
};

#define METADATA_KEY "__metadata__"

typedef struct writer {
    ml_write_job *job;
    ml_builder metadata, header;
    const maploc_tensor **order;
    ML_VECTOR(size_t) ends;   /* of each file's tensors in `order` */
    size_t begun;             /* files */
    ml_output_folder *folder; /* NULL for one file */
    ml_output *output;
} writer;

static maploc_status check_tensor(const maploc_tensor *tensor, maploc_error *error) {
    if (tensor->name_length == strlen(METADATA_KEY) && strcmp(tensor->name, METADATA_KEY) == 0)
        return ml_refuse_tensor(tensor, "safetensors keeps that name for itself; rename it", error);
    if (strcmp(tensor->saved, "meta") == 0)
        return ml_refuse_tensor(tensor,
                                "it was saved on meta, without values, which safetensors cannot "
                                "hold; exclude it, or write a .pt file",
                                error);
    bool is_pair = tensor->dtype == MAPLOC_FLOAT4_E2M1FN_X2 && tensor->ndim == 0;
    if (ml_safetensors_dtype(tensor->dtype) && !is_pair) return MAPLOC_OK;
    char why[160];
    snprintf(why, sizeof why, "safetensors has no %s%s%s; exclude it, or write a .pt file",
             tensor->quantization ? "quantized dtype such as " : "",
             maploc_dtype_name(tensor->dtype), is_pair ? " without dimensions" : "");
    return ml_refuse_tensor(tensor, why, error);
}

static maploc_status check_tensors(const ml_write_job *job, maploc_error *error) {
    if (ML_HOST_IS_BIG_ENDIAN)
        return ml_fail(error, MAPLOC_ERROR_UNSUPPORTED,
                       "safetensors is little-endian, and this machine is not; write a .pt file");
    size_t tagged = job->count;
    for (size_t i = 0; i < job->count; i++) {
        ML_TRY(check_tensor(&job->tensors[i], error));
        if (tagged == job->count && strcmp(job->tags[i], "cpu") != 0) tagged = i;
    }
    if (tagged == job->count) return MAPLOC_OK;
    maploc_finding finding = {MAPLOC_FINDING_LEFT_OUT, MAPLOC_WARNING,
                              .name = job->tensors[tagged].name, .device = job->tags[tagged]};
    return ml_report_add(job->report, &finding, error,
                         "devices such as %s are left out: safetensors has none, so write a .pt "
                         "file to keep them",
                         finding.device);
}

static bool end_file(writer *w, size_t first, size_t end) {
    const maploc_tensor **next = w->order + first;
    for (size_t size = LARGEST_ELEMENT; size > 0; size /= 2)
        for (size_t i = first; i < end; i++)
            if (maploc_dtype_size(w->job->tensors[i].dtype) == size) *next++ = &w->job->tensors[i];
    return ML_PUSH(&w->ends, end);
}

static maploc_status divide(writer *w, maploc_error *error) {
    ml_write_job *job = w->job;
    if (!(w->order = ML_NEW(&job->arena, const maploc_tensor *, job->count)))
        return ml_fail_memory(error);
    uint64_t limit = job->output.shard_bytes ? job->output.shard_bytes : UINT64_MAX, used = 0;
    size_t first = 0;
    for (size_t i = 0; i < job->count; i++) {
        uint64_t nbytes = job->tensors[i].nbytes;
        if (used > 0 && ml_add_saturating(used, nbytes) > limit) {
            if (!end_file(w, first, i)) return ml_fail_memory(error);
            first = i;
            used = 0;
        }
        used = ml_add_saturating(used, nbytes);
    }
    return end_file(w, first, job->count) ? MAPLOC_OK : ml_fail_memory(error);
}

static size_t first_of(const writer *w, size_t file) {
    return file ? w->ends.items[file - 1] : 0;
}

static void put_entry(ml_builder *out, const maploc_tensor *tensor, uint64_t offset) {
    ml_put_text(out, ",");
    ml_put_json_string(out, tensor->name, tensor->name_length);
    ml_put_text(out, ":{\"dtype\":\"");
    ml_put_text(out, ml_safetensors_dtype(tensor->dtype));
    ml_put_text(out, "\",\"shape\":[");
    for (size_t i = 0; i < tensor->ndim; i++) {
        /* safetensors counts 4-bit numbers, where PyTorch counts pairs of them. */
        bool doubles = tensor->dtype == MAPLOC_FLOAT4_E2M1FN_X2 && i + 1 == tensor->ndim;
        if (i > 0) ml_put_text(out, ",");
        ml_put_decimal(out, (uint64_t)tensor->shape[i] << doubles);
    }
    ml_put_text(out, "],\"data_offsets\":[");
    ml_put_decimal(out, offset);
    ml_put_text(out, ",");
    ml_put_decimal(out, offset + tensor->nbytes);
    ml_put_text(out, "]}");
}

static maploc_status write_header(writer *w, size_t file, maploc_error *error) {
    ml_builder *out = &w->header;
    out->bytes.count = 0;
    ml_put_text(out, "{\"" METADATA_KEY "\":");
    ml_put(out, w->metadata.bytes.items, w->metadata.bytes.count);
    uint64_t offset = 0;
    for (size_t i = first_of(w, file); i < w->ends.items[file]; offset += w->order[i++]->nbytes)
        put_entry(out, w->order[i], offset);
    ml_put_text(out, "}");
    while (!out->failed && out->bytes.count % LARGEST_ELEMENT) ml_put_text(out, " ");
    size_t length = out->bytes.count;
    ml_put_little_endian(out, length, LENGTH_BYTES);
    ML_TRY(ml_builder_status(out, error));
    if (length > LARGEST_HEADER)
        return ml_fail(error, MAPLOC_ERROR_UNSUPPORTED,
                       "the names and the metadata take more than the 100 MB that safetensors "
                       "allows a file; write smaller shards, or a .pt file");
    ML_TRY(ml_output_write(w->output, out->bytes.items + length, LENGTH_BYTES, error));
    return ml_output_write(w->output, out->bytes.items, length, error);
}

typedef struct shard_name {
    char text[72];
} shard_name;

static shard_name name_of(const writer *w, size_t file) {
    shard_name name;
    snprintf(name.text, sizeof name.text, "model-%05zu-of-%05zu.safetensors", file + 1,
             w->ends.count);
    return name;
}

static maploc_status begin_file(writer *w, maploc_error *error) {
    if (w->folder)
        ML_TRY(ml_output_folder_add(w->folder, name_of(w, w->begun).text, &w->output, error));
    return write_header(w, w->begun++, error);
}

static maploc_status before_tensor(void *user, size_t position, ml_output **output,
                                   maploc_error *error) {
    writer *w = user;
    if (position == first_of(w, w->begun)) ML_TRY(begin_file(w, error));
    *output = w->output;
    return MAPLOC_OK;
}

static maploc_status write_files(writer *w, maploc_error *error) {
    ml_write_job *job = w->job;
    if (job->count == 0) ML_TRY(begin_file(w, error));
    ml_cursor cursor;
    maploc_status status =
        ml_cursor_begin(&cursor, job->index, job->plan, w->order, job->count, &job->options, error);
    if (status == MAPLOC_ERROR_LIMIT)
        ml_error_prepend(error,
                         "a .pt file would keep views as they are, but safetensors cannot: ");
    if (status == MAPLOC_OK)
        status = ml_relay(&cursor, &(ml_framing){before_tensor, NULL, w}, job->report, error);
    ml_cursor_free(&cursor);
    return status;
}

static maploc_status write_index(writer *w, maploc_error *error) {
    ml_builder *out = &w->header;
    out->bytes.count = 0;
    uint64_t total = 0;
    for (size_t i = 0; i < w->job->count; i++) total += w->order[i]->nbytes;
    ml_put_text(out, "{\n  \"metadata\": {\n    \"total_size\": ");
    ml_put_decimal(out, total);
    /* A folder's metadata is read from its index, so the shards' members stand here too. */
    ml_put_text(out, ",\n    ");
    ml_put(out, w->metadata.bytes.items + 1, w->metadata.bytes.count - strlen("{}"));
    ml_put_text(out, "\n  },\n  \"weight_map\": {");
    for (size_t file = 0; file < w->ends.count; file++) {
        shard_name name = name_of(w, file);
        for (size_t i = first_of(w, file); i < w->ends.items[file]; i++) {
            ml_put_text(out, i ? ",\n    " : "\n    ");
            ml_put_json_string(out, w->order[i]->name, w->order[i]->name_length);
            ml_put_text(out, ": ");
            ml_put_json_string(out, name.text, strlen(name.text));
        }
    }
    ml_put_text(out, "\n  }\n}\n");
    ML_TRY(ml_builder_status(out, error));
    ML_TRY(ml_output_folder_add(w->folder, "model.safetensors.index.json", &w->output, error));
    return ml_output_write(w->output, out->bytes.items, out->bytes.count, error);
}

static maploc_status write_all(writer *w, maploc_error *error) {
    ml_write_job *job = w->job;
    ML_TRY(check_tensors(job, error));
    ML_TRY(ml_put_metadata(job, &w->metadata, error));
    ML_TRY(divide(w, error));
    if (!job->output.shard_bytes) {
        ML_TRY(ml_output_open(job->path, &w->output, error));
        ML_TRY(write_files(w, error));
        return ml_output_commit(w->output, error);
    }
    if (job->count == 0)
        return ml_fail(error, MAPLOC_ERROR_UNSUPPORTED,
                       "there is no tensor, and an index of shards must list one; write a single "
                       "file");
    ML_TRY(ml_output_folder_open(job->path, &w->folder, error));
    if (job->index)
        ML_TRY(ml_copy_config_files(job->index->sources.items[0], w->folder, job->report, error));
    ML_TRY(write_files(w, error));
    ML_TRY(write_index(w, error));
    return ml_output_folder_commit(w->folder, error);
}

maploc_status ml_write_safetensors(ml_write_job *job, maploc_error *error) {
    writer w = {.job = job};
    maploc_status status = write_all(&w, error);
    if (!w.folder) ml_output_close(w.output);
    ml_output_folder_close(w.folder);
    ml_builder_free(&w.metadata);
    ml_builder_free(&w.header);
    free(w.ends.items);
    return status;
}
