/* s3://BUCKET/KEY, at AWS or at any server with its protocol. libcurl signs the requests. Old
 * versions sign a URL as it is given, so keys and queries are written in the canonical form. */
#include "aws_settings.h"
#include "request.h"
#include "scan.h"

#include <stdlib.h>
#include <string.h>

enum {
    MOST_MOVES = 4,
    MOST_PAGES = 1000 /* of 1,000 names each */
};

#define HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789-"
#define NAME_CHARACTERS HOST_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZ_"

static bool consists_of(const char *text, const char *characters) {
    return text[0] && !text[strspn(text, characters)];
}

/* The bucket is part of the host's name. One with dots goes in the path instead, since AWS's
 * certificates would not cover that host. */
static const char *default_endpoint(ml_site *site) {
    const char *bucket = site->container, *region = site->region;
    const char *domain = ml_texts_after(region, "cn-") ? "amazonaws.com.cn" : "amazonaws.com";
    if (consists_of(bucket, HOST_CHARACTERS))
        return ml_texts_format(&site->texts, "https://%s.s3.%s.%s", bucket, region, domain);
    return ml_texts_format(&site->texts, "https://s3.%s.%s/%s", region, domain, bucket);
}

static const char *set_up(ml_site *site, const char *rest) {
    ml_texts *texts = &site->texts;
    maploc_remote_options *settings = &site->settings;
    size_t length = strcspn(rest, "/");
    site->container = ml_texts_copy(texts, rest, length);
    if (!consists_of(site->container, NAME_CHARACTERS ".") || site->container[0] == '.')
        return "this names no bucket; write s3://BUCKET/KEY";
    site->root = ml_texts_format(texts, "s3://%s/", site->container);
    site->path = ml_texts_format(texts, "%s%s", site->root, rest[length] ? rest + length + 1 : "");
    settings->token = NULL;

    const char *complaint = ml_aws_settings_complete(site);
    if (complaint) return complaint;
    site->user = settings->access_key;
    site->password = settings->secret_key;
    site->region = settings->region ? settings->region : "us-east-1";
    if (!consists_of(site->region, NAME_CHARACTERS))
        return "the region is malformed; set AWS_REGION to one such as us-east-1";
    complaint = ml_site_set_endpoint(site, settings->endpoint ? settings->endpoint
                                                              : default_endpoint(site));
    if (settings->endpoint)
        site->endpoint = ml_texts_format(texts, "%s/%s", site->endpoint, site->container);
    if (complaint || !settings->access_key || !settings->session_token) return complaint;
    return ml_site_add_header(site, "x-amz-security-token: ", settings->session_token);
}

static const char *target(const ml_site *site, const char *name, ml_texts *texts) {
    (void)site;
    return ml_texts_format(texts, "/%s", ml_texts_encode(texts, name, "/"));
}

/* A bucket that is asked in the wrong region names the right one. */
static bool learn(ml_site *site, const ml_reply *reply) {
    if (reply->status < 300 || site->moves == MOST_MOVES) return false;
    ml_texts texts = {0};
    const char *at = reply->text, *region = reply->headers[ML_HEADER_BUCKET_REGION];
    if (!region[0]) region = ml_scan_xml(&at, "Region", &texts);
    bool moves =
        region && consists_of(region, HOST_CHARACTERS) && strcmp(region, site->region) != 0;
    if (moves) {
        site->moves++;
        site->region = ml_texts_copy(&site->texts, region, strlen(region));
        if (!site->settings.endpoint) site->endpoint = default_endpoint(site);
    }
    site->texts.failed |= texts.failed;
    ml_texts_free(&texts);
    return moves;
}

/* The names of a page stand in <Key>, and those of its folders in <Prefix>. */
static maploc_status add_names(const char *page, const char *element, const char *folder, bool add,
                               size_t *count, ml_texts *texts, maploc_store_call *call) {
    for (const char *key; (key = ml_scan_xml(&page, element, texts));) {
        const char *name = ml_texts_after(key, folder);
        if (!name || !name[0]) continue;
        ++*count;
        size_t length = strcspn(name, "/");
        if (add)
            ML_REMOTE_TRY(
                maploc_store_add_name(call, ml_texts_copy(texts, name, length), name[length]));
    }
    return MAPLOC_OK;
}

/* Replaces `token`, which is "" for the first page and after the last. */
static maploc_status list_page(ml_site *site, const char *folder, bool add, size_t *count,
                               const char **token, ml_texts *tokens, maploc_store_call *call) {
    ml_texts texts = {0};
    ml_body page = {0};
    const char *query =
        ml_texts_format(&texts, "/?%s%s%sdelimiter=%%2F&list-type=2&max-keys=%d%s%s",
                        **token ? "continuation-token=" : "", ml_texts_encode(&texts, *token, ""),
                        **token ? "&" : "", add ? 1000 : 2, folder[0] ? "&prefix=" : "",
                        ml_texts_encode(&texts, folder, ""));
    maploc_status status =
        texts.failed ? ml_request_fail_memory(call) : ml_request_document(site, query, &page, call);
    if (status == MAPLOC_OK)
        status = add_names(page.bytes, "Key", folder, add, count, &texts, call);
    if (status == MAPLOC_OK)
        status = add_names(page.bytes, "Prefix", folder, add, count, &texts, call);
    const char *at = page.bytes;
    const char *next =
        status == MAPLOC_OK ? ml_scan_xml(&at, "NextContinuationToken", &texts) : NULL;
    bool has_next = next && strcmp(next, *token) != 0;
    ml_texts_free(tokens);
    *token = has_next ? ml_texts_copy(tokens, next, strlen(next)) : "";
    if (texts.failed || tokens->failed) status = ml_request_fail_memory(call);
    free(page.bytes);
    ml_texts_free(&texts);
    return status;
}

static maploc_status list(ml_site *site, const char *folder, bool add, size_t *count,
                          maploc_store_call *call) {
    ml_texts tokens = {0};
    const char *token = "";
    maploc_status status = list_page(site, folder, add, count, &token, &tokens, call);
    /* A page may be empty and yet not be the last. */
    for (size_t pages = 1; status == MAPLOC_OK && (add || *count == 0) && token[0]; pages++) {
        if (pages == MOST_PAGES || *count > 1000 * MOST_PAGES)
            status = maploc_store_fail(call, MAPLOC_ERROR_LIMIT, 0,
                                       "the folder's listing is too long; give a file's address");
        else
            status = list_page(site, folder, add, count, &token, &tokens, call);
    }
    ml_texts_free(&tokens);
    return status;
}

const ml_service ml_s3_service = {
    .set_up = set_up,
    .target = target,
    .learn = learn,
    .list = list,
    .advice = {"no keys were found: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
               "AWS_PROFILE. For a role or single sign-on, `aws configure export-credentials "
               "--format env` prints them",
               "check the keys, their rights and the address; a folder's ends in \"/\""}};
