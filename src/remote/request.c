#include "request.h"

#include "reason.h"
#include "url.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    MOST_REDIRECTS = 10,
    FIRST_DELAY_MS = 100,
    LONGEST_DELAY_MS = 10000,
    LONGEST_ASKED_SECONDS = 300, /* the window of the Hub's rate limits */
    FIRST_CONTACT_ATTEMPTS = 3,  /* a server that was never reached is more likely mistyped */
    RESUMED_BYTES = 1024,        /* an attempt that adds this much is no failure in a row */
    MOST_DOCUMENT_BYTES = 64 << 20
};

/* ---- Failing ---- */

maploc_status ml_request_fail_memory(maploc_store_call *call) {
    return maploc_store_fail(call, MAPLOC_ERROR_OUT_OF_MEMORY, 0, "out of host memory");
}

bool ml_request_refuse(ml_request *request, maploc_status code, int system_error,
                       const char *format, ...) {
    char message[1000];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    request->refusal = maploc_store_fail(request->call, code, system_error, message);
    return false;
}

bool ml_request_refuse_as_changed(ml_request *request) {
    return ml_request_refuse(request, MAPLOC_ERROR_CORRUPT, ESTALE,
                             "the file has changed on the server since it was opened; open it "
                             "again");
}

/* ---- One attempt ---- */

typedef struct attempt {
    ml_texts texts;
    ml_reply reply;
    const char *endpoint, *region; /* the site's, when the attempt began */
    const char *url;               /* that gave the reply */
    bool is_recalled;              /* it began at the address of an earlier request */
    const char *replaced;          /* that address, if this attempt seeks a new one; else NULL */
} attempt;

static bool refuse_body(void *user, const ml_reply *reply) {
    (void)user;
    (void)reply;
    return false;
}

/* Without `wants_body`, it names no range and takes only the reply's headers. Gives whether the
 * site has moved. */
static bool get_once(ml_request *request, attempt *now, bool wants_body) {
    ml_site *site = request->site;
    bool is_home = ml_url_same_origin(now->url, now->endpoint, &now->texts);
    ml_get get = {.url = now->url,
                  .private_headers = is_home ? site->headers : NULL,
                  .headers = {wants_body ? request->condition : NULL},
                  .user = is_home ? site->user : NULL,
                  .password = site->password,
                  .signing_region = is_home && site->settings.access_key ? now->region : NULL,
                  .settings = &site->settings,
                  .receiver = wants_body ? request->receiver : (ml_receiver){.begin = refuse_body},
                  .call = request->call};
    if (wants_body && request->end)
        get.headers[1] = ml_texts_format(&now->texts, "Range: bytes=%" PRIu64 "-%" PRIu64,
                                         request->offset, request->end - 1);
    ml_http_get(&site->connections, &get, &now->reply, &now->texts);
    if (site->settings.on_request) site->settings.on_request(now->reply.taken, site->settings.user);
    request->status = now->reply.status;
    if (request->status) site->has_answered = true;
    if (!site->service->learn) return false;
    pthread_mutex_lock(&site->lock);
    bool has_moved = site->service->learn(site, &now->reply);
    now->texts.failed |= site->texts.failed;
    pthread_mutex_unlock(&site->lock);
    return has_moved;
}

/* Asked for a range, the Hub redirects to an address that is signed for that range alone. So while
 * an address is being replaced, other hosts than its own are first asked without a range. */
static bool get_step(ml_request *request, attempt *now) {
    if (now->replaced && !ml_url_same_origin(now->url, now->replaced, &now->texts)) {
        bool has_moved = get_once(request, now, false);
        if (request->status / 100 != 2) return has_moved;
    }
    return get_once(request, now, true);
}

static bool is_redirect(long status) {
    return (status >= 301 && status <= 303) || status == 307 || status == 308;
}

/* NULL forgets the address. So does a lack of memory, which only costs a redirect. */
static void remember(ml_request *request, const char *url) {
    if (!request->address) return;
    pthread_mutex_lock(&request->site->lock);
    free(*request->address);
    *request->address = url ? strdup(url) : NULL;
    pthread_mutex_unlock(&request->site->lock);
}

/* `may_recall` lets the attempt begin at the remembered address. */
static void choose_first_url(const ml_request *request, bool may_recall, attempt *now) {
    ml_site *site = request->site;
    ml_texts *texts = &now->texts;
    pthread_mutex_lock(&site->lock);
    now->endpoint = site->endpoint;
    now->region = site->region;
    const char *target =
        request->name ? site->service->target(site, request->name, texts) : request->target;
    const char *remembered = request->address && *request->address
                                 ? ml_texts_format(texts, "%s", *request->address)
                                 : NULL;
    pthread_mutex_unlock(&site->lock);
    now->is_recalled = may_recall && remembered;
    now->replaced = may_recall ? NULL : remembered;
    now->url =
        now->is_recalled ? remembered : ml_texts_format(texts, "%s%s", now->endpoint, target);
}

