/* libzip reads the directory through a source of ours. It has no call for where an entry lies, so
 * we ask it for the extra fields in the entry's own header, and note where it looks for them. That
 * is much cheaper than having it open the entry. */
#include "format/zip.h"

#include "base/bytes.h"
#include "base/checked.h"
#include "base/crc32.h"
#include "format/lookahead.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <zip.h>

enum {
    DEFLATE_BEST_RATIO = 1032,
    LOCAL_LENGTHS_AT = 26, /* in the header before an entry: of its name and its extra fields */
    LOCAL_HEADER_BYTES = 30,
    LOCATOR_BYTES = 20, /* of the zip64 locator, which stands right before the end record */
    MOST_END_RECORDS = 8
};

struct ml_zip {
    zip_t *archive;
    ml_limits *limits;
    maploc_verify verify;
    const char *folder, **names;
    ml_table entries;  /* by their names within the folder, but for the numbered ones */
    size_t *numbered;  /* for each N below `count`: 0, or one more than the entry "data/N" */
    uint64_t *offsets; /* of each entry's data; 0 until its header has been read */
    size_t count;
    ml_arena arena;

    ml_lookahead window;
    uint64_t position;
    bool probing; /* the next read is only noted */
    uint64_t probed;
    zip_error_t source_error;
    maploc_error read_error; /* why the source failed, in more words than libzip keeps */
};

/* ---- The source ---- */

/* libzip reads a whole directory for each end record near the end of the file, and there is room
 * for thousands. So it gets to see only the last few. */
static void hide_early_ends(char *tail, size_t nbytes) {
    size_t seen = 0;
    size_t at = nbytes < 8 ? 0 : nbytes - 7;
    for (const char *found; (found = memrchr(tail, 'P', at));) {
        at = (size_t)(found - tail);
        if (memcmp(found, "PK\5\6", 4) != 0) continue;
        bool located = at >= LOCATOR_BYTES && memcmp(tail + at - LOCATOR_BYTES, "PK\6\7", 4) == 0;
        bool on_first_disk = memcmp(tail + at + 4, "\0\0\0\0", 4) == 0;
        if ((located || on_first_disk) && ++seen > MOST_END_RECORDS) tail[at] = 0;
    }
}

static zip_int64_t serve_read(ml_zip *zip, void *data, zip_uint64_t length) {
    size_t nbytes = ml_min(length, zip->window.source->size - zip->position);
    if (zip->probing) {
        zip->probing = false;
        zip->probed = zip->position;
        memset(data, 0, nbytes);
    } else if (ml_lookahead_read(&zip->window, data, nbytes, zip->position, &zip->read_error)) {
        zip_error_set(&zip->source_error, ZIP_ER_READ, 0);
        return -1;
    }
    zip->position += nbytes;
    if (!zip->archive && zip->position == zip->window.source->size) hide_early_ends(data, nbytes);
    return (zip_int64_t)nbytes;
}

static zip_int64_t serve_seek(ml_zip *zip, void *data, zip_uint64_t length) {
    zip_int64_t position = zip_source_seek_compute_offset(zip->position, zip->window.source->size,
                                                          data, length, &zip->source_error);
    if (position < 0) return -1;
    zip->position = (uint64_t)position;
    return 0;
}

static zip_int64_t serve(void *user, void *data, zip_uint64_t length, zip_source_cmd_t command) {
    ml_zip *zip = user;
    switch (command) {
    case ZIP_SOURCE_READ: return serve_read(zip, data, length);
    case ZIP_SOURCE_SEEK: return serve_seek(zip, data, length);
    case ZIP_SOURCE_TELL: return (zip_int64_t)zip->position;
    case ZIP_SOURCE_ERROR: return zip_error_to_data(&zip->source_error, data, length);
    case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_SEEKABLE;
    case ZIP_SOURCE_STAT:
        ((zip_stat_t *)data)->size = zip->window.source->size;
        ((zip_stat_t *)data)->valid |= ZIP_STAT_SIZE;
        return sizeof(zip_stat_t);
    default: return 0; /* open, close and free */
    }
}

/* Turns libzip's failure into ours. */
static maploc_status explain(const ml_zip *zip, zip_error_t *cause, maploc_error *error) {
    if (zip->read_error.code != MAPLOC_OK) {
        *error = zip->read_error;
        return error->code;
    }
    if (zip_error_code_zip(cause) == ZIP_ER_MEMORY) return ml_fail_memory(error);
    if (zip_error_code_zip(cause) == ZIP_ER_NOZIP)
        return ml_fail(error, MAPLOC_ERROR_CORRUPT,
                       "the zip archive is truncated or its end is damaged: its %" PRIu64
                       " bytes do not end with a directory; download or copy it again",
                       zip->window.source->size);
    return ml_fail(
        error, MAPLOC_ERROR_CORRUPT,
        "the zip archive is truncated or damaged (libzip: %s); download or copy it again",
        zip_error_strerror(cause));
}

