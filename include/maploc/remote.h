/* libmaploc-remote: checkpoints on a web server, in S3 or on the Hugging Face Hub.
 * A library of its own, on libcurl: link maploc::remote, or `pkg-config maploc-remote`.
 *
 *     maploc_index *index = maploc_remote_open("s3://models/llama/", NULL, NULL, &error);
 *     maploc_checkpoint *model = maploc_load_index(index, maploc_map_none(), NULL, &error);
 *
 * A load fetches the bytes that its plan needs, straight into memory. maploc_store_warnings tells
 * what was amiss on the way. The rules at the top of <maploc/maploc.h> hold here too, except that
 * libcurl is initialised once and for good.
 */
#ifndef MAPLOC_REMOTE_H
#define MAPLOC_REMOTE_H

#include <maploc/maploc.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A field that is NULL, "" or 0 comes from the variable beside it, else from the service's usual
 * files, else from its default. docs/remote.md lists those. */
typedef struct maploc_remote_options {
    size_t size; /* sizeof(maploc_remote_options) */

    const char *endpoint; /* of s3:// or hf://. AWS_ENDPOINT_URL, or HF_ENDPOINT */
    const char *ca_file;  /* the certificates to trust. AWS_CA_BUNDLE for S3, then SSL_CERT_FILE */

    /* Credentials go to the host of the endpoint or of the URL, and to no other. */
    const char *token;          /* a bearer token for hf:// or http(s)://. HF_TOKEN for hf:// */
    const char *const *headers; /* "Name: value" lines, and then NULL */
    const char *access_key;     /* AWS_ACCESS_KEY_ID */
    const char *secret_key;     /* AWS_SECRET_ACCESS_KEY */
    const char *session_token;  /* AWS_SESSION_TOKEN */
    const char *region;         /* AWS_REGION, AWS_DEFAULT_REGION */
    const char *profile;        /* AWS_PROFILE. One that is named here beats keys in variables */

    /* Asked every few milliseconds during each request and wait, also while opening, from any
     * thread, as long as the index or a plan of it lives. True gives MAPLOC_ERROR_CANCELLED. */
    bool (*is_cancelled)(void *user);
    /* Told of each request that has ended, likewise, with the bytes that it brought. */
    void (*on_request)(uint64_t nbytes, void *user);
    void *user;

    uint64_t range_bytes; /* of one request. MAPLOC_REMOTE_RANGE_BYTES */
    /* What may be held in memory, in all, of files whose server can only send them whole.
     * MAPLOC_REMOTE_MAX_DOWNLOAD_BYTES */
    uint64_t max_download_bytes;
    uint32_t concurrency; /* requests at once. MAPLOC_REMOTE_CONCURRENCY */
    uint32_t attempts;    /* failures in a row that end a request. MAPLOC_REMOTE_ATTEMPTS */
    /* An attempt fails if next to nothing arrives in this time. MAPLOC_REMOTE_STALL_MS */
    uint32_t stall_ms;
    /* Not 0: send no credentials from variables and files. MAPLOC_REMOTE_ANONYMOUS */
    uint32_t anonymous;
} maploc_remote_options;

/* Opens a file, an index of shards or a folder, at a path as maploc_open does, or at
 *
 *     http://HOST/PATH, https://HOST/PATH
 *     s3://BUCKET/KEY
 *     hf://ORG/NAME[@REVISION][/PATH]
 *
 * Either set of options may be NULL. The index stays with the version of each file that it saw
 * first: once that is gone, reads fail with MAPLOC_ERROR_CORRUPT and the system_error ESTALE. */
MAPLOC_API maploc_index *maploc_remote_open(const char *location, const maploc_options *options,
                                            const maploc_remote_options *remote,
                                            maploc_error *error);

/* Whether a location starts with one of those four schemes. */
MAPLOC_API bool maploc_remote_is_url(const char *location);

/* Writes a location as messages show it, without a URL's user, password and query, cut to
 * `capacity`. It is never longer than the location. */
MAPLOC_API void maploc_remote_redact(const char *location, char *text, size_t capacity);

#ifdef __cplusplus
}
#endif

#endif
