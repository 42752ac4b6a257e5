#include "http.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>
#include <unistd.h>

enum {
    POLL_MILLISECONDS = 20,
    PROGRESS_BYTES = 1024, /* less than this is a stall, so that a trickle ends too */
    RECEIVE_BYTES = 256 * 1024,
    MOST_HEADER_BYTES = 256 * 1024
};

#define TEXT_OF(number) #number
#define VERSION_OF(major, minor) TEXT_OF(major) "." TEXT_OF(minor)

/* ---- Connections ---- */

/* The multi handle keeps the sockets, and lets a wait be cut short. */
typedef struct ml_connection {
    CURLM *multi;
    CURL *easy;
    struct ml_connection *next;
} connection;

void ml_connections_init(ml_connections *connections) {
    *connections = (ml_connections){.lock = PTHREAD_MUTEX_INITIALIZER, .process = getpid()};
}

static void disconnect(connection *one) {
    ml_curl.easy_cleanup(one->easy);
    ml_curl.multi_cleanup(one->multi);
    free(one);
}

/* A child of fork must neither use its parent's connections nor say goodbye on them. */
static connection *take_idle(ml_connections *connections) {
    pthread_mutex_lock(&connections->lock);
    pid_t process = getpid();
    connection *one = connections->process == process ? connections->idle : NULL;
    connections->process = process;
    connections->idle = one ? one->next : NULL;
    pthread_mutex_unlock(&connections->lock);
    return one;
}

static connection *take_connection(ml_connections *connections) {
    connection *one = take_idle(connections);
    if (one || !(one = malloc(sizeof *one))) return one;
    *one = (connection){.multi = ml_curl.multi_init(), .easy = ml_curl.easy_init()};
    if (one->multi && one->easy) return one;
    disconnect(one);
    return NULL;
}

static void give_back(ml_connections *connections, connection *one) {
    ml_curl.easy_reset(one->easy);
    pthread_mutex_lock(&connections->lock);
    one->next = connections->idle;
    connections->idle = one;
    pthread_mutex_unlock(&connections->lock);
}

void ml_connections_free(ml_connections *connections) {
    for (connection *one; (one = take_idle(connections));) disconnect(one);
    pthread_mutex_destroy(&connections->lock);
}

/* ---- What libcurl calls ---- */

typedef struct exchange {
    const ml_get *get;
    ml_reply *reply;
    ml_texts *texts;
    CURL *easy;
    size_t header_bytes, text_bytes;
    bool has_head;    /* the status and all headers have come */
    uint64_t arrived; /* since the last sign of progress */
} exchange;

static void forget_headers(ml_reply *reply) {
    for (size_t i = 0; i < ML_HEADER_COUNT; i++) reply->headers[i] = "";
}

static bool end_headers(exchange *now) {
    ml_reply *reply = now->reply;
    ml_curl.easy_getinfo(now->easy, CURLINFO_RESPONSE_CODE, &reply->status);
    if (reply->status < 200) {
        reply->status = 0;
        forget_headers(reply);
        return true;
    }
    now->has_head = true;
    now->arrived = PROGRESS_BYTES;
    const ml_receiver *receiver = &now->get->receiver;
    return !now->texts->failed && (reply->status >= 300 || receiver->begin(receiver->user, reply));
}

