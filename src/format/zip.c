#include "format/zip.h"

#include "base/checked.h"
#include "base/crc32.h"
#include "format/zip/predict.h"
#include "source/zip_header.h"

#include <stdlib.h>
#include <string.h>

enum {
    DEFLATE_BEST_RATIO = 1032,
    SMALL_ENTRY_BYTES = ML_KIB,
    NEIGHBOURS_BYTES = 2 * ML_KIB
};

/* What is known of an entry's own header, which stands before its data. */
typedef struct header {
    uint32_t nbytes; /* 0 until it has been read */
    bool deferred;   /* a predicted record was given out, whose user reads it */
} header;

struct ml_zip {
    ml_limits *limits;
    maploc_verify verify;
    ml_arena arena;
    ml_zip_directory own; /* empty if it was opened with a kept directory */
    const ml_zip_entry *entries;
    header *headers;
    size_t count;

    const char *folder;
    ml_table named;   /* entries by their names within the folder, but for the numbered ones */
    size_t *numbered; /* for each N below `count`: 0, or one more than the entry "data/N" */

    bool predictable;    /* see predict.h; false once a header has differed from its prediction */
    bool confirmed;      /* a header has been read that was as predicted */
    ml_lookahead end;    /* on the directory, and the entries just before it */
    ml_lookahead window; /* on any other header */
};

maploc_status ml_zip_open_with(const ml_zip_directory *kept, const ml_source *source,
                               ml_limits *limits, maploc_verify verify, ml_zip **zip,
                               maploc_error *error) {
    ml_zip *made = *zip = calloc(1, sizeof *made);
    if (!made) return ml_fail_memory(error);
    made->limits = limits;
    made->verify = verify;
    made->end.source = made->window.source = source;
    ml_zip_directory *own = &made->own;
    maploc_status status = kept ? MAPLOC_OK : ml_zip_read_directory(&made->end, own, error);
    made->entries = (kept ? kept : own)->entries;
    made->count = (kept ? kept : own)->count;
    if (status == MAPLOC_OK && !(made->headers = ML_NEW(&made->arena, header, made->count)))
        status = ml_fail_memory(error);
    if (status == MAPLOC_OK) {
        made->predictable = ml_zip_is_predictable(made->entries, made->count);
        return MAPLOC_OK;
    }
    ml_zip_close(made);
    *zip = NULL;
    return status;
}

maploc_status ml_zip_open(const ml_source *source, ml_limits *limits, maploc_verify verify,
                          ml_zip **zip, maploc_error *error) {
    return ml_zip_open_with(NULL, source, limits, verify, zip, error);
}

void ml_zip_close_to_directory(ml_zip *zip, ml_zip_directory *kept) {
    *kept = zip->own;
    zip->own = (ml_zip_directory){0};
    ml_zip_close(zip);
}

void ml_zip_close(ml_zip *zip) {
    if (!zip) return;
    ml_arena_free(&zip->own.arena);
    ml_table_free(&zip->named);
    ml_arena_free(&zip->arena);
    ml_lookahead_free(&zip->end);
    ml_lookahead_free(&zip->window);
    free(zip);
}

/* ---- Names ---- */

size_t ml_zip_count(const ml_zip *zip) {
    return zip->count;
}

const char *ml_zip_name(const ml_zip *zip, size_t entry) {
    return zip->entries[entry].name;
}

/* The length of the folder in which the entry is called `leaf`, or ML_NOT_FOUND. */
static size_t folder_length(const ml_zip_entry *entry, const char *leaf, size_t leaf_length) {
    /* From the end, where nearly all names differ at once. */
    size_t start = entry->name_length;
    for (size_t left = leaf_length; left > 0; left--, start--)
        if (start == 0 || entry->name[start - 1] != leaf[left - 1]) return ML_NOT_FOUND;
    return start == 0 || entry->name[start - 1] == '/' ? start : ML_NOT_FOUND;
}

bool ml_zip_holds(const ml_zip *zip, const char *leaf) {
    size_t leaf_length = strlen(leaf);
    for (size_t i = 0; i < zip->count; i++)
        if (folder_length(&zip->entries[i], leaf, leaf_length) != ML_NOT_FOUND) return true;
    return false;
}

