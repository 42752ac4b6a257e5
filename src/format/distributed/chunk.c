#include "format/distributed/chunk.h"

#include "base/checked.h"
#include "base/crc32.h"
#include "base/dtype.h"
#include "base/geometry.h"
#include "base/text.h"
#include "format/names.h"
#include "format/rebuild/storage_id.h"
#include "source/zip_header.h"
#include "source/zstd.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    METHOD_AT = 8,
    ZIP64_DESCRIPTOR_BYTES = 24,
    MOST_NAME_BYTES = 300,
    MOST_SMALL_ENTRIES = 16, /* before the elements */
    PORTION_BYTES = 8192     /* holds any of those */
};

typedef struct reader {
    const ml_record *record;
    const ml_chunk_ends *ends;
    maploc_verify verify;
    maploc_error *error;
    ml_record_reader stream;
    ml_reading reading; /* of the pickle alone */
    const maploc_value *root;
    ml_key key;    /* of the one storage */
    bool swapped;  /* as in ml_storage */
    bool has_crcs; /* torch.save writes all of them, or none */

    uint64_t portion_start;
    size_t portion_bytes;
    unsigned char *portion;
} reader;

typedef struct bytes {
    const unsigned char *start;
    size_t count;
} bytes;

static maploc_status damaged(const reader *in, const char *why) {
    ml_error_set(in->error, MAPLOC_ERROR_CORRUPT,
                 "the chunk at byte %" PRIu64 " %s: the file is damaged, or of another save than "
                 "the metadata. Copy the checkpoint again",
                 in->record->offset, why);
    in->error->position = (int64_t)in->record->offset;
    return MAPLOC_ERROR_CORRUPT;
}

static bool look_in(const unsigned char *start, uint64_t offset, size_t count, uint64_t at,
                    size_t least, bytes *found) {
    if (at < offset || !ml_within(at - offset, least, count)) return false;
    *found = (bytes){start + (at - offset), count - (at - offset)};
    return true;
}

/* Shows the zip from `at` on: `least` bytes or more. They last until the next call. */
static maploc_status look(reader *in, uint64_t at, size_t least, bytes *found) {
    const ml_record *record = in->record;
    const ml_chunk_ends *ends = in->ends;
    uint64_t tail_start = record->stored_size - ends->tail_bytes;
    if (!record->zstd && (look_in(ends->head, 0, ends->head_bytes, at, least, found) ||
                          look_in(ends->tail, tail_start, ends->tail_bytes, at, least, found)))
        return MAPLOC_OK;
    if (look_in(in->portion, in->portion_start, in->portion_bytes, at, least, found))
        return MAPLOC_OK;
    in->portion_start = at;
    in->portion_bytes =
        at < record->stored_size ? ml_min(PORTION_BYTES, record->stored_size - at) : 0;
    if (record->zstd)
        ML_TRY(ml_zstd_read(&in->stream, record, in->portion, PORTION_BYTES, at, &in->portion_bytes,
                            in->error));
    else if (in->portion_bytes > 0)
        ML_TRY(ml_source_read_until(record->source, in->portion, in->portion_bytes,
                                    record->offset + at, in->stream.stop, in->error));
    if (look_in(in->portion, at, in->portion_bytes, at, least, found)) return MAPLOC_OK;
    return damaged(in, "ends early");
}

/* Moves `at` past a header, and gives its name without the archive's folder. */
static maploc_status read_header(reader *in, uint64_t *at, char name[MOST_NAME_BYTES + 1]) {
    bytes header;
    ML_TRY(look(in, *at, ML_ZIP_HEADER_BYTES, &header));
    size_t length = ml_zip_header_bytes(header.start);
    size_t name_bytes = ml_zip_header_name_bytes(header.start);
    if (length == 0 || name_bytes > MOST_NAME_BYTES || header.start[METHOD_AT] != 0)
        return damaged(in, "is not as torch.save writes it");
    ML_TRY(look(in, *at, ML_ZIP_HEADER_BYTES + name_bytes, &header));
    const unsigned char *start = header.start + ML_ZIP_HEADER_BYTES, *end = start + name_bytes;
    const unsigned char *slash = memchr(start, '/', name_bytes);
    if (slash) start = slash + 1;
    memcpy(name, start, (size_t)(end - start));
    name[end - start] = '\0';
    *at += length;
    return MAPLOC_OK;
}

