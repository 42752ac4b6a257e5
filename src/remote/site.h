/* What one URL that was opened leads to: a server, the credentials for it, and connections. It is
 * the `user` of a maploc_store. What differs between a web server, S3 and the Hub is an ml_service.
 *
 * The store's paths are the URL without its secrets, and others that start with `root`. A service
 * turns one into a target, and the endpoint followed by the target is where to ask:
 *
 *     s3://models/a b.pt      "/a%20b.pt"                      https://models.s3...amazonaws.com
 *     hf://org/name/x.bin     "/org/name/resolve/COMMIT/x.bin" https://huggingface.co
 */
#ifndef ML_REMOTE_SITE_H
#define ML_REMOTE_SITE_H

#include "http.h"
#include "location.h"

#include <stdatomic.h>

#define ML_REMOTE_TRY(call)                                                                        \
    do {                                                                                           \
        maploc_status ml_try_status = (call);                                                      \
        if (ml_try_status != MAPLOC_OK) return ml_try_status;                                      \
    } while (0)

typedef struct ml_site ml_site;

typedef struct ml_service {
    /* Sets the site's root, endpoint and credentials, from what follows "://". Gives NULL, or what
     * is wrong with the location or the settings. */
    const char *(*set_up)(ml_site *site, const char *rest);

    /* These two are called with the site's lock. `name` is a path without the root. */
    const char *(*target)(const ml_site *site, const char *name, ml_texts *texts);
    /* Sees each reply. True if the site has moved, and is to be asked again. May be NULL. */
    bool (*learn)(ml_site *site, const ml_reply *reply);

    /* Counts the names in a folder, which is "" or ends in "/". If `add`, gives them to the store;
     * else it may stop at the first. NULL where there are no folders. */
    maploc_status (*list)(ml_site *site, const char *folder, bool add, size_t *count,
                          maploc_store_call *call);

    /* The way out of a refusal, without and with credentials. */
    const char *advice[2];
} ml_service;

extern const ml_service ml_web_service, ml_s3_service, ml_hub_service;

struct ml_site {
    const ml_service *service;
    maploc_remote_options settings; /* complete, and with texts of its own; `headers` is unused */
    struct curl_slist *headers;     /* for the endpoint's host alone */
    const char *path;               /* the one that was opened */
    const char *root;               /* ends in "/" */
    const char *container;          /* a web folder, an S3 bucket or a repository of the Hub */
    const char *query;              /* of a web URL: "" or "?..." */
    const char *user, *password;    /* of a web URL, or S3's keys; both may be NULL */
    ml_connections connections;
    atomic_bool has_answered, has_opened_a_file;
    _Atomic uint64_t downloaded_bytes; /* held of files without ranges */

    pthread_mutex_t lock; /* over the fields below, and each file's address */
    ml_texts texts;       /* holds all of the site's texts until its end */
    const char *endpoint; /* without a "/" at its end */
    const char *region;
    const char *revision;    /* of the Hub: as given, and then the commit */
    atomic_bool is_unpinned; /* the revision is no commit yet */
    unsigned moves;          /* how often S3 has named another region */
};

/* Gives NULL, or what is wrong with the location or the settings. The site is to be freed either
 * way, and is of no use if its texts have failed. */
const char *ml_site_set_up(ml_site *site, const char *location, const maploc_remote_options *given);
void ml_site_free(ml_site *site);

/* ---- For the services, while they set a site up ---- */

/* Gives `setting` a copy of the variable, unless it has a value or the variable is empty. */
void ml_site_default(ml_site *site, const char **setting, const char *variable);

/* The start of a file of settings; "" if it cannot be read. Its path is in `variable`, or else it
 * is `name` in `folder`, which may be NULL. */
const char *ml_site_read_file(ml_site *site, const char *variable, const char *folder,
                              const char *name);

/* These give NULL, or what is wrong. */
const char *ml_site_set_endpoint(ml_site *site, const char *endpoint);
const char *ml_site_add_header(ml_site *site, const char *name, const char *value);

#endif
