#include "site.h"

#include "url.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *variable_named(const char *name) {
    const char *value = getenv(name);
    return value && value[0] ? value : NULL;
}

void ml_site_default(ml_site *site, const char **setting, const char *variable) {
    const char *value = variable_named(variable);
    if (!*setting && value) *setting = ml_texts_trim(&site->texts, value, strlen(value));
}

const char *ml_site_read_file(ml_site *site, const char *variable, const char *folder,
                              const char *name) {
    enum {
        MOST_BYTES = 1 << 20
    };
    const char *path = variable_named(variable), *home = variable_named("HOME");
    if (!path && folder) path = ml_texts_format(&site->texts, "%s/%s", folder, name);
    if (path && home && ml_texts_after(path, "~/"))
        path = ml_texts_format(&site->texts, "%s%s", home, path + 1);
    FILE *file = path ? fopen(path, "re") : NULL;
    if (!file) return "";
    char *bytes = malloc(MOST_BYTES);
    const char *text =
        bytes ? ml_texts_copy(&site->texts, bytes, fread(bytes, 1, MOST_BYTES, file)) : "";
    site->texts.failed |= !bytes;
    free(bytes);
    fclose(file);
    return text;
}

const char *ml_site_set_endpoint(ml_site *site, const char *endpoint) {
    size_t length = strlen(endpoint);
    while (length > 0 && endpoint[length - 1] == '/') length--;
    site->endpoint = ml_texts_copy(&site->texts, endpoint, length);
    if (ml_url_origin(site->endpoint, &site->texts) && !strpbrk(endpoint, "?#")) return NULL;
    return "the server's address is malformed; write it as https://HOST or http://HOST:PORT";
}

static const char *add_line(ml_site *site, const char *line) {
    if (strpbrk(line, "\r\n") || !strchr(line, ':'))
        return "a token or a header is malformed; a header is one line, \"Name: value\"";
    struct curl_slist *longer = ml_curl.slist_append(site->headers, line);
    if (longer) site->headers = longer;
    site->texts.failed |= !longer;
    return NULL;
}

const char *ml_site_add_header(ml_site *site, const char *name, const char *value) {
    return add_line(site, ml_texts_format(&site->texts, "%s%s", name, value));
}

/* Leaves a complaint where the variable is no number up to `most`. */
static uint64_t number_or(ml_site *site, uint64_t given, const char *variable, uint64_t fallback,
                          uint64_t most, const char **complaint) {
    const char *text = variable_named(variable);
    if (given || !text) return given ? given : fallback;
    char *end;
    errno = 0;
    uint64_t number = strtoull(text, &end, 10);
    if (errno || *end || text[0] < '0' || text[0] > '9' || number > most)
        *complaint = ml_texts_format(&site->texts, "%s must be a whole number up to %" PRIu64,
                                     variable, most);
    return number ? number : fallback;
}

static const char *complete_numbers(ml_site *site) {
    maploc_remote_options *to = &site->settings;
    const char *complaint = NULL;
    to->range_bytes =
        number_or(site, to->range_bytes, "MAPLOC_REMOTE_RANGE_BYTES", 8 << 20, 1 << 30, &complaint);
    to->max_download_bytes =
        number_or(site, to->max_download_bytes, "MAPLOC_REMOTE_MAX_DOWNLOAD_BYTES",
                  UINT64_C(4) << 30, INT64_MAX, &complaint);
    const struct {
        uint32_t *setting;
        const char *variable;
        uint32_t fallback;
    } counts[] = {{&to->concurrency, "MAPLOC_REMOTE_CONCURRENCY", 32},
                  {&to->attempts, "MAPLOC_REMOTE_ATTEMPTS", 8},
                  {&to->stall_ms, "MAPLOC_REMOTE_STALL_MS", 10000},
                  {&to->anonymous, "MAPLOC_REMOTE_ANONYMOUS", 0}};
    for (size_t i = 0; i < ML_REMOTE_COUNT(counts); i++)
        *counts[i].setting = (uint32_t)number_or(site, *counts[i].setting, counts[i].variable,
                                                 counts[i].fallback, INT32_MAX, &complaint);
    return complaint;
}

static const char *take_options(ml_site *site, const maploc_remote_options *given) {
    maploc_remote_options *to = &site->settings;
    if (!given) return NULL;
    if (given->size < offsetof(maploc_remote_options, anonymous) + sizeof given->anonymous)
        return "set the `size` of a maploc_remote_options to its sizeof";
    for (size_t i = sizeof *to; i < given->size; i++)
        if (((const char *)given)[i])
            return "the maploc_remote_options set a field that this version lacks; update the "
                   "library";
    memcpy(to, given, given->size < sizeof *to ? given->size : sizeof *to);
    const char **texts[] = {&to->endpoint,   &to->ca_file,       &to->token,  &to->access_key,
                            &to->secret_key, &to->session_token, &to->region, &to->profile};
    for (size_t i = 0; i < ML_REMOTE_COUNT(texts); i++) {
        const char *text = *texts[i];
        *texts[i] = text && text[0] ? ml_texts_copy(&site->texts, text, strlen(text)) : NULL;
    }
    to->headers = NULL;
    const char *complaint = NULL;
    for (const char *const *line = given->headers; line && *line && !complaint; line++)
        complaint = add_line(site, *line);
    return complaint;
}

const char *ml_site_set_up(ml_site *site, const char *location,
                           const maploc_remote_options *given) {
    static const ml_service *const services[] = {[ML_SCHEME_WEB] = &ml_web_service,
                                                 [ML_SCHEME_S3] = &ml_s3_service,
                                                 [ML_SCHEME_HUB] = &ml_hub_service};
    const char *rest;
    *site = (ml_site){.service = services[ml_location_scheme(location, &rest)],
                      .query = "",
                      .lock = PTHREAD_MUTEX_INITIALIZER};
    ml_connections_init(&site->connections);
    char *path = ml_texts_reserve(&site->texts, strlen(location));
    if (site->texts.failed) return NULL;
    maploc_remote_redact(location, path, strlen(location) + 1);
    site->path = path;

    const char *complaint = take_options(site, given);
    if (!complaint) complaint = complete_numbers(site);
    if (!complaint) complaint = site->service->set_up(site, rest);
    if (!complaint && site->settings.token)
        complaint = ml_site_add_header(site, "Authorization: Bearer ", site->settings.token);
    ml_site_default(site, &site->settings.ca_file, "SSL_CERT_FILE");
    ml_site_default(site, &site->settings.ca_file, "CURL_CA_BUNDLE");
    return complaint;
}

void ml_site_free(ml_site *site) {
    ml_connections_free(&site->connections);
    ml_curl.slist_free_all(site->headers);
    ml_texts_free(&site->texts);
    pthread_mutex_destroy(&site->lock);
}
