/* libzip reads through a callback of ours, the feed. It has no call that tells where an entry lies.
 * So we probe: we ask it for the extra fields in the entry's own header, note where it looks for
 * them, and give it zeros.
 *
 * An archive that ends as PyTorch's do is fed in batches (batch.h). Any other is fed whole, and so
 * is one with a fault in a batch, so that libzip alone decides what is refused. */
#include "format/zip/directory.h"

#include "base/checked.h"
#include "base/error.h"
#include "format/zip/batch.h"
#include "format/zip/fork_guard.h"
#include "source/zip_header.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <zip.h>

enum {
    TAIL_BYTES = 65 * ML_KIB, /* libzip seeks the end record behind a comment of up to 64 KiB */
    DIRECTORY_READ_BYTES = ML_MIB,
    LAST_ENTRIES_BYTES = ML_KIB /* read with the directory: see ml_zip_read_directory */
};

typedef struct feed {
    ml_lookahead *window;
    uint64_t size, position;
    bool probing; /* the next read is only noted */
    uint64_t probed;
    zip_error_t failure;
    maploc_error read_error; /* why a read failed, in more words than libzip keeps */
} feed;

/* Brings a part of the directory into the window. Much more is read with it, since each read of a
 * remote file is a round trip. */
static maploc_status hold(ml_lookahead *window, size_t nbytes, uint64_t offset,
                          const unsigned char **bytes, maploc_error *error) {
    if (!ml_lookahead_has(window, nbytes, offset)) {
        uint64_t start = offset - ml_min(offset, LAST_ENTRIES_BYTES);
        uint64_t ahead = ml_max(ml_max(DIRECTORY_READ_BYTES, window->source->read_bytes), nbytes);
        uint64_t stop = ml_min(window->source->size, ml_add_saturating(offset, ahead));
        ML_TRY(ml_lookahead_hold(window, stop - start, start, NULL, error));
    }
    return ml_lookahead_hold(window, nbytes, offset, bytes, error);
}

/* For libzip. A read of the source may be the user's callback, which may fork. */
static maploc_status fetch(feed *in, unsigned char *data, size_t nbytes) {
    const unsigned char *bytes;
    bool reads = !ml_lookahead_has(in->window, nbytes, in->position);
    if (reads) ml_allow_forks();
    maploc_status status = hold(in->window, nbytes, in->position, &bytes, &in->read_error);
    if (reads) ml_hold_forks();
    if (status == MAPLOC_OK) memcpy(data, bytes, nbytes);
    return status;
}

static zip_int64_t serve_read(feed *in, unsigned char *data, zip_uint64_t length) {
    size_t nbytes = ml_min(length, in->size - in->position);
    if (in->probing || nbytes == 0) {
        in->probing = false;
        in->probed = in->position;
        memset(data, 0, nbytes);
    } else if (fetch(in, data, nbytes) != MAPLOC_OK) {
        zip_error_set(&in->failure, ZIP_ER_READ, 0);
        return -1;
    } else if (in->position + nbytes == in->size) {
        ml_zip_prepare_tail(data, nbytes, in->position);
    } else if (nbytes == ML_ZIP_DIRECTORY_HEADER_BYTES &&
               memcmp(data, ML_ZIP_DIRECTORY_MARK, 4) == 0) {
        ml_zip_clear_utf8_flag(data);
    }
    in->position += nbytes;
    return (zip_int64_t)nbytes;
}

static zip_int64_t serve_seek(feed *in, void *data, zip_uint64_t length) {
    zip_int64_t position =
        zip_source_seek_compute_offset(in->position, in->size, data, length, &in->failure);
    if (position < 0) return -1;
    in->position = (uint64_t)position;
    return 0;
}

