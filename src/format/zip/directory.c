/* libzip reads through a source of ours. It has no call for where an entry lies, so we ask it for
 * the extra fields in the entry's own header, note where it looks for them, and read nothing. */
#include "format/zip/directory.h"

#include "base/checked.h"
#include "base/error.h"
#include "format/zip/end.h"
#include "format/zip/fork_guard.h"
#include "source/zip_header.h"

#include <errno.h>
#include <string.h>
#include <zip.h>

enum {
    TAIL_BYTES = 65 * ML_KIB, /* libzip seeks the end record behind a comment of up to 64 KiB */
    DIRECTORY_READ_BYTES = ML_MIB,
    LAST_ENTRIES_BYTES = ML_KIB
};

typedef struct feed {
    ml_lookahead *window;
    uint64_t size, position;
    bool probing; /* the next read is only noted */
    uint64_t probed;
    zip_error_t failure;
    maploc_error read_error; /* why a read failed, in more words than libzip keeps */
} feed;

/* libzip asks for one header at a time, and the source may be far away. */
static maploc_status read_ahead(feed *in, size_t nbytes) {
    uint64_t start = in->position - ml_min(in->position, LAST_ENTRIES_BYTES);
    uint64_t ahead = ml_max(ml_max(DIRECTORY_READ_BYTES, in->window->source->read_bytes), nbytes);
    uint64_t stop = ml_min(in->size, ml_add_saturating(in->position, ahead));
    ml_allow_forks();
    maploc_status status =
        ml_lookahead_hold(in->window, stop - start, start, NULL, &in->read_error);
    ml_hold_forks();
    return status;
}

static zip_int64_t serve_read(feed *in, unsigned char *data, zip_uint64_t length) {
    size_t nbytes = ml_min(length, in->size - in->position);
    if (in->probing || nbytes == 0) {
        in->probing = false;
        in->probed = in->position;
        memset(data, 0, nbytes);
    } else if ((!ml_lookahead_has(in->window, nbytes, in->position) && read_ahead(in, nbytes)) ||
               ml_lookahead_read(in->window, data, nbytes, in->position, &in->read_error)) {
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

static maploc_status list_entries(feed *in, zip_t *archive, ml_arena *arena, ml_zip_entry **entries,
                                  size_t *count, maploc_error *error) {
    *count = (size_t)zip_get_num_entries(archive, 0);
    *entries = ML_NEW(arena, ml_zip_entry, *count);
    if (!*entries) return ml_fail_memory(error);
    size_t done = 0;
    ml_hold_forks();
    while (done < *count && describe(in, archive, done, arena, &(*entries)[done])) done++;
    ml_allow_forks();
    return done == *count ? MAPLOC_OK : explain(in, zip_get_error(archive), error);
}

maploc_status ml_zip_read_directory(ml_lookahead *window, ml_arena *arena, ml_zip_entry **entries,
                                    size_t *count, maploc_error *error) {
    feed in = {.window = window, .size = window->source->size};
    size_t tail_bytes = ml_min(in.size, TAIL_BYTES);
    ML_TRY(ml_lookahead_hold(window, tail_bytes, in.size - tail_bytes, NULL, error));
    ML_TRY(ml_zip_refuse_joined(window, error));

    zip_error_init(&in.failure);
    zip_t *archive;
    maploc_status status = open_archive(&in, &archive, error);
    if (status == MAPLOC_OK) status = list_entries(&in, archive, arena, entries, count, error);
    if (archive) zip_discard(archive);
    return status;
}