static maploc_status open_archive(ml_zip *zip, maploc_error *error) {
    zip_error_t cause;
    zip_error_init(&cause);
    zip_source_t *source = zip_source_function_create(serve, zip, &cause);
    errno = 0;
    /* Not ZIP_CHECKCONS: with it, some versions refuse what PyTorch writes. */
    zip->archive = source ? zip_open_from_source(source, ZIP_RDONLY, &cause) : NULL;
    /* Some versions take a directory that they had no memory for as none at all. */
    if (!zip->archive && errno == ENOMEM) zip_error_set(&cause, ZIP_ER_MEMORY, 0);
    if (!zip->archive) zip_source_free(source);
    /* libzip may get past a failed read by taking other bytes for the directory. */
    bool failed = !zip->archive || zip->read_error.code != MAPLOC_OK;
    maploc_status status = failed ? explain(zip, &cause, error) : MAPLOC_OK;
    zip_error_fini(&cause);
    return status;
}

/* ---- Names ---- */

size_t ml_zip_count(const ml_zip *zip) {
    return zip->count;
}

const char *ml_zip_name(const ml_zip *zip, size_t entry) {
    return zip->names[entry];
}

/* Some Windows tools write backslashes. NULL when out of memory. */
static const char *name_with_slashes(ml_zip *zip, size_t entry) {
    const char *name = zip_get_name(zip->archive, entry, ZIP_FL_ENC_RAW);
    if (!name) return "";
    if (!strchr(name, '\\')) return name;
    char *copy = ml_arena_text(&zip->arena, name, strlen(name));
    for (char *at = copy; at && (at = strchr(at, '\\'));) *at = '/';
    return copy;
}

/* The length of the folder in which `name` is `leaf`, or ML_NOT_FOUND. */
static size_t folder_length(const char *name, const char *leaf) {
    size_t length = strlen(name), leaf_length = strlen(leaf), start = length - leaf_length;
    if (length < leaf_length || memcmp(name + start, leaf, leaf_length) != 0) return ML_NOT_FOUND;
    return start == 0 || name[start - 1] == '/' ? start : ML_NOT_FOUND;
}

bool ml_zip_holds(const ml_zip *zip, const char *leaf) {
    for (size_t i = 0; i < zip->count; i++)
        if (folder_length(zip->names[i], leaf) != ML_NOT_FOUND) return true;
    return false;
}

/* The outermost entry called `leaf`, if all others of that name lie below its folder; else NULL. */
static const char *find_outermost(const ml_zip *zip, const char *leaf) {
    const char *outermost = NULL;
    size_t shortest = ML_NOT_FOUND, found = 0;
    for (size_t i = 0; i < zip->count; i++) {
        size_t length = folder_length(zip->names[i], leaf);
        found += length != ML_NOT_FOUND;
        if (length >= shortest) continue;
        outermost = zip->names[i];
        shortest = length;
    }
    for (size_t i = 0; found > 1 && i < zip->count; i++)
        if (folder_length(zip->names[i], leaf) != ML_NOT_FOUND &&
            strncmp(zip->names[i], outermost, shortest) != 0)
            return NULL;
    return outermost;
}

/* Nearly all entries have such a name, and an array finds them far sooner than a table. */
static size_t *numbered_slot(const ml_zip *zip, const char *name) {
    if (!zip->numbered || strncmp(name, "data/", strlen("data/")) != 0) return NULL;
    const char *first = name + strlen("data/"), *at = first;
    size_t number = 0;
    while (*at >= '0' && *at <= '9' && number < zip->count)
        number = 10 * number + (size_t)(*at++ - '0');
    bool plain = at > first && !*at && (*first != '0' || at == first + 1);
    return plain && number < zip->count ? &zip->numbered[number] : NULL;
}

/* Folders and the format's version say nothing of what a checkpoint holds. */
static bool may_repeat(const char *name) {
    size_t length = strlen(name);
    return length == 0 || name[length - 1] == '/' || strcmp(name, "version") == 0;
}