static size_t on_header(char *line, size_t size, size_t count, void *user) {
    static const char *const names[ML_HEADER_COUNT] = {
        [ML_HEADER_CONTENT_LENGTH] = "content-length:",
        [ML_HEADER_CONTENT_RANGE] = "content-range:",
        [ML_HEADER_ETAG] = "etag:",
        [ML_HEADER_LAST_MODIFIED] = "last-modified:",
        [ML_HEADER_LOCATION] = "location:",
        [ML_HEADER_RETRY_AFTER] = "retry-after:",
        [ML_HEADER_RATE_LIMIT] = "ratelimit:",
        [ML_HEADER_BUCKET_REGION] = "x-amz-bucket-region:",
        [ML_HEADER_REPO_COMMIT] = "x-repo-commit:",
        [ML_HEADER_ERROR_MESSAGE] = "x-error-message:"};
    exchange *now = user;
    count *= size;
    if ((now->header_bytes += count) > MOST_HEADER_BYTES) return 0;
    if (now->has_head) return count; /* a trailer */
    if (count > 0 && (line[0] == '\r' || line[0] == '\n')) return end_headers(now) ? count : 0;
    for (size_t i = 0; i < ML_HEADER_COUNT; i++) {
        size_t length = strlen(names[i]);
        if (count >= length && strncasecmp(line, names[i], length) == 0)
            now->reply->headers[i] = ml_texts_trim(now->texts, line + length, count - length);
    }
    return count;
}

static size_t on_body(char *bytes, size_t size, size_t count, void *user) {
    exchange *now = user;
    ml_reply *reply = now->reply;
    count *= size;
    now->arrived += count;
    if (reply->status / 100 == 2) {
        if (!now->get->receiver.take(now->get->receiver.user, bytes, count)) return 0;
        reply->taken += count;
        return count;
    }
    size_t left = sizeof reply->text - 1 - now->text_bytes, kept = count < left ? count : left;
    memcpy(reply->text + now->text_bytes, bytes, kept);
    now->text_bytes += kept;
    return kept;
}

static int on_socket(void *user, curl_socket_t socket, curlsocktype purpose) {
    (void)user;
    (void)purpose;
    fcntl(socket, F_SETFD, FD_CLOEXEC);
    return CURL_SOCKOPT_OK;
}

/* ---- A request ---- */

static bool append(struct curl_slist **list, const char *line) {
    struct curl_slist *longer = line ? ml_curl.slist_append(*list, line) : *list;
    if (longer) *list = longer;
    return longer != NULL;
}

static bool list_headers(const ml_get *get, struct curl_slist **list) {
    /* S3 requires the hash of the empty body, which libcurl adds only from 8.0 on. */
    static const char empty_hash[] =
        "x-amz-content-sha256: e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
    /* libcurl signs every header that it is given. Google's and Cloudflare's front ends rewrite
     * Accept-Encoding, which would break the signature. */
    bool ok = append(list, get->signing_region ? empty_hash : "Accept-Encoding: identity") &&
              append(list, get->headers[0]) && append(list, get->headers[1]);
    for (const struct curl_slist *at = get->private_headers; ok && at; at = at->next)
        ok = append(list, at->data);
    return ok;
}

