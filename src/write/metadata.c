#include "write/metadata.h"

#include "base/checked.h"
#include "base/text.h"
#include "catalog/value.h"
#include "format/rank_shard.h"
#include "write/left_out.h"

static bool is_one_of(const char *text, const char *const *words, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (strcmp(text, words[i]) == 0) return true;
    return false;
}

/* These say nothing of the model, and a writer makes them anew. */
static bool is_about_the_file(const char *key) {
    static const char *const keys[] = {"format", "total_size", "total_parameters"};
    return is_one_of(key, keys, ML_COUNT_OF(keys));
}

/* transformers transposes the weights of these formats, and takes any other for "pt". */
static bool is_other_frameworks(const char *key, const maploc_value *value) {
    static const char *const frameworks[] = {"tf", "flax", "mlx"};
    return strcmp(key, "format") == 0 && value->type == MAPLOC_VALUE_STRING &&
           is_one_of(value->text, frameworks, ML_COUNT_OF(frameworks));
}

static bool still_holds(const ml_write_job *job, const maploc_value *key,
                        const maploc_value *value) {
    /* Hashes of the input's bytes, and where its tensors stood among the ranks. */
    static const char *const stale[] = {"modelspec.hash_sha256", "sshs_model_hash",
                                        "sshs_legacy_hash", ML_SHARDING_INFO, "DCP_VERSION"};
    if (value->type != MAPLOC_VALUE_STRING || !ml_is_utf8(key->text, key->length) ||
        !ml_is_utf8(value->text, value->length) || is_one_of(key->text, stale, ML_COUNT_OF(stale)))
        return false;
    /* safetensors' save_model notes a tie as the name of the tensor that it kept. */
    bool names_tensor =
        ml_table_find(&job->catalog->names, value->text, value->length) != ML_NOT_FOUND;
    return !names_tensor || !job->plan ||
           ml_table_find(job->plan->names, value->text, value->length) != ML_NOT_FOUND;
}

typedef struct members {
    ml_builder *out;
    ml_table keys;
} members;

/* The first of a key counts. */
static void put_member(members *put, const char *key, size_t key_length, const char *text,
                       size_t length) {
    size_t next = put->keys.count, held = ml_table_add(&put->keys, key, key_length, next);
    put->out->failed |= held == ML_NOT_FOUND;
    if (held != next) return;
    if (next > 0) ml_put_text(put->out, ",");
    ml_put_json_string(put->out, key, key_length);
    ml_put_text(put->out, ":");
    ml_put_json_string(put->out, text, length);
}

/* Puts what is still true of the input's metadata, and reports the rest: all, without `put`. */
static maploc_status take_inputs(const ml_write_job *job, members *put, maploc_error *error) {
    const maploc_value *metadata = job->catalog ? job->catalog->metadata : NULL;
    ml_left_out left = {0};
    for (size_t i = 0; metadata && i < ml_value_count(metadata); i++) {
        const maploc_value *key = ml_value_key(metadata, i), *value = ml_value_at(metadata, i);
        if (!key || !key->text) continue;
        if (is_about_the_file(key->text) && !is_other_frameworks(key->text, value)) continue;
        if (put && still_holds(job, key, value))
            put_member(put, key->text, key->length, value->text, value->length);
        else
            ml_left_out_add(&left, key->text);
    }
    return ml_left_out_report(&left, "metadata is left out",
                              put ? "it is no text, or would not be true of the output"
                                  : "a state dict has none, so write safetensors to keep it",
                              job->report, error);
}

maploc_status ml_put_metadata(const ml_write_job *job, ml_builder *out, maploc_error *error) {
    members put = {.out = out};
    ml_put_text(out, "{");
    for (size_t i = 0; i < job->output.metadata_count; i++) {
        const maploc_metadata_entry *entry = &job->output.metadata[i];
        put_member(&put, entry->key, strlen(entry->key), entry->text, strlen(entry->text));
    }
    maploc_status status = take_inputs(job, &put, error);
    put_member(&put, "format", strlen("format"), "pt", strlen("pt"));
    ml_put_text(out, "}");
    ml_table_free(&put.keys);
    return status == MAPLOC_OK ? ml_builder_status(out, error) : status;
}

maploc_status ml_report_metadata(const ml_write_job *job, maploc_error *error) {
    return take_inputs(job, NULL, error);
}