static maploc_status index_folder(ml_zip *zip, maploc_error *error) {
    const char *const *names = zip->names;
    size_t count = zip->count;
    zip->numbered = ML_NEW(&zip->arena, size_t, count);
    if (!zip->numbered) return ml_fail_memory(error);
    size_t start = strlen(zip->folder);
    for (size_t i = 0; i < count; i++) {
        if (strncmp(names[i], zip->folder, start) != 0) continue;
        const char *name = names[i] + start;
        size_t *slot = numbered_slot(zip, name);
        if (slot && !*slot) *slot = i + 1;
        size_t first = slot ? *slot - 1 : ml_table_add(&zip->entries, name, strlen(name), i);
        if (first == ML_NOT_FOUND) return ml_fail_memory(error);
        if (first != i && !may_repeat(name))
            return ml_fail(error, MAPLOC_ERROR_CORRUPT,
                           "the zip archive has duplicate entries called \"%.300s\", so readers "
                           "may differ on what it holds; get it again from a source you trust",
                           names[i]);
    }
    return MAPLOC_OK;
}

static maploc_status index_names(ml_zip *zip, maploc_error *error) {
    size_t count = zip->count = (size_t)zip_get_num_entries(zip->archive, 0);
    const char **names = zip->names = ML_NEW(&zip->arena, const char *, count);
    zip->offsets = ML_NEW(&zip->arena, uint64_t, count);
    if (!names || !zip->offsets) return ml_fail_memory(error);
    for (size_t i = 0; i < count; i++) {
        names[i] = name_with_slashes(zip, i);
        if (!names[i]) return ml_fail_memory(error);
    }
    return MAPLOC_OK;
}

maploc_status ml_zip_enter(ml_zip *zip, const char *leaf, maploc_error *error) {
    if (zip->folder && ml_zip_find(zip, leaf) != ML_NOT_FOUND) return MAPLOC_OK;
    ml_table_free(&zip->entries);
    zip->entries = (ml_table){0};
    zip->numbered = NULL;
    zip->folder = NULL;
    const char *outermost = find_outermost(zip, leaf);
    if (!outermost) return MAPLOC_OK;
    zip->folder = ml_arena_text(&zip->arena, outermost, folder_length(outermost, leaf));
    return zip->folder ? index_folder(zip, error) : ml_fail_memory(error);
}

const char *ml_zip_folder(const ml_zip *zip) {
    return zip->folder;
}

size_t ml_zip_find(const ml_zip *zip, const char *name) {
    const size_t *slot = numbered_slot(zip, name);
    if (slot) return *slot ? *slot - 1 : ML_NOT_FOUND;
    return ml_table_find(&zip->entries, name, strlen(name));
}

maploc_status ml_zip_open(const ml_source *source, ml_limits *limits, maploc_verify verify,
                          ml_zip **zip, maploc_error *error) {
    *zip = calloc(1, sizeof **zip);
    if (!*zip) return ml_fail_memory(error);
    (*zip)->limits = limits;
    (*zip)->verify = verify;
    (*zip)->window.source = source;
    zip_error_init(&(*zip)->source_error);
    maploc_status status = open_archive(*zip, error);
    if (status == MAPLOC_OK) status = index_names(*zip, error);
    if (status == MAPLOC_OK) return MAPLOC_OK;
    ml_zip_close(*zip);
    *zip = NULL;
    return status;
}

void ml_zip_close(ml_zip *zip) {
    if (!zip) return;
    if (zip->archive) zip_discard(zip->archive);
    ml_table_free(&zip->entries);
    ml_arena_free(&zip->arena);
    ml_lookahead_free(&zip->window);
    free(zip);
}

/* ---- Entries ---- */

static maploc_status fail_in_libzip(const ml_zip *zip, maploc_error *error) {
    return explain(zip, zip_get_error(zip->archive), error);
}

static maploc_status fail_entry(const ml_zip *zip, size_t entry, const char *why,
                                maploc_error *error) {
    return ml_fail(error, MAPLOC_ERROR_CORRUPT,
                   "the zip entry \"%.300s\" %s; download or copy the file again",
                   ml_zip_name(zip, entry), why);
}

static maploc_status check_method(const ml_zip *zip, size_t entry, const zip_stat_t *facts,
                                  maploc_error *error) {
    if (facts->encryption_method != ZIP_EM_NONE)
        return ml_fail(error, MAPLOC_ERROR_UNSUPPORTED,
                       "the zip entry \"%.300s\" is encrypted; zip it again without a password",
                       ml_zip_name(zip, entry));
    if (facts->comp_method != ZIP_CM_STORE && facts->comp_method != ZIP_CM_DEFLATE)
        return ml_fail(error, MAPLOC_ERROR_UNSUPPORTED,
                       "the zip entry \"%.300s\" is compressed with method %u, and only deflate is "
                       "read; unpack the archive and zip it again with \"zip -r -0\"",
                       ml_zip_name(zip, entry), (unsigned)facts->comp_method);
    bool possible = facts->comp_method == ZIP_CM_STORE
                        ? facts->size == facts->comp_size
                        : facts->size / DEFLATE_BEST_RATIO <= facts->comp_size;
    return possible ? MAPLOC_OK : fail_entry(zip, entry, "has impossible sizes", error);
}

