/* hf://ORG/NAME[@REVISION][/PATH], on the Hugging Face Hub. The first reply names the revision's
 * commit, and all later requests name that commit in its place. */
#include "request.h"
#include "scan.h"

#include <stdlib.h>
#include <string.h>

static bool is_commit(const char *text) {
    return strlen(text) == 40 && strspn(text, "0123456789abcdef") == 40;
}

static void complete_token(ml_site *site) {
    const char **token = &site->settings.token, *home = NULL, *cache = NULL;
    ml_site_default(site, token, "HF_TOKEN");
    ml_site_default(site, token, "HUGGING_FACE_HUB_TOKEN");
    if (*token) return;
    ml_site_default(site, &home, "HF_HOME");
    ml_site_default(site, &cache, "XDG_CACHE_HOME");
    if (!home) home = ml_texts_format(&site->texts, "%s/huggingface", cache ? cache : "~/.cache");
    const char *text = ml_site_read_file(site, "HF_TOKEN_PATH", home, "token");
    text = ml_texts_trim(&site->texts, text, strlen(text));
    if (text[0]) *token = text;
}

/* "datasets/" or "spaces/" may stand before a repository. Gives its length. */
static size_t kind_length(const char *repository) {
    bool has_kind =
        ml_texts_after(repository, "datasets/") || ml_texts_after(repository, "spaces/");
    return has_kind ? strcspn(repository, "/") + 1 : 0;
}

/* A revision ends at a "/", except that of a pull request or of a conversion. */
static size_t revision_length(const char *revision) {
    const char *last = ml_texts_after(revision, "refs/pr/");
    if (!last) last = ml_texts_after(revision, "refs/convert/");
    if (!last) last = revision;
    return (size_t)(last - revision) + strcspn(last, "/");
}

static const char *set_up(ml_site *site, const char *rest) {
    ml_texts *texts = &site->texts;
    /* The Hub's addresses name no kind for a model. */
    const char *repository = ml_texts_after(rest, "models/");
    if (!repository) repository = rest;
    const char *owner = repository + kind_length(repository), *end = owner + strcspn(owner, "/@");
    if (*end == '/' && end[1]) end += 1 + strcspn(end + 1, "/@");
    site->container =
        ml_texts_encode(texts, ml_texts_copy(texts, repository, (size_t)(end - repository)), "/");
    bool is_named =
        end > owner && end[-1] != '/' && *owner != '/' && !strstr(site->container, "..");
    site->revision = "main";
    if (*end == '@') {
        size_t length = revision_length(++end);
        site->revision = ml_texts_decode(texts, ml_texts_copy(texts, end, length));
        end += length;
    }
    if (!is_named || !site->revision[0] || site->revision[0] == '.')
        return "this names no repository; write hf://ORG/NAME[@REVISION][/PATH]";
    site->is_unpinned = !is_commit(site->revision);
    site->root = ml_texts_format(texts, "hf://%.*s/", (int)(end - rest), rest);
    site->path = ml_texts_format(texts, "%s%s", site->root, *end ? end + 1 : "");

    site->settings.access_key = NULL;
    if (!site->settings.anonymous) complete_token(site);
    ml_site_default(site, &site->settings.endpoint, "HF_ENDPOINT");
    const char *endpoint = site->settings.endpoint;
    return ml_site_set_endpoint(site, endpoint ? endpoint : "https://huggingface.co");
}

static const char *target(const ml_site *site, const char *name, ml_texts *texts) {
    return ml_texts_format(texts, "/%s/resolve/%s/%s", site->container,
                           ml_texts_encode(texts, site->revision, ""),
                           ml_texts_encode(texts, name, "/"));
}

static void pin(ml_site *site, const char *commit) {
    if (!site->is_unpinned || !is_commit(commit)) return;
    site->revision = ml_texts_copy(&site->texts, commit, strlen(commit));
    site->is_unpinned = false;
}

static bool learn(ml_site *site, const ml_reply *reply) {
    pin(site, reply->headers[ML_HEADER_REPO_COMMIT]);
    return false;
}

/* From {"sha": COMMIT, "siblings": [{"rfilename": PATH}, ...]}, where the paths are sorted. */
static maploc_status add_names(ml_site *site, const char *info, const char *folder, bool add,
                               size_t *count, ml_texts *texts, maploc_store_call *call) {
    const char *commit = ml_scan_json(&(ml_json_scan){.at = info}, "sha", 1, texts);
    pthread_mutex_lock(&site->lock);
    pin(site, commit ? commit : "");
    texts->failed |= site->texts.failed;
    pthread_mutex_unlock(&site->lock);
    if (site->is_unpinned)
        return maploc_store_fail(call, MAPLOC_ERROR_IO, 0,
                                 "the server names no commit, so it is no Hub; check HF_ENDPOINT");
    ml_json_scan scan = {.at = info};
    const char *last = "";
    for (const char *path; (path = ml_scan_json(&scan, "rfilename", 3, texts));) {
        const char *rest = ml_texts_after(path, folder);
        if (!rest || !scan.section || !ml_texts_after(scan.section, "\"siblings\"")) continue;
        size_t length = strcspn(rest, "/");
        const char *name = ml_texts_copy(texts, rest, length);
        if (strcmp(name, last) == 0) continue;
        last = name;
        ++*count;
        if (add) ML_REMOTE_TRY(maploc_store_add_name(call, name, rest[length]));
    }
    return MAPLOC_OK;
}

static maploc_status list(ml_site *site, const char *folder, bool add, size_t *count,
                          maploc_store_call *call) {
    ml_texts texts = {0};
    ml_body info = {0};
    pthread_mutex_lock(&site->lock);
    const char *query = ml_texts_format(
        &texts, "/api/%s%s/revision/%s", kind_length(site->container) ? "" : "models/",
        site->container, ml_texts_encode(&texts, site->revision, ""));
    pthread_mutex_unlock(&site->lock);
    maploc_status status =
        texts.failed ? ml_request_fail_memory(call) : ml_request_document(site, query, &info, call);
    if (status == MAPLOC_OK) status = add_names(site, info.bytes, folder, add, count, &texts, call);
    if (texts.failed) status = ml_request_fail_memory(call);
    free(info.bytes);
    ml_texts_free(&texts);
    return status;
}

const ml_service ml_hub_service = {
    .set_up = set_up,
    .target = target,
    .learn = learn,
    .list = list,
    .advice = {"check the repository's name; for a private or gated one, set HF_TOKEN",
               "check the repository's name, and that HF_TOKEN's account has access to it"}};