/* The outermost entry called `leaf`, if all others of that name lie below its folder; else NULL. */
static const char *find_outermost(const ml_zip *zip, const char *leaf) {
    const char *outermost = NULL;
    size_t shortest = ML_NOT_FOUND, found = 0, leaf_length = strlen(leaf);
    for (size_t i = 0; i < zip->count; i++) {
        size_t length = folder_length(&zip->entries[i], leaf, leaf_length);
        found += length != ML_NOT_FOUND;
        if (length >= shortest) continue;
        outermost = zip->entries[i].name;
        shortest = length;
    }
    for (size_t i = 0; found > 1 && i < zip->count; i++)
        if (folder_length(&zip->entries[i], leaf, leaf_length) != ML_NOT_FOUND &&
            strncmp(zip->entries[i].name, outermost, shortest) != 0)
            return NULL;
    return outermost;
}

/* NULL unless the name is "data/N". Nearly all are, and an array is far faster than a table. */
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
    size_t count = zip->count;
    zip->numbered = ML_NEW(&zip->arena, size_t, count);
    if (!zip->numbered) return ml_fail_memory(error);
    size_t start = strlen(zip->folder);
    for (size_t i = 0; i < count; i++) {
        if (strncmp(zip->entries[i].name, zip->folder, start) != 0) continue;
        const char *name = zip->entries[i].name + start;
        size_t *slot = numbered_slot(zip, name);
        if (slot && !*slot) *slot = i + 1;
        size_t first = slot ? *slot - 1 : ml_table_add(&zip->named, name, strlen(name), i);
        if (first == ML_NOT_FOUND) return ml_fail_memory(error);
        if (first != i && !may_repeat(name))
            return ml_fail(error, MAPLOC_ERROR_CORRUPT,
                           "the zip archive has duplicate entries called \"%.300s\", so readers "
                           "may differ on what it holds; get it again from a source you trust",
                           zip->entries[i].name);
    }
    return MAPLOC_OK;
}

maploc_status ml_zip_enter(ml_zip *zip, const char *leaf, maploc_error *error) {
    if (zip->folder && ml_zip_find(zip, leaf) != ML_NOT_FOUND) return MAPLOC_OK;
    ml_table_free(&zip->named);
    zip->named = (ml_table){0};
    zip->numbered = NULL;
    zip->folder = NULL;
    const char *outermost = find_outermost(zip, leaf);
    if (!outermost) return MAPLOC_OK;
    zip->folder = ml_arena_text(&zip->arena, outermost, strlen(outermost) - strlen(leaf));
    return zip->folder ? index_folder(zip, error) : ml_fail_memory(error);
}

const char *ml_zip_folder(const ml_zip *zip) {
    return zip->folder;
}

const char *ml_zip_name_in_folder(const ml_zip *zip, size_t entry) {
    const char *name = zip->entries[entry].name;
    size_t length = strlen(zip->folder);
    return strncmp(name, zip->folder, length) == 0 ? name + length : NULL;
}

size_t ml_zip_find(const ml_zip *zip, const char *name) {
    const size_t *slot = numbered_slot(zip, name);
    if (slot) return *slot ? *slot - 1 : ML_NOT_FOUND;
    return ml_table_find(&zip->named, name, strlen(name));
}

/* ---- Entries ---- */

static maploc_status fail_entry(const ml_zip_entry *entry, const char *why, maploc_error *error) {
    ml_error_set(error, MAPLOC_ERROR_CORRUPT,
                 "the zip entry \"%.300s\" %s; download or copy the file again", entry->name, why);
    if (entry->header <= INT64_MAX) error->position = (int64_t)entry->header;
    return MAPLOC_ERROR_CORRUPT;
}

static maploc_status check_method(const ml_zip_entry *entry, maploc_error *error) {
    if (entry->encrypted)
        return ml_fail(error, MAPLOC_ERROR_UNSUPPORTED,
                       "the zip entry \"%.300s\" is encrypted; zip it again without a password",
                       entry->name);
    if (entry->method != ML_ZIP_STORED && entry->method != ML_ZIP_DEFLATED)
        return ml_fail(error, MAPLOC_ERROR_UNSUPPORTED,
                       "the zip entry \"%.300s\" is compressed with method %u, and only deflate is "
                       "read; unpack the archive and zip it again with \"zip -r -0\"",
                       entry->name, (unsigned)entry->method);
    bool possible = entry->method == ML_ZIP_STORED
                        ? entry->size == entry->stored_size
                        : entry->size / DEFLATE_BEST_RATIO <= entry->stored_size;
    return possible ? MAPLOC_OK : fail_entry(entry, "has impossible sizes", error);
}

