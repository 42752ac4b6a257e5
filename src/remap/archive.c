/* Writes a zip checkpoint again, entry by entry, as PyTorch would have laid it out: in one folder,
 * without entries for folders, with the weights stored, aligned and in the order of their keys.
 * That also mends an archive that was unpacked and zipped again. */
#include "base/checked.h"
#include "base/crc32.h"
#include "base/report.h"
#include "base/text.h"
#include "remap/job.h"
#include "write/zip_writer.h"

#include <stdlib.h>

#define DEFAULT_ALIGNMENT 64

typedef struct item {
    size_t entry;
    const char *name; /* within the folder */
    size_t place;     /* in the output: `entry`, but all weights take the first one's */
    ml_record record;
} item;

typedef struct archive {
    ml_remap_job *job;
    ml_zip *zip;
    bool scripted, exported;
    char folder[256]; /* of the output */
    ML_VECTOR(item) items;
    ml_zip_writer writer;
} archive;

static bool is_pickle(const archive *in, const char *name) {
    return strcmp(name, "data.pkl") == 0 ||
           (in->scripted &&
            (strcmp(name, "constants.pkl") == 0 || strcmp(name, "traced_inputs.pkl") == 0 ||
             strcmp(name, "bytecode.pkl") == 0));
}

static bool is_rewritten(const archive *in, const item *it) {
    if (in->exported) return ml_exported_is_text(in->job, it->entry);
    return is_pickle(in, it->name) || (in->scripted && ml_is_code(it->name));
}

/* PyTorch deflates the debug records beside the code, which are large and never mapped. */
static bool stays_deflated(const archive *in, const item *it) {
    return it->record.compressed && ml_starts_with(it->name, "code/") && !is_rewritten(in, it);
}

/* Shorter names first, so that keys sort as numbers. */
static int by_place(const void *left, const void *right) {
    const item *a = left, *b = right;
    if (a->place != b->place) return ml_order(a->place, b->place);
    int order = ml_order(strlen(a->name), strlen(b->name));
    return order ? order : strcmp(a->name, b->name);
}

static maploc_status warn_of_outside_entry(const archive *in, const char *name,
                                           maploc_error *error) {
    maploc_finding finding = {MAPLOC_FINDING_UNEXPECTED, MAPLOC_WARNING, .record = name};
    return ml_report_add(in->job->report, &finding, error,
                         "the entry \"%.300s\" is left out: PyTorch refuses an archive with "
                         "entries outside the checkpoint's folder",
                         name);
}

static maploc_status find_record(archive *in, item *it, maploc_error *error) {
    maploc_status status = ml_zip_record(in->zip, it->entry, &it->record, error);
    const char *tensor = status == MAPLOC_ERROR_CORRUPT && error->position >= 0
                             ? ml_tensor_name_at(in->job->index->catalog, it->record.source,
                                                 (uint64_t)error->position)
                             : NULL;
    if (tensor) ml_error_prepend(error, "tensor \"%.300s\": ", tensor);
    return status;
}

static maploc_status list_items(archive *in, maploc_error *error) {
    size_t first_weight = SIZE_MAX;
    uint64_t stored = 0;
    for (size_t entry = 0; entry < ml_zip_count(in->zip); entry++) {
        const char *whole = ml_zip_name(in->zip, entry);
        item it = {entry, ml_zip_name_in_folder(in->zip, entry), .place = entry};
        if (!*whole || whole[strlen(whole) - 1] == '/') continue;
        if (!it.name) {
            ML_TRY(warn_of_outside_entry(in, whole, error));
            continue;
        }
        if (!in->exported && ml_starts_with(it.name, "data/"))
            it.place = first_weight = ml_min(first_weight, entry);
        ML_TRY(find_record(in, &it, error));
        if (!ML_PUSH(&in->items, it)) return ml_fail_memory(error);
        stored = ml_add_saturating(stored, it.record.stored_size);
        in->job->total += stays_deflated(in, &it) ? it.record.stored_size : it.record.size;
    }
    if (stored > in->job->index->sources.items[0]->size)
        return ml_fail(error, MAPLOC_ERROR_CORRUPT,
                       "the archive's entries overlap; download or copy the file again");
    if (in->items.count) qsort(in->items.items, in->items.count, sizeof(item), by_place);
    return MAPLOC_OK;
}

/* PyTorch wants exactly one level of folder, but none in a .pt2 archive from before 2.8. */
static void name_folder(archive *in) {
    if (in->exported && ml_zip_find(in->zip, "archive_version") == ML_NOT_FOUND) return;
    const char *folder = ml_zip_folder(in->zip);
    size_t length = strcspn(folder, "/");
    if (length == 0 || length >= sizeof in->folder) length = strlen(folder = "archive");
    memcpy(in->folder, folder, length);
}

static maploc_status read_alignment(archive *in, const item *it, maploc_error *error) {
    char *text;
    maploc_status status = ml_load_contents(in->job, &it->record, it->name, &text, error);
    long long alignment = status == MAPLOC_OK ? strtoll(text, NULL, 10) : 0;
    free(text);
    ML_TRY(status);
    if (alignment <= 0)
        return ml_fail(error, MAPLOC_ERROR_CORRUPT,
                       "the record .storage_alignment holds no positive number; download or copy "
                       "the file again");
    in->writer.alignment = (uint64_t)alignment;
    return MAPLOC_OK;
}

