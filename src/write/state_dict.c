/* Writes a state dict as torch.save does: a zip of the pickle, a few notes, and the storages. Each
 * buffer becomes a storage, so what is tied in memory or in a plan is tied in the file. */
#include "base/crc32.h"
#include "base/dtype.h"
#include "write/metadata.h"
#include "write/relay.h"
#include "write/torch_pickle.h"
#include "write/zip_writer.h"

#include <stdio.h>
#include <stdlib.h>

#define FOLDER "archive"
#define ALIGNMENT 64
#define SPELT(number) #number
#define TEXT_OF(number) SPELT(number)

enum {
    MOST_STORAGES_OF_TENSOR = 3 /* its own, its scales' and its zero points' */
};

typedef struct storage {
    ml_written_storage written;
    maploc_tensor whole;  /* its bytes, as the cursor wants them described */
    struct storage *next; /* of the same buffer */
} storage;

typedef struct writer {
    ml_write_job *job;
    storage **of_buffers;
    ML_VECTOR(ml_cursor_tensor) contents; /* by key */
    ml_torch_pickle pickle;
    ml_zip_writer zip;
} writer;

/* A storage has one tag, and only a typed one can be quantized. */
static bool can_share(const storage *found, const maploc_tensor *tensor, const char *tag) {
    maploc_dtype held = found->written.dtype;
    bool quantized = tensor->quantization || ml_dtype_kind_of(held) == ML_KIND_QUANTIZED;
    return strcmp(found->written.tag, tag) == 0 && (held == tensor->dtype || !quantized);
}

static storage *add_storage(writer *w, const maploc_tensor *tensor, const char *tag) {
    const ml_buffer *buffer = &w->job->buffers[tensor->storage];
    storage *added = ML_NEW(&w->job->arena, storage, 1);
    if (!added || !ML_RESERVE(&w->contents, 1)) return NULL;
    ml_pieces pieces = {buffer->pieces, buffer->nbytes ? buffer->piece_count : 0};
    *added = (storage){{w->contents.count, tag, buffer->nbytes, tensor->dtype},
                       {.name = buffer->name,
                        .dtype = pieces.count ? pieces.items->conversion.to : MAPLOC_UINT8,
                        .nbytes = buffer->nbytes},
                       w->of_buffers[tensor->storage]};
    w->contents.items[w->contents.count++] =
        (ml_cursor_tensor){.tensor = &added->whole, .pieces = pieces};
    return w->of_buffers[tensor->storage] = added;
}

/* Finds or adds the storages of a named tensor. Their keys are numbered in the order of the pickle,
 * from which torch.load may compute where each one lies. */
static maploc_status find_storages(writer *w, size_t position, const ml_written_storage **found,
                                   maploc_error *error) {
    const maploc_tensor *owner = &w->job->tensors[position];
    const maploc_quantization *quantization = owner->quantization;
    const maploc_tensor *tensors[] = {owner, quantization ? quantization->scales : NULL,
                                      quantization ? quantization->zero_points : NULL};
    const char *tag = w->job->tags[position];
    for (size_t i = 0; i < MOST_STORAGES_OF_TENSOR && tensors[i]; i++) {
        if (tensors[i]->device.type == MAPLOC_DEVICE_META)
            return ml_refuse_tensor(owner, "its scales were saved on meta; exclude it", error);
        storage *each = w->of_buffers[tensors[i]->storage];
        while (each && !can_share(each, tensors[i], tag)) each = each->next;
        if (!each && !(each = add_storage(w, tensors[i], tag))) return ml_fail_memory(error);
        if (each->written.dtype != tensors[i]->dtype) each->written.dtype = MAPLOC_DTYPE_UNSET;
        found[i] = &each->written;
    }
    return MAPLOC_OK;
}

/* Runs twice, and pickles only the second time, since it takes all tensors to know which storages
 * have a single dtype. */