static maploc_status read_nearby(ml_zip *zip, void *buffer, size_t nbytes, uint64_t offset,
                                 maploc_error *error) {
    ml_lookahead *window = ml_lookahead_has(&zip->end, nbytes, offset) ? &zip->end : &zip->window;
    return ml_lookahead_read(window, buffer, nbytes, offset, error);
}

/* No CRC covers the directory, and a damaged name there could hide an entry that matters. Where the
 * directory has a name in UTF-8 and the header in a code page, their lengths differ. */
static maploc_status check_name(ml_zip *zip, const ml_zip_entry *entry, size_t length,
                                maploc_error *error) {
    const char *name = entry->name;
    bool comparable = length == entry->name_length, same = true, ascii = true;
    char own[64];
    for (size_t at = 0; at < length; at++) {
        if (at % sizeof own == 0)
            ML_TRY(read_nearby(zip, own, ml_min(sizeof own, length - at),
                               entry->header + ML_ZIP_HEADER_BYTES + at, error));
        char letter = own[at % sizeof own];
        ascii &= (unsigned char)letter < 0x80;
        same &= comparable && (letter == name[at] || (letter == '\\' && name[at] == '/'));
    }
    if (comparable ? same : !ascii) return MAPLOC_OK;
    return fail_entry(entry, "is damaged: its own header gives it another name", error);
}

/* The length of the entry's header, or 0. It follows from the next entry, so the last has none. */
static size_t predict(const ml_zip *zip, size_t entry) {
    bool possible = zip->predictable && entry + 1 < zip->count;
    return possible ? ml_zip_predict_header_bytes(&zip->entries[entry]) : 0;
}

static void note_header(ml_zip *zip, size_t entry, size_t nbytes) {
    zip->headers[entry].nbytes = (uint32_t)nbytes;
    size_t predicted = predict(zip, entry);
    if (predicted) zip->predictable = zip->confirmed = predicted == nbytes;
}

static maploc_status read_header(ml_zip *zip, size_t entry, maploc_error *error) {
    if (zip->headers[entry].nbytes) return MAPLOC_OK;
    const ml_zip_entry *facts = &zip->entries[entry];
    unsigned char bytes[ML_ZIP_HEADER_BYTES];
    if (!ml_within(facts->header, sizeof bytes, zip->window.source->size))
        return fail_entry(facts, "is truncated or damaged: it starts outside the file", error);
    ML_TRY(read_nearby(zip, bytes, sizeof bytes, facts->header, error));
    size_t nbytes = ml_zip_header_bytes(bytes);
    if (nbytes == 0) return fail_entry(facts, "has a damaged header", error);
    if (zip->verify != MAPLOC_VERIFY_OFF)
        ML_TRY(check_name(zip, facts, ml_zip_header_name_bytes(bytes), error));
    note_header(zip, entry, nbytes);
    return MAPLOC_OK;
}

maploc_status ml_zip_check_names(ml_zip *zip, maploc_error *error) {
    for (size_t i = 0; zip->verify != MAPLOC_VERIFY_OFF && i < zip->count; i++)
        if (!zip->headers[i].deferred) ML_TRY(read_header(zip, i, error));
    return MAPLOC_OK;
}

/* `predicted` is the length to take for its header, or 0 to read that. */
static maploc_status make_record(ml_zip *zip, size_t entry, size_t predicted, ml_record *record,
                                 maploc_error *error) {
    const ml_zip_entry *facts = &zip->entries[entry];
    ML_TRY(check_method(facts, error));
    *record = (ml_record){.source = zip->window.source};
    if (facts->size == 0) return MAPLOC_OK;
    record->size = facts->size;
    record->stored_size = facts->stored_size;
    record->crc = facts->crc;
    record->compressed = facts->method == ML_ZIP_DEFLATED;
    if (record->compressed)
        ML_TRY(ml_limit_spend(zip->limits, ML_LIMIT_INFLATED_BYTES, record->size, error));
    if (predicted && !record->compressed && !zip->headers[entry].nbytes) {
        record->header_bytes = (uint16_t)predicted;
        record->offset = facts->header + predicted;
        if (zip->verify != MAPLOC_VERIFY_OFF)
            record->name_crc = ml_crc32(0, facts->name, facts->name_length);
    } else {
        ML_TRY(read_header(zip, entry, error));
        record->offset = facts->header + zip->headers[entry].nbytes;
    }
    if (ml_within(record->offset, record->stored_size, record->source->size)) return MAPLOC_OK;
    return fail_entry(facts, "is truncated: it reaches past the end of the file", error);
}

