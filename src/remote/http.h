/* One GET and its reply, on a connection that is used again. No redirect is followed here. */
#ifndef ML_REMOTE_HTTP_H
#define ML_REMOTE_HTTP_H

#include "libcurl.h"
#include "texts.h"

#include <maploc/remote.h>
#include <pthread.h>
#include <sys/types.h>

/* The connections that are idle. Any number of threads may use them. */
typedef struct ml_connections {
    pthread_mutex_t lock;
    struct ml_connection *idle;
    pid_t process; /* that opened them */
} ml_connections;

void ml_connections_init(ml_connections *connections);
void ml_connections_free(ml_connections *connections);

typedef enum ml_header {
    ML_HEADER_CONTENT_LENGTH,
    ML_HEADER_CONTENT_RANGE,
    ML_HEADER_ETAG,
    ML_HEADER_LAST_MODIFIED,
    ML_HEADER_LOCATION,
    ML_HEADER_RETRY_AFTER,
    ML_HEADER_RATE_LIMIT,
    ML_HEADER_BUCKET_REGION,
    ML_HEADER_REPO_COMMIT,
    ML_HEADER_ERROR_MESSAGE,
    ML_HEADER_COUNT
} ml_header;

typedef struct ml_reply {
    long status;                          /* 0 if none came */
    const char *headers[ML_HEADER_COUNT]; /* "" where absent */
    char text[4096];                      /* the start of the body, unless the status is 2xx */
    uint64_t taken;                       /* bytes that the receiver got */

    /* A stall is CURLE_OPERATION_TIMEDOUT, and a cancel CURLE_ABORTED_BY_CALLBACK. The receiver's
     * refusal is CURLE_WRITE_ERROR. */
    CURLcode fault;
    char fault_text[CURL_ERROR_SIZE];
} ml_reply;

/* Takes the body of a 2xx reply. Each function may refuse, which ends the transfer. */
typedef struct ml_receiver {
    bool (*begin)(void *user, const ml_reply *reply);
    bool (*take)(void *user, const char *bytes, size_t count);
    void *user;
} ml_receiver;

typedef struct ml_get {
    const char *url;
    const struct curl_slist *private_headers; /* the site's, with its secrets; may be NULL */
    const char *headers[2];                   /* the condition and the range; each may be NULL */
    const char *user, *password;              /* both count only where `user` is not NULL */
    const char *signing_region;               /* signs with those as S3's keys; may be NULL */
    const maploc_remote_options *settings;
    ml_receiver receiver;
    maploc_store_call *call;
} ml_get;

/* The reply's headers are kept in `texts`. */
void ml_http_get(ml_connections *connections, const ml_get *get, ml_reply *reply, ml_texts *texts);

/* Sleeps. False as soon as the work is cancelled, through the store or through the settings. */
bool ml_http_wait(const maploc_remote_options *settings, maploc_store_call *call,
                  uint64_t milliseconds);

#endif