static CURLcode configure(exchange *now, struct curl_slist *headers) {
    const ml_get *get = now->get;
    const maploc_remote_options *settings = get->settings;
    CURLcode code = CURLE_OK;
#define SET(option, value) (code = code ? code : ml_curl.easy_setopt(now->easy, option, value))
    SET(CURLOPT_URL, get->url);
    SET(CURLOPT_PATH_AS_IS, 1L); /* a key may have "." and ".." steps */
    SET(CURLOPT_HTTPHEADER, headers);
    SET(CURLOPT_USERAGENT, "libmaploc/" VERSION_OF(MAPLOC_VERSION_MAJOR, MAPLOC_VERSION_MINOR));
    SET(CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    SET(CURLOPT_BUFFERSIZE, (long)RECEIVE_BYTES);
    SET(CURLOPT_NOSIGNAL, 1L);
    SET(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    SET(CURLOPT_ERRORBUFFER, now->reply->fault_text);
    SET(CURLOPT_SOCKOPTFUNCTION, on_socket);
    SET(CURLOPT_HEADERFUNCTION, on_header);
    SET(CURLOPT_HEADERDATA, now);
    SET(CURLOPT_WRITEFUNCTION, on_body);
    SET(CURLOPT_WRITEDATA, now);
#if LIBCURL_VERSION_NUM >= 0x075700
    /* Without this, a cancel waits for a slow resolver. */
    ml_curl.easy_setopt(now->easy, CURLOPT_QUICK_EXIT, 1L);
#endif
    if (settings->ca_file) {
        SET(CURLOPT_CAINFO, settings->ca_file);
        ml_curl.easy_setopt(now->easy, CURLOPT_CAPATH, NULL);
        ml_curl.easy_setopt(now->easy, CURLOPT_PROXY_CAINFO, settings->ca_file);
    }
    if (get->user) {
        SET(CURLOPT_USERNAME, get->user);
        SET(CURLOPT_PASSWORD, get->password);
    }
    if (get->signing_region)
        SET(CURLOPT_AWS_SIGV4, ml_texts_format(now->texts, "aws:amz:%s:s3", get->signing_region));
#undef SET
    return now->texts->failed ? CURLE_OUT_OF_MEMORY : code;
}

static uint64_t clock_milliseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000 + (uint64_t)time.tv_nsec / 1000000;
}

bool ml_http_wait(const maploc_remote_options *settings, maploc_store_call *call,
                  uint64_t milliseconds) {
    do {
        uint64_t step = milliseconds < POLL_MILLISECONDS ? milliseconds : POLL_MILLISECONDS;
        if (settings->is_cancelled && settings->is_cancelled(settings->user)) return false;
        if (!maploc_store_wait(call, (uint32_t)step)) return false;
        milliseconds -= step;
    } while (milliseconds > 0);
    return true;
}

static CURLcode transfer(exchange *now, CURLM *multi) {
    const maploc_remote_options *settings = now->get->settings;
    uint64_t progressed = clock_milliseconds();
    for (;;) {
        if (!ml_http_wait(settings, now->get->call, 0)) return CURLE_ABORTED_BY_CALLBACK;
        int count;
        if (ml_curl.multi_perform(multi, &count) != CURLM_OK) return CURLE_OUT_OF_MEMORY;
        const CURLMsg *done = ml_curl.multi_info_read(multi, &count);
        if (done) return done->data.result;
        uint64_t time = clock_milliseconds();
        if (now->arrived >= PROGRESS_BYTES) {
            now->arrived = 0;
            progressed = time;
        } else if (time - progressed > settings->stall_ms) {
            snprintf(now->reply->fault_text, sizeof now->reply->fault_text,
                     "stalled for %u ms (MAPLOC_REMOTE_STALL_MS)", settings->stall_ms);
            return CURLE_OPERATION_TIMEDOUT;
        }
        if (ml_curl.multi_poll(multi, NULL, 0, POLL_MILLISECONDS, NULL) != CURLM_OK)
            return CURLE_RECV_ERROR;
    }
}

void ml_http_get(ml_connections *connections, const ml_get *get, ml_reply *reply, ml_texts *texts) {
    *reply = (ml_reply){.fault = CURLE_OUT_OF_MEMORY};
    forget_headers(reply);
    connection *one = take_connection(connections);
    if (!one) return;
    exchange now = {.get = get, .reply = reply, .texts = texts, .easy = one->easy};
    struct curl_slist *headers = NULL;
    if (list_headers(get, &headers)) reply->fault = configure(&now, headers);
    if (reply->fault == CURLE_OK) {
        reply->fault = ml_curl.multi_add_handle(one->multi, one->easy) == CURLM_OK
                           ? transfer(&now, one->multi)
                           : CURLE_OUT_OF_MEMORY;
        ml_curl.multi_remove_handle(one->multi, one->easy);
    }
    if (reply->fault == CURLE_OK && !now.has_head) reply->fault = CURLE_GOT_NOTHING;
    if (texts->failed) reply->fault = CURLE_OUT_OF_MEMORY;
    give_back(connections, one);
    ml_curl.slist_free_all(headers);
}