/* No CRC covers the directory, and a damaged name there could hide an entry that matters. Where the
 * directory has a name in UTF-8 and the header in a code page, their lengths differ. */
static maploc_status check_name(ml_zip *zip, size_t entry, uint64_t start, size_t length,
                                maploc_error *error) {
    const char *name = ml_zip_name(zip, entry);
    bool comparable = length == strlen(name), same = true, ascii = true;
    char own[64];
    for (size_t at = 0; at < length; at++) {
        if (at % sizeof own == 0)
            ML_TRY(ml_lookahead_read(&zip->window, own, ml_min(sizeof own, length - at), start + at,
                                     error));
        char letter = own[at % sizeof own];
        ascii &= (unsigned char)letter < 0x80;
        same &= comparable && (letter == name[at] || (letter == '\\' && name[at] == '/'));
    }
    if (comparable ? same : !ascii) return MAPLOC_OK;
    return fail_entry(zip, entry, "is damaged: its own header gives it another name", error);
}

static maploc_status read_header(ml_zip *zip, size_t entry, maploc_error *error) {
    if (zip->offsets[entry]) return MAPLOC_OK;
    zip->probing = true;
    zip_int16_t fields = zip_file_extra_fields_count(zip->archive, entry, ZIP_FL_LOCAL);
    zip->probing = false;
    if (fields < 0) return fail_in_libzip(zip, error);
    unsigned char header[LOCAL_HEADER_BYTES];
    uint64_t start = zip->probed - LOCAL_LENGTHS_AT;
    ML_TRY(ml_lookahead_read(&zip->window, header, sizeof header, start, error));
    if (memcmp(header, "PK\3\4", 4) != 0)
        return fail_entry(zip, entry, "has a damaged header", error);
    size_t name_length = ml_little_endian(header + LOCAL_LENGTHS_AT, 2);
    if (zip->verify != MAPLOC_VERIFY_OFF)
        ML_TRY(check_name(zip, entry, start + sizeof header, name_length, error));
    zip->offsets[entry] =
        start + sizeof header + name_length + ml_little_endian(header + LOCAL_LENGTHS_AT + 2, 2);
    return MAPLOC_OK;
}

maploc_status ml_zip_check_names(ml_zip *zip, maploc_error *error) {
    for (size_t i = 0; zip->verify != MAPLOC_VERIFY_OFF && i < zip->count; i++)
        ML_TRY(read_header(zip, i, error));
    return MAPLOC_OK;
}

maploc_status ml_zip_record(ml_zip *zip, size_t entry, ml_record *record, maploc_error *error) {
    zip_stat_t facts;
    if (zip_stat_index(zip->archive, entry, ZIP_FL_ENC_RAW, &facts) != 0)
        return fail_in_libzip(zip, error);
    ML_TRY(check_method(zip, entry, &facts, error));
    *record = (ml_record){.source = zip->window.source};
    if (facts.size == 0) return MAPLOC_OK;
    record->size = facts.size;
    record->stored_size = facts.comp_size;
    record->crc = facts.crc;
    record->deflated = facts.comp_method == ZIP_CM_DEFLATE;
    if (record->deflated)
        ML_TRY(ml_limit_spend(zip->limits, ML_LIMIT_INFLATED_BYTES, record->size, error));
    ML_TRY(read_header(zip, entry, error));
    record->offset = zip->offsets[entry];
    if (ml_within(record->offset, record->stored_size, record->source->size)) return MAPLOC_OK;
    return fail_entry(zip, entry, "is truncated: it reaches past the end of the file", error);
}

maploc_status ml_zip_load(ml_zip *zip, size_t entry, char **data, size_t *nbytes,
                          maploc_error *error) {
    *data = NULL;
    ml_record record = {0};
    ML_TRY(ml_zip_record(zip, entry, &record, error));
    ML_TRY(ml_limit_check(zip->limits, ML_LIMIT_PICKLE_BYTES, record.size, error));
    ML_TRY(ml_record_load(&record, data, error));
    *nbytes = record.size;
    if (record.crc == 0 || zip->verify == MAPLOC_VERIFY_OFF) return MAPLOC_OK;
    uint32_t found = ml_crc32(0, *data, record.size);
    if (found == record.crc) return MAPLOC_OK;
    free(*data);
    *data = NULL;
    return ml_record_fail_crc(&record, found, "record", ml_zip_name(zip, entry), error);
}