static maploc_status visit_tensors(writer *w, bool pickles, maploc_error *error) {
    for (size_t i = 0; i < w->job->count; i++) {
        const maploc_tensor *tensor = &w->job->tensors[i];
        const ml_written_storage *found[MOST_STORAGES_OF_TENSOR];
        bool on_meta = tensor->device.type == MAPLOC_DEVICE_META;
        if (on_meta && tensor->quantization)
            return ml_refuse_tensor(tensor, "PyTorch has no quantized tensor on meta; exclude it",
                                    error);
        if (!on_meta) ML_TRY(find_storages(w, i, found, error));
        if (pickles) ml_torch_pickle_add(&w->pickle, tensor, on_meta ? NULL : found);
    }
    return MAPLOC_OK;
}

static maploc_status write_entry(writer *w, const char *name, const void *data, size_t nbytes,
                                 maploc_error *error) {
    ML_TRY(ml_zip_begin_stream(&w->zip, FOLDER, name, nbytes, error));
    ML_TRY(ml_output_write(w->zip.output, data, nbytes, error));
    return ml_zip_end_stream(&w->zip, ml_crc32(0, data, nbytes), error);
}

static maploc_status write_note(writer *w, const char *name, const char *text,
                                maploc_error *error) {
    return write_entry(w, name, text, strlen(text), error);
}

static maploc_status before_storage(void *user, size_t key, ml_output **output,
                                    maploc_error *error) {
    writer *w = user;
    char name[32];
    snprintf(name, sizeof name, "data/%zu", key);
    *output = w->zip.output;
    return ml_zip_begin_stream(&w->zip, FOLDER, name, w->contents.items[key].tensor->nbytes, error);
}

static maploc_status after_storage(void *user, uint32_t crc, maploc_error *error) {
    return ml_zip_end_stream(&((writer *)user)->zip, crc, error);
}

static maploc_status write_storages(writer *w, maploc_error *error) {
    ml_write_job *job = w->job;
    ml_cursor cursor;
    maploc_status status = ml_cursor_begin_with_pieces(&cursor, job->index, w->contents.items,
                                                       w->contents.count, &job->options, error);
    if (status == MAPLOC_OK)
        status =
            ml_relay(&cursor, &(ml_framing){before_storage, after_storage, w}, job->report, error);
    ml_cursor_free(&cursor);
    return status;
}

static maploc_status write_all(writer *w, maploc_error *error) {
    ml_write_job *job = w->job;
    if (!(w->of_buffers = ML_NEW(&job->arena, storage *, job->buffer_count)))
        return ml_fail_memory(error);
    ML_TRY(visit_tensors(w, false, error));
    ml_torch_pickle_begin(&w->pickle);
    ML_TRY(visit_tensors(w, true, error));
    ml_torch_pickle_end(&w->pickle);
    ml_builder *pickle = &w->pickle.out;
    ML_TRY(ml_builder_status(pickle, error));
    ML_TRY(ml_report_metadata(job, error));

    ML_TRY(ml_output_open(job->path, &w->zip.output, error));
    ML_TRY(write_entry(w, "data.pkl", pickle->bytes.items, pickle->bytes.count, error));
    ml_builder_free(pickle);
    ML_TRY(write_note(w, ".format_version", "1", error));
    ML_TRY(write_note(w, ".storage_alignment", TEXT_OF(ALIGNMENT), error));
    ML_TRY(write_note(w, "byteorder", ML_HOST_IS_BIG_ENDIAN ? "big" : "little", error));
    ML_TRY(write_storages(w, error));
    ML_TRY(write_note(w, "version", "3\n", error));
    ML_TRY(ml_zip_write_directory(&w->zip, error));
    return ml_output_commit(w->zip.output, error);
}

maploc_status ml_write_state_dict(ml_write_job *job, maploc_error *error) {
    writer w = {.job = job, .zip.alignment = ALIGNMENT};
    maploc_status status = write_all(&w, error);
    ml_output_close(w.zip.output);
    ml_zip_writer_free(&w.zip);
    ml_builder_free(&w.pickle.out);
    free(w.contents.items);
    return status;
}