static maploc_status copy_item(archive *in, const item *it, maploc_error *error) {
    ml_record record = it->record;
    record.compressed = stays_deflated(in, it);
    if (!record.compressed) record.stored_size = record.size;
    ML_TRY(ml_zip_begin_entry(&in->writer, in->folder, it->name, &record, error));
    return (record.compressed ? ml_copy_stored : ml_copy_contents)(in->job, &it->record, it->name,
                                                                   error);
}

/* Writes these bytes, stored, in place of the item's own. */
static maploc_status write_instead(archive *in, const item *it, const void *data, size_t nbytes,
                                   uint32_t crc, maploc_error *error) {
    ml_record record = {.size = nbytes, .stored_size = nbytes, .crc = crc};
    ML_TRY(ml_zip_begin_entry(&in->writer, in->folder, it->name, &record, error));
    ML_TRY(ml_output_write(in->job->output, data, nbytes, error));
    return ml_job_advance(in->job, it->record.size, error);
}

static maploc_status write_item(archive *in, const item *it, ml_span old, const ml_bytes *changed,
                                maploc_error *error) {
    const void *data = changed->count ? (const void *)changed->items : old.start;
    size_t nbytes = changed->count ? changed->count : old.length;
    uint32_t crc = it->record.crc;
    /* With verification off the old CRC may be wrong; then the new one is wrong by as much. */
    if (crc != 0) crc ^= ml_crc32(0, data, nbytes) ^ ml_crc32(0, old.start, old.length);
    return write_instead(in, it, data, nbytes, crc, error);
}

static maploc_status rewrite(archive *in, const item *it, ml_span old, ml_bytes *changed,
                             maploc_error *error) {
    maploc_status status = in->exported
                               ? ml_rewrite_exported(in->job, it->entry, old, changed, error)
                           : is_pickle(in, it->name)
                               ? ml_rewrite_pickle(in->job, old.start, old.length, changed, error)
                               : ml_rewrite_code(in->job, it->entry, changed, error);
    if (status != MAPLOC_OK) ml_error_prepend(error, "%.200s: ", it->name);
    return status;
}

static maploc_status rewrite_item(archive *in, const item *it, maploc_error *error) {
    char *data;
    maploc_status status = ml_load_contents(in->job, &it->record, it->name, &data, error);
    ml_span old = {data, it->record.size};
    ml_bytes changed = {0};
    if (status == MAPLOC_OK) status = rewrite(in, it, old, &changed, error);
    if (status == MAPLOC_OK) status = write_item(in, it, old, &changed, error);
    free(changed.items);
    free(data);
    return status;
}

static maploc_status write_saved(archive *in, const item *it, const ml_bytes *saved,
                                 maploc_error *error) {
    uint32_t crc = it->record.crc != 0 ? ml_crc32(0, saved->items, saved->count) : 0;
    return write_instead(in, it, saved->items, saved->count, crc, error);
}

/* An entry of a .pt2 archive may be a checkpoint itself. */
static maploc_status pass_item(archive *in, const item *it, maploc_error *error) {
    ml_bytes saved = {0};
    maploc_status status =
        in->exported ? ml_rewrite_saved(in->job, it->entry, &it->record, &saved, error) : MAPLOC_OK;
    if (status == MAPLOC_OK)
        status = saved.count ? write_saved(in, it, &saved, error) : copy_item(in, it, error);
    free(saved.items);
    return status;
}

static maploc_status write_archive(archive *in, maploc_error *error) {
    if (in->exported && ml_zip_count(in->zip) != in->job->script.programs.package.entry_count)
        return ml_fail_changed(error);
    name_folder(in);
    ML_TRY(list_items(in, error));
    for (size_t i = 0; i < in->items.count; i++)
        if (strcmp(in->items.items[i].name, ".storage_alignment") == 0)
            ML_TRY(read_alignment(in, &in->items.items[i], error));
    for (size_t i = 0; i < in->items.count; i++) {
        const item *it = &in->items.items[i];
        ML_TRY((is_rewritten(in, it) ? rewrite_item : pass_item)(in, it, error));
        ML_TRY(ml_zip_end_entry(&in->writer, error));
    }
    return ml_zip_write_directory(&in->writer, error);
}

maploc_status ml_remap_archive(ml_remap_job *job, maploc_error *error) {
    archive in = {.job = job,
                  .scripted = job->index->format->devices & ML_DEVICES_IN_CODE,
                  .exported = job->index->format->devices & ML_DEVICES_IN_GRAPHS,
                  .writer = {.output = job->output, .alignment = DEFAULT_ALIGNMENT}};
    ML_TRY(ml_index_open_zip(job->index, &job->limits, job->options->verify, &in.zip, error));
    maploc_status status = write_archive(&in, error);
    ml_zip_writer_free(&in.writer);
    free(in.items.items);
    ml_zip_close(in.zip);
    return status;
}
