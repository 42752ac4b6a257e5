#include "file.h"

#include "request.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum {
    UNCACHED_BYTES = 1024 * 1024, /* a range of this size is copied past the CPU's cache */
    HEAD_BYTES = 128 * 1024       /* what the library reads first of a checkpoint */
};

typedef struct file {
    ml_texts texts;
    const char *name;
    char *address; /* see ml_request */
    uint64_t nbytes;
    ml_header validator;   /* ETag, or else Last-Modified */
    const char *version;   /* its value; "" if the server gives neither */
    const char *condition; /* may be NULL */
    ml_body head;          /* the bytes that opening brought: all, from a server without ranges */
    uint64_t counted;      /* its part of the site's downloaded_bytes */
} file;

/* ---- Replies ---- */

/* Reads digits and then `end`. Gives what follows, or NULL. */
static const char *read_number(const char *text, char end, uint64_t *number) {
    size_t digits = text ? strspn(text, "0123456789") : 0;
    if (digits == 0 || digits > 18 || text[digits] != end) return NULL;
    *number = strtoull(text, NULL, 10);
    return text + digits + 1;
}

typedef struct range {
    uint64_t start, end, total;
} range;

/* What a reply says that it holds: "bytes 0-99/1000". */
static bool read_range(const ml_reply *reply, range *told) {
    const char *at = ml_texts_after(reply->headers[ML_HEADER_CONTENT_RANGE], "bytes ");
    at = read_number(read_number(at, '-', &told->start), '/', &told->end);
    return read_number(at, '\0', &told->total) && told->start < ++told->end &&
           told->end <= told->total;
}

/* A faulty server sends a part with the status 200 too. */
static bool is_whole_file(const ml_reply *reply) {
    range told;
    return reply->status == 200 &&
           !(read_range(reply, &told) && told.end - told.start < told.total);
}

static bool refuse_range(ml_request *request, const ml_reply *reply) {
    const char *told = reply->headers[ML_HEADER_CONTENT_RANGE];
    return ml_request_refuse(request, MAPLOC_ERROR_IO, 0,
                             "the server was asked for bytes %" PRIu64 "-%" PRIu64
                             ", and answered %ld with %s%.80s; download the file, or mend the "
                             "server or the proxy",
                             request->offset, request->end - 1, reply->status,
                             told[0] ? "" : "no range", told);
}

static bool refuse_excess(ml_request *request) {
    return ml_request_refuse(request, MAPLOC_ERROR_IO, 0,
                             "the server sent more than the range that it named; download the "
                             "file, or mend the server or the proxy");
}

/* ---- Opening ---- */

typedef struct opening {
    ml_request request;
    file *into;
    bool is_whole;
} opening;

static void pin_version(file *one, const ml_reply *reply) {
    const char *tag = reply->headers[ML_HEADER_ETAG];
    const char *time = reply->headers[ML_HEADER_LAST_MODIFIED];
    one->validator = tag[0] ? ML_HEADER_ETAG : ML_HEADER_LAST_MODIFIED;
    one->version = ml_texts_format(&one->texts, "%s", tag[0] ? tag : time);
    /* A weak tag never satisfies If-Match. It is still compared in each reply. */
    one->condition = NULL;
    if (tag[0] && !ml_texts_after(tag, "W/"))
        one->condition = ml_texts_format(&one->texts, "If-Match: %s", tag);
    else if (time[0])
        one->condition = ml_texts_format(&one->texts, "If-Unmodified-Since: %s", time);
    if (one->condition && strpbrk(one->condition, "\r\n")) one->condition = NULL;
}

/* Reserves memory for `nbytes` of the head. A head that is longer than was asked for is a whole
 * download, and counts against max_download_bytes. */
static bool allow_download(opening *now, uint64_t nbytes) {
    ml_site *site = now->request.site;
    file *one = now->into;
    if (nbytes > one->counted && nbytes > now->request.end) {
        uint64_t more = nbytes - one->counted, most = site->settings.max_download_bytes;
        one->counted = nbytes;
        if (atomic_fetch_add(&site->downloaded_bytes, more) + more > most || nbytes >= SIZE_MAX)
            return ml_request_refuse(&now->request, MAPLOC_ERROR_LIMIT, 0,
                                     "the server has no ranges, and downloads into memory may take "
                                     "%" PRIu64 " bytes; download the checkpoint to disk, or raise "
                                     "MAPLOC_REMOTE_MAX_DOWNLOAD_BYTES",
                                     most);
    }
    if (ml_body_reserve(&one->head, (size_t)nbytes)) return true;
    now->request.refusal = ml_request_fail_memory(now->request.call);
    return false;
}

static bool begin_opening(void *user, const ml_reply *reply) {
    opening *now = user;
    file *one = now->into;
    one->head.count = 0;
    pin_version(one, reply);
    now->is_whole = is_whole_file(reply);
    uint64_t length = 0;
    if (now->is_whole) {
        read_number(reply->headers[ML_HEADER_CONTENT_LENGTH], '\0', &length);
        return allow_download(now, length);
    }
    range told;
    if (reply->status != 206 || !read_range(reply, &told) || told.start != 0 ||
        told.end > now->request.end)
        return refuse_range(&now->request, reply);
    one->nbytes = told.total;
    return true;
}

static bool take_opening(void *user, const char *bytes, size_t count) {
    opening *now = user;
    file *one = now->into;
    uint64_t nbytes = (uint64_t)one->head.count + count;
    if (!now->is_whole && (nbytes > now->request.end || nbytes > one->nbytes))
        return refuse_excess(&now->request);
    return allow_download(now, nbytes) && ml_body_add(&one->head, bytes, count);
}