maploc_status ml_zip_record(ml_zip *zip, size_t entry, ml_record *record, maploc_error *error) {
    return make_record(zip, entry, 0, record, error);
}

maploc_status ml_zip_predict_record(ml_zip *zip, size_t entry, ml_record *record,
                                    maploc_error *error) {
    ML_TRY(make_record(zip, entry, zip->confirmed ? predict(zip, entry) : 0, record, error));
    zip->headers[entry].deferred = record->header_bytes > 0;
    return MAPLOC_OK;
}

/* PyTorch puts its small entries side by side, so one read serves them all. */
static maploc_status load_small(ml_zip *zip, size_t entry, ml_record *record, char **data,
                                maploc_error *error) {
    uint64_t at = zip->entries[entry].header, size = zip->window.source->size;
    uint64_t start = at - ml_min(at, NEIGHBOURS_BYTES);
    if (at < size && !ml_lookahead_has(&zip->end, ML_ZIP_HEADER_BYTES, at) &&
        !ml_lookahead_has(&zip->window, ML_ZIP_HEADER_BYTES, at))
        ML_TRY(ml_lookahead_hold(&zip->window, ml_min(at + NEIGHBOURS_BYTES, size) - start, start,
                                 NULL, error));
    ML_TRY(ml_zip_record(zip, entry, record, error));
    *data = calloc(record->size + 1, 1);
    if (!*data) return ml_fail_memory(error);
    return read_nearby(zip, *data, record->size, record->offset, error);
}

/* Reads header and data in one call where their lengths can be predicted. */
static maploc_status load_large(ml_zip *zip, size_t entry, ml_record *record, char **data,
                                maploc_error *error) {
    ML_TRY(make_record(zip, entry, predict(zip, entry), record, error));
    maploc_error failure = {0};
    maploc_status status = ml_record_load(record, data, &failure);
    if (record->header_bytes && status == MAPLOC_OK) note_header(zip, entry, record->header_bytes);
    if (record->header_bytes && status == MAPLOC_ERROR_CORRUPT) {
        /* Either the prediction was wrong or the header is damaged: reading it tells which. */
        ML_TRY(ml_zip_record(zip, entry, record, error));
        return ml_record_load(record, data, error);
    }
    if (status != MAPLOC_OK) *error = failure;
    return status;
}

static maploc_status load(ml_zip *zip, size_t entry, char **data, maploc_error *error) {
    const ml_zip_entry *facts = &zip->entries[entry];
    ML_TRY(check_method(facts, error));
    /* Damage that claims more than the file has is not a matter of limits. */
    if (facts->stored_size <= zip->window.source->size)
        ML_TRY(ml_limit_check(zip->limits, ML_LIMIT_PICKLE_BYTES, facts->size, error));
    bool small = facts->method == ML_ZIP_STORED && facts->size <= SMALL_ENTRY_BYTES;
    ml_record record = {0};
    ML_TRY((small ? load_small : load_large)(zip, entry, &record, data, error));
    if (record.crc == 0 || zip->verify == MAPLOC_VERIFY_OFF) return MAPLOC_OK;
    uint32_t found = ml_crc32(0, *data, record.size);
    if (found == record.crc) return MAPLOC_OK;
    return ml_record_fail_crc(&record, found, "record", facts->name, error);
}

maploc_status ml_zip_load(ml_zip *zip, size_t entry, char **data, size_t *nbytes,
                          maploc_error *error) {
    *data = NULL;
    *nbytes = zip->entries[entry].size;
    maploc_status status = load(zip, entry, data, error);
    if (status == MAPLOC_OK) return MAPLOC_OK;
    free(*data);
    *data = NULL;
    return status;
}