static zip_int64_t serve(void *user, void *data, zip_uint64_t length, zip_source_cmd_t command) {
    feed *in = user;
    switch (command) {
    case ZIP_SOURCE_READ: return serve_read(in, data, length);
    case ZIP_SOURCE_SEEK: return serve_seek(in, data, length);
    case ZIP_SOURCE_TELL: return (zip_int64_t)in->position;
    case ZIP_SOURCE_ERROR: return zip_error_to_data(&in->failure, data, length);
    case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_SEEKABLE;
    case ZIP_SOURCE_STAT:
        ((zip_stat_t *)data)->size = in->size;
        ((zip_stat_t *)data)->valid |= ZIP_STAT_SIZE;
        return sizeof(zip_stat_t);
    default: return 0; /* open, close and free */
    }
}

/* Turns libzip's failure into ours. */
static maploc_status explain(const feed *in, zip_error_t *cause, maploc_error *error) {
    if (in->read_error.code != MAPLOC_OK) {
        *error = in->read_error;
        return error->code;
    }
    int code = zip_error_code_zip(cause);
    if (code == ZIP_ER_MEMORY) return ml_fail_memory(error);
#ifdef ZIP_ER_TRUNCATED_ZIP
    if (code == ZIP_ER_TRUNCATED_ZIP) code = ZIP_ER_NOZIP;
#endif
    if (code == ZIP_ER_NOZIP) return ml_zip_refuse_endless(in->window, error);
    return ml_fail(
        error, MAPLOC_ERROR_CORRUPT,
        "the zip archive is truncated or damaged (libzip: %s); download or copy it again",
        zip_error_strerror(cause));
}

/* `*archive` may be set after a failure too. */
static maploc_status open_archive(feed *in, zip_t **archive, maploc_error *error) {
    zip_error_t cause;
    zip_error_init(&cause);
    zip_error_init(&in->failure);
    zip_source_t *source = zip_source_function_create(serve, in, &cause);
    ml_hold_forks();
    errno = 0;
    /* Not ZIP_CHECKCONS: with it, some versions refuse what PyTorch writes. */
    *archive = source ? zip_open_from_source(source, ZIP_RDONLY, &cause) : NULL;
    /* Some versions take a directory that they had no memory for as none at all. */
    if (!*archive && errno == ENOMEM) zip_error_set(&cause, ZIP_ER_MEMORY, 0);
    ml_allow_forks();
    if (!*archive) zip_source_free(source);
    /* libzip may get past a failed read by taking other bytes for the directory. */
    bool failed = !*archive || in->read_error.code != MAPLOC_OK;
    maploc_status status = failed ? explain(in, &cause, error) : MAPLOC_OK;
    zip_error_fini(&cause);
    return status;
}

/* False if libzip has failed, with the cause in the archive. */
static bool describe(feed *in, zip_t *archive, size_t position, ml_arena *arena,
                     ml_zip_entry *entry) {
    zip_stat_t facts;
    if (zip_stat_index(archive, position, ZIP_FL_ENC_RAW, &facts) != 0) return false;
    size_t length = strlen(facts.name);
    char *name = ml_arena_text(arena, facts.name, length);
    if (!name) {
        zip_error_set(zip_get_error(archive), ZIP_ER_MEMORY, 0);
        return false;
    }
    *entry = (ml_zip_entry){.name = name,
                            .name_length = (uint32_t)length,
                            .size = facts.size,
                            .stored_size = facts.comp_size,
                            .crc = facts.crc,
                            .method = facts.comp_method,
                            .encrypted = facts.encryption_method != ZIP_EM_NONE};
    for (char *at = name; (at = strchr(at, '\\')); entry->had_backslash = true) *at = '/';

    in->probing = true;
    bool found = zip_file_extra_fields_count(archive, position, ZIP_FL_LOCAL) >= 0;
    entry->header = found ? in->probed - ML_ZIP_HEADER_LENGTHS_AT : UINT64_MAX;
    return found || zip_error_code_zip(zip_get_error(archive)) != ZIP_ER_MEMORY;
}

static maploc_status describe_all(feed *in, zip_t *archive, ml_arena *arena, ml_zip_entry *entries,
                                  size_t count, maploc_error *error) {
    size_t done = 0;
    ml_hold_forks();
    while (done < count && describe(in, archive, done, arena, &entries[done])) done++;
    ml_allow_forks();
    return done == count ? MAPLOC_OK : explain(in, zip_get_error(archive), error);
}

