#include "url.h"

#include "libcurl.h"

#include <string.h>
#include <strings.h>

/* Of `url`, or of `relative` seen from there. NULL if either is malformed. */
static const char *part_of(const char *url, const char *relative, CURLUPart which,
                           ml_texts *texts) {
    CURLU *parsed = ml_curl.url();
    char *part = NULL;
    CURLUcode code = parsed ? ml_curl.url_set(parsed, CURLUPART_URL, url, 0) : CURLUE_OUT_OF_MEMORY;
    if (!code && relative)
        code = ml_curl.url_set(parsed, CURLUPART_URL, relative, CURLU_NON_SUPPORT_SCHEME);
    if (!code)
        code =
            ml_curl.url_get(parsed, which, &part, which == CURLUPART_PORT ? CURLU_DEFAULT_PORT : 0);
    const char *text = code ? NULL : ml_texts_copy(texts, part, strlen(part));
    texts->failed |= code == CURLUE_OUT_OF_MEMORY;
    ml_curl.free(part);
    ml_curl.url_cleanup(parsed);
    return text;
}

const char *ml_url_origin(const char *url, ml_texts *texts) {
    const char *scheme = part_of(url, NULL, CURLUPART_SCHEME, texts);
    if (!scheme || (strcmp(scheme, "http") != 0 && strcmp(scheme, "https") != 0)) return NULL;
    const char *host = part_of(url, NULL, CURLUPART_HOST, texts);
    const char *port = part_of(url, NULL, CURLUPART_PORT, texts);
    return host && port ? ml_texts_format(texts, "%s://%s:%s", scheme, host, port) : NULL;
}

bool ml_url_same_origin(const char *a, const char *b, ml_texts *texts) {
    const char *first = ml_url_origin(a, texts), *second = ml_url_origin(b, texts);
    return first && second && !texts->failed && strcasecmp(first, second) == 0;
}

/* Where clouds hand out a machine's credentials. */
static bool is_metadata_service(const char *origin) {
    static const char *const hosts[] = {"169.254.",         "[::ffff:169.254.",
                                        "[::ffff:a9fe:",    "[fd00:ec2:",
                                        "100.100.100.200:", "metadata.google.internal"};
    const char *host = strstr(origin, "://");
    for (size_t i = 0; host && i < ML_REMOTE_COUNT(hosts); i++)
        if (strncasecmp(host + 3, hosts[i], strlen(hosts[i])) == 0) return true;
    return false;
}

const char *ml_url_follow(const char *url, const char *location, ml_texts *texts,
                          const char **why) {
    /* Servers send spaces and UTF-8 as they are. */
    location = ml_texts_encode(texts, location, ML_URL_PUNCTUATION);
    const char *next = location[0] ? part_of(url, location, CURLUPART_URL, texts) : NULL;
    const char *origin = next ? ml_url_origin(next, texts) : NULL;
    if (!origin)
        *why = "to what is no http or https address";
    else if (strncasecmp(url, "https:", 6) == 0 && !ml_texts_after(origin, "https:"))
        *why = "from https to http";
    else if (is_metadata_service(origin))
        *why = "to a cloud's metadata service";
    else
        return next;
    return NULL;
}