static maploc_status open_into(file *one, ml_site *site, const char *name, bool *is_missing,
                               maploc_store_call *call) {
    one->name = ml_texts_copy(&one->texts, name, strlen(name));
    if (one->texts.failed) return ml_request_fail_memory(call);
    /* The first file is sure to be read from its start, so its head is fetched now. Of any other,
     * one byte is enough to tell the length and the version. */
    opening now = {.request = {.site = site,
                               .call = call,
                               .name = one->name,
                               .address = &one->address,
                               .end = site->has_opened_a_file ? 1 : HEAD_BYTES},
                   .into = one};
    now.request.receiver = (ml_receiver){begin_opening, take_opening, &now};
    maploc_status status = ml_request_run(&now.request);
    if (now.request.status == 416) return MAPLOC_OK; /* it has no first byte */
    *is_missing = now.request.status == 404;
    ML_REMOTE_TRY(status);
    site->has_opened_a_file = true;
    if (now.is_whole) one->nbytes = one->head.count;
    if (one->counted > 0)
        maploc_store_warn(call, "the server has no ranges, so files are downloaded whole, and held "
                                "in memory while the checkpoint is open");
    else if (!one->version[0] && one->head.count < one->nbytes)
        maploc_store_warn(call, "the server gives neither ETag nor Last-Modified, so a file that "
                                "changes and keeps its length goes unnoticed");
    if (site->is_unpinned)
        return maploc_store_fail(call, MAPLOC_ERROR_IO, 0,
                                 "the server names no commit in X-Repo-Commit, so it is no Hub; "
                                 "check HF_ENDPOINT, or give a commit's hash as the revision");
    return one->texts.failed ? ml_request_fail_memory(call) : MAPLOC_OK;
}

maploc_status ml_remote_file_open(ml_site *site, const char *name, maploc_store_file *opened,
                                  bool *is_missing, maploc_store_call *call) {
    file *one = opened->handle = calloc(1, sizeof *one);
    if (!one) return ml_request_fail_memory(call);
    one->version = "";
    maploc_status status = open_into(one, site, name, is_missing, call);
    opened->nbytes = one->nbytes;
    snprintf(opened->version, sizeof opened->version, "%s", one->version);
    if (status != MAPLOC_OK) ml_remote_file_close(opened, site);
    return status;
}

void ml_remote_file_close(const maploc_store_file *opened, void *site) {
    file *one = opened->handle;
    ((ml_site *)site)->downloaded_bytes -= one->counted;
    ml_texts_free(&one->texts);
    free(one->address);
    free(one->head.bytes);
    free(one);
}

/* ---- Reading ---- */

typedef struct reading {
    ml_request request;
    const file *from;
    char *to;
    uint64_t left; /* of the reply that is arriving */
} reading;

static bool begin_reading(void *user, const ml_reply *reply) {
    reading *now = user;
    ml_request *request = &now->request;
    const file *one = now->from;
    range told = {0};
    bool is_told = reply->status == 206 && read_range(reply, &told);
    if (is_whole_file(reply)) {
        is_told = read_number(reply->headers[ML_HEADER_CONTENT_LENGTH], '\0', &told.total);
        told = (range){0, told.total, told.total};
    }
    const char *version = reply->headers[one->validator];
    if ((version[0] && one->version[0] && strcmp(version, one->version) != 0) ||
        (is_told && told.total != one->nbytes))
        return ml_request_refuse_as_changed(request);
    /* A server may give less than was asked for. The rest is then asked for again. */
    if (!is_told || told.start != request->offset || told.end > request->end)
        return refuse_range(request, reply);
    now->left = told.end - told.start;
    return true;
}

/* A large range does not stay in the cache until it is used, so its memory need not be fetched into
 * the cache first. */
static void copy_past_cache(char *to, const char *from, size_t count) {
#ifdef __SSE2__
    enum {
        LINE = 64
    };
    size_t done = -(uintptr_t)to % LINE;
    if (count >= done + LINE) {
        memcpy(to, from, done);
        for (size_t end = done + (count - done) / LINE * LINE; done < end; done += sizeof(__m128i))
            _mm_stream_si128((void *)(to + done), _mm_loadu_si128((const void *)(from + done)));
        memcpy(to + done, from + done, count - done);
        return;
    }
#endif
    memcpy(to, from, count);
}

/* Other threads see those copies only after this. libcurl hands over 16 KiB at a time, which is too
 * little to wait for each. */
static void end_copies(void) {
#ifdef __SSE2__
    _mm_sfence();
#endif
}

static bool take_reading(void *user, const char *bytes, size_t count) {
    reading *now = user;
    if (count > now->left) return refuse_excess(&now->request);
    if (now->request.end - now->request.offset >= UNCACHED_BYTES)
        copy_past_cache(now->to, bytes, count);
    else
        memcpy(now->to, bytes, count);
    now->to += count;
    now->left -= count;
    return true;
}

maploc_status ml_remote_file_read(const maploc_store_file *opened, void *buffer, size_t nbytes,
                                  uint64_t offset, maploc_store_call *call, void *site) {
    file *one = opened->handle;
    size_t held = offset < one->head.count ? one->head.count - (size_t)offset : 0;
    if (held > 0) memcpy(buffer, one->head.bytes + offset, held < nbytes ? held : nbytes);
    if (held >= nbytes) return MAPLOC_OK;
    reading now = {.request = {.site = site,
                               .call = call,
                               .name = one->name,
                               .address = &one->address,
                               .offset = offset + held,
                               .end = offset + nbytes,
                               .resumes = true,
                               .condition = one->condition},
                   .from = one,
                   .to = (char *)buffer + held};
    now.request.receiver = (ml_receiver){begin_reading, take_reading, &now};
    maploc_status status = ml_request_run(&now.request);
    end_copies();
    return status;
}