/* Finds the end of an entry by its descriptor, and moves `at` past that. */
static maploc_status read_small_entry(reader *in, uint64_t *at, bytes *entry) {
    bytes rest = {0};
    size_t length = 0;
    for (;; length++) {
        if (length + ZIP64_DESCRIPTOR_BYTES > PORTION_BYTES)
            return damaged(in, "is not that of a plain tensor");
        if (length + ZIP64_DESCRIPTOR_BYTES > rest.count)
            ML_TRY(look(in, *at, length + ZIP64_DESCRIPTOR_BYTES, &rest));
        if (ml_zip_describes(rest.start + length, length)) break;
    }
    const unsigned char *descriptor = rest.start + length;
    uint32_t crc = ml_zip_descriptor_crc(descriptor);
    if (crc && in->verify != MAPLOC_VERIFY_OFF && crc != ml_crc32(0, rest.start, length))
        return damaged(in, "has a wrong CRC in its description");
    in->has_crcs |= crc != 0;
    bool is_short = memcmp(descriptor + ML_ZIP_DESCRIPTOR_BYTES, ML_ZIP_HEADER_MARK, 4) == 0;
    *at += length + (is_short ? ML_ZIP_DESCRIPTOR_BYTES : ZIP64_DESCRIPTOR_BYTES);
    *entry = (bytes){rest.start, length};
    return MAPLOC_OK;
}

static maploc_status resolve(ml_rebuild *rebuild, ml_node *persistent, void *user) {
    reader *in = user;
    ml_storage_id id;
    ML_TRY(ml_storage_id_read(rebuild, persistent->id, &id));
    in->key = id.key;
    ml_storage storage = {.record = {.source = in->record->source, .size = id.stored.nbytes},
                          .saved = id.tag,
                          .dtype = id.stored.dtype};
    ML_TRY(ml_reading_add_storage(&in->reading, &storage, &id.stored.id, in->error));
    return ml_rebuild_set_stored(rebuild, persistent, &id.stored);
}

static maploc_status read_pickle(reader *in, bytes pickle) {
    ml_rebuild rebuild = {
        .reading = &in->reading, .error = in->error, .persistent = resolve, .user = in};
    maploc_value *root = NULL;
    maploc_status status = ml_rebuild_pickle(&rebuild, pickle.start, pickle.count, &root);
    ml_rebuild_free(&rebuild);
    if (status != MAPLOC_OK) return status;
    in->root = root;
    if (root->type == MAPLOC_VALUE_TENSOR && !root->tensor->quantization && in->key.length > 0 &&
        in->reading.catalog->storages.count == 1)
        return MAPLOC_OK;
    return ml_fail(in->error, MAPLOC_ERROR_UNSUPPORTED,
                   "its chunk is no plain tensor%s%.200s; make it one before it is saved",
                   root->type == MAPLOC_VALUE_OBJECT ? " but a " : "",
                   root->type == MAPLOC_VALUE_OBJECT ? root->text : "");
}

static bool is_text(bytes entry, const char *text) {
    return entry.count == strlen(text) && memcmp(entry.start, text, entry.count) == 0;
}

static maploc_status find_elements(reader *in, uint64_t *at) {
    in->swapped = ML_HOST_IS_BIG_ENDIAN;
    for (int i = 0; i < MOST_SMALL_ENTRIES; i++) {
        char name[MOST_NAME_BYTES + 1];
        ML_TRY(read_header(in, at, name));
        if (in->root && ml_starts_with(name, "data/") && strcmp(name + 5, in->key.text) == 0)
            return MAPLOC_OK;
        bytes entry = {0};
        ML_TRY(read_small_entry(in, at, &entry));
        if (!in->root && strcmp(name, "data.pkl") == 0) ML_TRY(read_pickle(in, entry));
        if (strcmp(name, "byteorder") != 0) continue;
        if (!is_text(entry, "big") && !is_text(entry, "little"))
            return damaged(in, "has an unknown byte order");
        in->swapped = is_text(entry, "big") != ML_HOST_IS_BIG_ENDIAN;
    }
    return damaged(in, "has no elements");
}