/* Follows redirects to a reply. It begins anew where the site has moved. */
static void get_through_redirects(ml_request *request, bool may_recall, attempt *now) {
    const char *why = NULL;
    for (int redirects = 0; redirects <= MOST_REDIRECTS; redirects++) {
        if (!now->url) choose_first_url(request, may_recall, now);
        const char *location = NULL;
        if (!get_step(request, now)) {
            location = now->reply.headers[ML_HEADER_LOCATION];
            if (!is_redirect(request->status) || !location[0]) {
                if (request->status / 100 == 2 && (redirects > 0 || !now->is_recalled))
                    remember(request, redirects > 0 ? now->url : NULL);
                return;
            }
        }
        now->url = location ? ml_url_follow(now->url, location, &now->texts, &why) : NULL;
        if (why) break;
    }
    ml_request_refuse(request, MAPLOC_ERROR_IO, 0,
                      "the server redirects %s, which is not followed; give the file's own address",
                      why ? why : "again and again");
}

/* ---- Judging it ---- */

static bool is_transient_fault(CURLcode fault) {
    switch (fault) {
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
    case CURLE_SSL_CONNECT_ERROR:
    case CURLE_OPERATION_TIMEDOUT:
    case CURLE_PARTIAL_FILE:
    case CURLE_GOT_NOTHING:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR: return true;
    default: return false;
    }
}

static bool is_transient_status(const ml_reply *reply) {
    long status = reply->status;
    return status == 408 || status == 429 || (status >= 500 && status != 501 && status != 505) ||
           (status == 400 && strstr(reply->text, "<Code>RequestTimeout</Code>"));
}

/* The Hub writes `"api";r=0;t=55`, and older servers `limit=100, remaining=0, reset=55`. */
static uint64_t seconds_until_reset(const char *limit) {
    for (const char *at = limit; *at; at += strcspn(at, ";,")) {
        at += strspn(at, ";, ");
        const char *seconds = ml_texts_after(at, "t=");
        if (!seconds) seconds = ml_texts_after(at, "reset=");
        if (seconds) return strtoull(seconds, NULL, 10);
    }
    return 0;
}

/* From Retry-After, in seconds or as a date, or else from RateLimit. */
static uint64_t seconds_asked(const ml_reply *reply) {
    const char *after = reply->headers[ML_HEADER_RETRY_AFTER];
    if (!after[0])
        return reply->status == 429 ? seconds_until_reset(reply->headers[ML_HEADER_RATE_LIMIT]) : 0;
    if (after[0] >= '0' && after[0] <= '9') return strtoull(after, NULL, 10);
    time_t until = ml_curl.getdate(after, NULL), now = time(NULL);
    return until > now ? (uint64_t)(until - now) : 0;
}

/* Doubles with each failure. Up to half is left to chance, so that clients drift apart. */
static uint64_t delay_after(uint32_t failures) {
    uint64_t most = FIRST_DELAY_MS;
    while (failures-- > 1 && most < LONGEST_DELAY_MS) most *= 2;
    if (most > LONGEST_DELAY_MS) most = LONGEST_DELAY_MS;
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return most - ((uint64_t)time.tv_nsec * 2654435761U >> 16) % (most / 2);
}

/* S3 refuses the credentials of a session that has ended with 400, not with 403. */
static bool is_session_over(const ml_reply *reply) {
    return reply->status == 400 && (strstr(reply->text, "<Code>ExpiredToken</Code>") ||
                                    strstr(reply->text, "<Code>InvalidToken</Code>"));
}

static bool is_gone(long status) {
    return status == 404 || status == 410;
}

static const char *way_out(const ml_request *request, const ml_reply *reply) {
    const ml_site *site = request->site;
    if (is_session_over(reply)) return "renew the credentials, and open the checkpoint again";
    if (reply->status == 401 || reply->status == 403)
        return site->service->advice[site->headers || site->user];
    if (reply->status >= 300)
        return is_transient_status(reply) ? "try again later" : "check the address";
    if (reply->fault == CURLE_PEER_FAILED_VERIFICATION || reply->fault == CURLE_SSL_CACERT_BADFILE)
        return "check the host's name, or set SSL_CERT_FILE to a file with the certificate of its "
               "authority";
    return "check the address, the network and the proxy variables";
}

static void give_up(ml_request *request, attempt *now, uint32_t failures) {
    const ml_reply *reply = &now->reply;
    long status = reply->status;
    int number = 0;
    if (is_gone(status)) number = ENOENT;
    if (status == 401 || status == 403 || is_session_over(reply)) number = EACCES;
    if (status < 300 && reply->fault == CURLE_OPERATION_TIMEDOUT) number = ETIMEDOUT;
    ml_texts *texts = &now->texts;
    const char *origin = ml_url_origin(now->url, texts);
    const char *reason = ml_reason_of(request->site, now->url, reply, texts);
    uint64_t seconds = seconds_asked(reply);
    ml_request_refuse(
        request, MAPLOC_ERROR_IO, number, "%.200s %s%s%s%s%s; %s", origin ? origin : "the server",
        status >= 300 ? ml_texts_format(texts, "answered %ld", status) : "failed",
        reason[0] ? ": " : "", reason,
        failures > 1 ? ml_texts_format(texts, " (%u attempts)", failures) : "",
        seconds ? ml_texts_format(texts, ", and asks to wait %" PRIu64 " s", seconds) : "",
        way_out(request, reply));
}

