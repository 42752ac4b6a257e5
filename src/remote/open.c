/* Opening a URL: a site (site.h), as a maploc_store. A read goes through file.c, which pins the
 * version, then request.c, which retries and follows redirects, and then http.c for each GET. */
#include "file.h"
#include "request.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* The path without the site's root. Only the path that the user gave may have a ".." step. */
static maploc_status name_of(const ml_site *site, const char *path, const char **name,
                             maploc_store_call *call) {
    *name = ml_texts_after(path, site->root);
    size_t given = (size_t)(strrchr(site->path, '/') - site->path);
    bool stays = *name && strncmp(path, site->path, given + 1) == 0;
    for (const char *at = path + given; stays && (at = strstr(at, "/..")); at++)
        stays = at[3] != '/' && at[3] != '\0';
    if (stays) return MAPLOC_OK;
    return maploc_store_fail(call, MAPLOC_ERROR_CORRUPT, 0,
                             "this name leads outside the checkpoint's folder");
}

/* Fails with EISDIR if there are names below `name`: services have no other folders. If there are
 * none, it gives MAPLOC_OK and leaves the call's error as it is. */
static maploc_status refuse_if_folder(ml_site *site, const char *name, maploc_store_call *call) {
    ml_texts texts = {0};
    const char *folder = ml_texts_format(&texts, "%s/", name);
    size_t count = 0;
    maploc_status status = texts.failed ? ml_request_fail_memory(call)
                                        : site->service->list(site, folder, false, &count, call);
    ml_texts_free(&texts);
    if (status != MAPLOC_OK || count == 0) return status;
    return maploc_store_fail(call, MAPLOC_ERROR_IO, EISDIR, "this is a folder");
}

static maploc_status open_path(const char *path, maploc_store_file *file, maploc_store_call *call,
                               void *user) {
    ml_site *site = user;
    const char *name;
    ML_REMOTE_TRY(name_of(site, path, &name, call));
    bool is_missing = false;
    maploc_status status = ml_remote_file_open(site, name, file, &is_missing, call);
    if (is_missing && site->service->list && strcmp(path, site->path) == 0)
        ML_REMOTE_TRY(refuse_if_folder(site, name, call));
    return status;
}

static maploc_status list_folder(const char *folder, maploc_store_call *call, void *user) {
    ml_site *site = user;
    if (!site->service->list)
        return maploc_store_fail(call, MAPLOC_ERROR_UNSUPPORTED, 0,
                                 "a web server's folders cannot be listed");
    const char *name;
    size_t count = 0;
    ML_REMOTE_TRY(name_of(site, folder, &name, call));
    ML_REMOTE_TRY(site->service->list(site, name, true, &count, call));
    if (count > 0) return MAPLOC_OK;
    return maploc_store_fail(call, MAPLOC_ERROR_IO, ENOENT,
                             "the server has no such folder; check the address");
}

static void release(void *site) {
    ml_site_free(site);
    free(site);
}

maploc_index *maploc_remote_open(const char *location, const maploc_options *options,
                                 const maploc_remote_options *remote, maploc_error *error) {
    if (!maploc_remote_is_url(location)) return maploc_open(location, options, error);
    if (!ml_curl_start())
        return ml_location_refuse(location, MAPLOC_ERROR_UNSUPPORTED,
                                  "libcurl is missing or cannot start; install version 7.75 or "
                                  "later (Debian and Ubuntu: libcurl4), or download the checkpoint",
                                  error);
    ml_site *site = malloc(sizeof *site);
    const char *complaint = site ? ml_site_set_up(site, location, remote) : NULL;
    if (!site || site->texts.failed || complaint) {
        if (!site || site->texts.failed)
            ml_location_refuse(location, MAPLOC_ERROR_OUT_OF_MEMORY, "out of host memory", error);
        else
            ml_location_refuse(location, MAPLOC_ERROR_ARGUMENT, complaint, error);
        if (site) release(site);
        return NULL;
    }
    maploc_store store = {.size = sizeof store,
                          .user = site,
                          .open = open_path,
                          .read = ml_remote_file_read,
                          .close = ml_remote_file_close,
                          .list = list_folder,
                          .release = release,
                          .read_bytes = site->settings.range_bytes,
                          .concurrency = site->settings.concurrency};
    return maploc_open_store(&store, site->path, options, error);
}