static maploc_status check_view(const reader *in, const maploc_tensor *view) {
    const ml_chunk *chunk = in->record->chunk;
    if (view->dtype == chunk->dtype && ml_shape_fits(chunk->ndim, chunk->shape, view))
        return MAPLOC_OK;
    damaged(in, "is not the one that the metadata describes");
    ml_error_append(in->error, ". It is %s %s, and should be %s %s", maploc_dtype_name(view->dtype),
                    ml_shape_name(view).text, maploc_dtype_name(chunk->dtype),
                    ml_lengths_name(chunk->ndim, chunk->shape).text);
    return MAPLOC_ERROR_CORRUPT;
}

/* The elements are `nbytes` from `at` on. */
static maploc_status make_record(reader *in, uint64_t at, uint64_t nbytes,
                                 ml_opened_chunk *opened) {
    ml_record *made = &opened->record;
    *made = *in->record;
    made->chunk = NULL;
    made->size = nbytes;
    if (made->zstd) {
        /* The limit on compressed bytes has counted the tensor's, and a view may hide many more. */
        if (nbytes > in->record->size && nbytes / ML_KIB > made->stored_size)
            return damaged(in, "has far more elements than its tensor");
        made->lead = (uint32_t)at;
        made->crc = in->has_crcs && nbytes > 0;
        made->late_crc = &opened->late_crc;
        return MAPLOC_OK;
    }
    made->offset += at;
    made->stored_size = nbytes;
    bytes descriptor;
    ML_TRY(look(in, at + nbytes, ML_ZIP_DESCRIPTOR_BYTES, &descriptor));
    if (!ml_zip_describes(descriptor.start, nbytes))
        return damaged(in, "has another length than it says");
    made->crc = ml_zip_descriptor_crc(descriptor.start);
    return MAPLOC_OK;
}

static maploc_status read_chunk(reader *in, ml_opened_chunk *opened) {
    uint64_t at = 0;
    ML_TRY(find_elements(in, &at));
    ml_catalog *catalog = in->reading.catalog;
    ml_entry entry = {.tensor.name = in->record->chunk->name};
    ML_TRY(ml_describe_view(catalog, in->root->tensor, &entry, in->error));
    const maploc_tensor *view = &entry.tensor;
    ML_TRY(check_view(in, view));
    opened->first = (uint64_t)view->offset;
    opened->row_major = view->contiguous;
    opened->swap = in->swapped && maploc_dtype_size(view->dtype) > 1;
    opened->conjugate = entry.conjugate;
    opened->negate = entry.negate;
    for (size_t i = 0; i < view->ndim; i++) opened->stride[i] = view->stride[i];
    return make_record(in, at, catalog->storages.items[0].record.size, opened);
}

maploc_status ml_open_saved_chunk(const ml_record *record, const ml_chunk_ends *ends,
                                  maploc_verify verify, const ml_stop *stop,
                                  ml_opened_chunk *opened, maploc_error *error) {
    maploc_index *index = calloc(1, sizeof *index);
    if (!index || ml_catalog_new("", &index->catalog, error) != MAPLOC_OK) {
        ml_index_release(index);
        return ml_fail_memory(error);
    }
    unsigned char portion[PORTION_BYTES];
    maploc_options options = {.max_dims = ml_max(record->chunk->ndim, ML_MOST_AXES)};
    reader in = {.record = record,
                 .ends = ends,
                 .verify = verify,
                 .error = error,
                 .stream = {.stop = stop, .wants_only_start = true},
                 .reading = {.index = index,
                             .catalog = index->catalog,
                             .arena = &index->catalog->arena,
                             .options = &options},
                 .portion = portion};
    ml_limits_set(&in.reading.limits, &options, 0);
    maploc_status status = read_chunk(&in, opened);
    ml_record_reader_free(&in.stream);
    ml_index_release(index);
    return status;
}