static maploc_status read_whole(ml_lookahead *window, ml_zip_directory *directory,
                                maploc_error *error) {
    feed in = {.window = window, .size = window->source->size};
    zip_t *archive;
    maploc_status status = open_archive(&in, &archive, error);
    if (status == MAPLOC_OK) {
        size_t count = directory->count = (size_t)zip_get_num_entries(archive, 0);
        ml_zip_entry *entries = directory->entries = ML_NEW(&directory->arena, ml_zip_entry, count);
        status = entries ? describe_all(&in, archive, &directory->arena, entries, count, error)
                         : ml_fail_memory(error);
    }
    if (archive) zip_discard(archive);
    return status;
}

/* Adds the batch's entries to the directory. A batch that libzip refuses adds none. */
static maploc_status read_batch(const ml_zip_batch *batch, uint64_t file_bytes,
                                ml_zip_directory *directory, maploc_error *error) {
    ml_source source = {.memory = batch->archive, .size = batch->place.nbytes + ML_ZIP_END_BYTES};
    feed in = {.window = &(ml_lookahead){.source = &source}, .size = source.size};
    zip_t *archive;
    maploc_status status = open_archive(&in, &archive, error);
    in.size = file_bytes; /* only probes follow, and they are of places in the file */
    if (status == MAPLOC_OK)
        status = describe_all(&in, archive, &directory->arena,
                              directory->entries + directory->count, batch->place.count, error);
    if (archive) zip_discard(archive);
    if (status == MAPLOC_OK) directory->count += batch->place.count;
    if (status != MAPLOC_ERROR_CORRUPT) return status;
    ml_error_clear(error);
    return MAPLOC_OK;
}

/* Leaves `*done` false where the archive has to be fed whole. */
static maploc_status read_batches(ml_lookahead *window, ml_zip_batch *batch,
                                  ml_zip_directory *directory, bool *done, maploc_error *error) {
    unsigned char end[ML_ZIP_END_BYTES];
    uint64_t size = window->source->size;
    if (size < sizeof end) return MAPLOC_OK;
    ML_TRY(ml_lookahead_read(window, end, sizeof end, size - sizeof end, error));
    ml_zip_place place;
    if (!ml_zip_get_place(end, size - sizeof end, &place) || place.count == 0 ||
        place.count > place.nbytes / ML_ZIP_DIRECTORY_HEADER_BYTES)
        return MAPLOC_OK;
    directory->entries = ML_NEW(&directory->arena, ml_zip_entry, place.count);
    if (!directory->entries) return ml_fail_memory(error);

    for (uint64_t at = 0; at < place.nbytes; at += batch->place.nbytes) {
        const unsigned char *headers;
        size_t nbytes = ml_min(place.nbytes - at, ML_ZIP_BATCH_BYTES), before = directory->count;
        ML_TRY(hold(window, nbytes, place.start + at, &headers, error));
        if (!ml_zip_make_batch(batch, headers, nbytes, end) ||
            batch->place.count > place.count - before)
            return MAPLOC_OK;
        ML_TRY(read_batch(batch, size, directory, error));
        if (directory->count == before) return MAPLOC_OK;
    }
    *done = directory->count == place.count;
    return MAPLOC_OK;
}

maploc_status ml_zip_read_directory(ml_lookahead *window, ml_zip_directory *directory,
                                    maploc_error *error) {
    uint64_t size = window->source->size;
    size_t tail_bytes = ml_min(size, TAIL_BYTES);
    ML_TRY(ml_lookahead_hold(window, tail_bytes, size - tail_bytes, NULL, error));
    ML_TRY(ml_zip_refuse_joined(window, error));

    ml_zip_batch *batch = malloc(sizeof *batch);
    if (!batch) return ml_fail_memory(error);
    bool done = false;
    maploc_status status = read_batches(window, batch, directory, &done, error);
    free(batch);
    if (status != MAPLOC_OK || done) return status;
    ml_arena_free(&directory->arena);
    return read_whole(window, directory, error);
}