static void refuse_as_cancelled(ml_request *request) {
    ml_request_refuse(request, MAPLOC_ERROR_CANCELLED, 0, "cancelled");
}

/* Waits for the next attempt, or refuses the request. */
static void back_off(ml_request *request, attempt *now, uint32_t failures) {
    const ml_site *site = request->site;
    const ml_reply *reply = &now->reply;
    bool is_transient =
        reply->status >= 300 ? is_transient_status(reply) : is_transient_fault(reply->fault);
    bool is_unreachable =
        !site->has_answered && failures >= FIRST_CONTACT_ATTEMPTS &&
        (reply->fault == CURLE_COULDNT_CONNECT || reply->fault == CURLE_COULDNT_RESOLVE_HOST ||
         reply->fault == CURLE_COULDNT_RESOLVE_PROXY || reply->fault == CURLE_OPERATION_TIMEDOUT);
    uint64_t seconds = seconds_asked(reply);
    if (!is_transient || is_unreachable || failures >= site->settings.attempts ||
        seconds > LONGEST_ASKED_SECONDS)
        give_up(request, now, failures);
    else if (failures > 0 &&
             !ml_http_wait(&site->settings, request->call, seconds * 1000 + delay_after(failures)))
        refuse_as_cancelled(request);
}

typedef struct history {
    uint32_t failures; /* in a row */
    bool has_expired;  /* the remembered address has just been refused */
} history;

/* Gives whether all has come. If not, the request has been refused, or is to be tried again. */
static bool judge(ml_request *request, attempt *now, history *past) {
    ml_reply *reply = &now->reply;
    long status = reply->status;
    if (request->resumes) {
        request->offset += reply->taken;
        if (request->offset == request->end) return true;
        if (status / 100 == 2 && reply->fault == CURLE_OK) reply->fault = CURLE_PARTIAL_FILE;
    }
    if (status / 100 == 2 && reply->fault == CURLE_OK) return true;
    past->has_expired = now->is_recalled && status / 100 == 4 && !is_transient_status(reply);
    if (past->has_expired) return false;
    if (reply->fault == CURLE_ABORTED_BY_CALLBACK) {
        refuse_as_cancelled(request);
    } else if (request->resumes && (status == 412 || status == 416 || is_gone(status))) {
        ml_request_refuse_as_changed(request);
    } else {
        past->failures = request->resumes && reply->taken >= RESUMED_BYTES ? 0 : past->failures + 1;
        back_off(request, now, past->failures);
    }
    return false;
}

maploc_status ml_request_run(ml_request *request) {
    history past = {0};
    bool is_done = false;
    while (!is_done && request->refusal == MAPLOC_OK) {
        attempt now = {0};
        /* A remembered address that keeps failing may be of a mirror that has gone. */
        get_through_redirects(request, !past.has_expired && past.failures < 2, &now);
        if (now.texts.failed || now.reply.fault == CURLE_OUT_OF_MEMORY)
            request->refusal = ml_request_fail_memory(request->call);
        is_done = request->refusal == MAPLOC_OK && judge(request, &now, &past);
        ml_texts_free(&now.texts);
    }
    return request->refusal;
}

/* ---- Bodies in memory ---- */

bool ml_body_reserve(ml_body *body, size_t count) {
    if (count < body->capacity) return true;
    size_t capacity = count >= 2 * body->capacity ? count + 1 : 2 * body->capacity;
    char *bytes = capacity > count ? realloc(body->bytes, capacity) : NULL;
    if (!bytes) return false;
    bytes[body->count] = '\0';
    body->bytes = bytes;
    body->capacity = capacity;
    return true;
}

bool ml_body_add(ml_body *body, const char *bytes, size_t count) {
    if (!ml_body_reserve(body, body->count + count)) return false;
    memcpy(body->bytes + body->count, bytes, count);
    body->count += count;
    body->bytes[body->count] = '\0';
    return true;
}

typedef struct document {
    ml_request request;
    ml_body *body;
} document;

static bool take_document(void *user, const char *bytes, size_t count) {
    document *into = user;
    if (into->body->count + count > MOST_DOCUMENT_BYTES)
        return ml_request_refuse(&into->request, MAPLOC_ERROR_LIMIT, 0,
                                 "the folder's listing is too long; give a file's address");
    if (ml_body_add(into->body, bytes, count)) return true;
    into->request.refusal = ml_request_fail_memory(into->request.call);
    return false;
}

static bool begin_document(void *user, const ml_reply *reply) {
    (void)reply;
    ((document *)user)->body->count = 0;
    return take_document(user, "", 0);
}

maploc_status ml_request_document(ml_site *site, const char *target, ml_body *body,
                                  maploc_store_call *call) {
    document into = {.request = {.site = site, .call = call, .target = target}, .body = body};
    into.request.receiver = (ml_receiver){begin_document, take_document, &into};
    return ml_request_run(&into.request);
}
