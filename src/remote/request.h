/* Asking a site for something until it has come: redirects, retries, and errors. */
#ifndef ML_REMOTE_REQUEST_H
#define ML_REMOTE_REQUEST_H

#include "site.h"

/* A body in memory, followed by NUL. A zeroed one is empty. */
typedef struct ml_body {
    char *bytes;
    size_t count, capacity;
} ml_body;

/* Both give false for lack of memory. */
bool ml_body_reserve(ml_body *body, size_t count);
bool ml_body_add(ml_body *body, const char *bytes, size_t count);

typedef struct ml_request {
    ml_site *site;
    maploc_store_call *call;

    /* One of the two. A file's target is made anew for each attempt, since a reply may have named
     * the commit that all later requests must name. */
    const char *name, *target;

    /* May be NULL. Where the redirects led last time, from malloc and under the site's lock. It is
     * asked first, and is renewed once it has expired. */
    char **address;

    /* With `end` not 0, asks for the bytes from `offset` to there. If `resumes`, the offset moves
     * on with what the receiver takes. Else each attempt begins the body again. */
    uint64_t offset, end;
    bool resumes;
    const char *condition; /* a header that pins the version; may be NULL */

    /* A receiver that refuses has called ml_request_refuse. */
    ml_receiver receiver;
    maploc_status refusal;

    long status; /* of the last reply */
} ml_request;

/* 404 and 410 give the system_error ENOENT, or ESTALE if the request resumes. */
maploc_status ml_request_run(ml_request *request);

/* Fails the store's call, and gives false. */
bool ml_request_refuse(ml_request *request, maploc_status code, int system_error,
                       const char *format, ...) ML_REMOTE_PRINTF(4);
bool ml_request_refuse_as_changed(ml_request *request);

/* Gets a listing, of bounded size. Free the body after a failure too. */
maploc_status ml_request_document(ml_site *site, const char *target, ml_body *body,
                                  maploc_store_call *call);

maploc_status ml_request_fail_memory(maploc_store_call *call);

#endif
