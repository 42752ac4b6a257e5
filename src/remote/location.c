#include "location.h"

#include "texts.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

ml_scheme ml_location_scheme(const char *location, const char **rest) {
    static const struct {
        const char *start;
        ml_scheme scheme;
    } schemes[] = {{"http://", ML_SCHEME_WEB},
                   {"https://", ML_SCHEME_WEB},
                   {"s3://", ML_SCHEME_S3},
                   {"hf://", ML_SCHEME_HUB}};
    for (size_t i = 0; location && i < ML_REMOTE_COUNT(schemes); i++) {
        size_t length = strlen(schemes[i].start);
        if (strncasecmp(location, schemes[i].start, length) != 0) continue;
        *rest = location + length;
        return schemes[i].scheme;
    }
    *rest = location;
    return ML_SCHEME_NONE;
}

bool maploc_remote_is_url(const char *location) {
    const char *rest;
    return ml_location_scheme(location, &rest) != ML_SCHEME_NONE;
}

/* Where the host starts, behind "USER:PASSWORD@". A password may have an unencoded "/": that URL is
 * malformed, and its error must not show the password either. */
static const char *skip_user(const char *authority) {
    const char *end = authority + strcspn(authority, "/?#"), *host = authority;
    for (const char *at = authority; at < end; at++)
        if (*at == '@') host = at + 1;
    const char *colon = *host == '[' ? NULL : memchr(host, ':', (size_t)(end - host));
    bool is_malformed = colon && colon + 1 + strspn(colon + 1, "0123456789") != end;
    return is_malformed && strrchr(end, '@') ? strrchr(end, '@') + 1 : host;
}

void maploc_remote_redact(const char *location, char *text, size_t capacity) {
    if (!location) location = "";
    const char *rest;
    ml_scheme scheme = ml_location_scheme(location, &rest);
    /* In hf://, "@" starts a revision. In s3://, "?" is part of a key. */
    const char *host = scheme == ML_SCHEME_WEB || scheme == ML_SCHEME_S3 ? skip_user(rest) : rest;
    size_t length = scheme == ML_SCHEME_WEB ? strcspn(host, "?#") : strlen(host);
    snprintf(text, capacity, "%.*s%.*s", (int)(rest - location), location, (int)length, host);
}

maploc_index *ml_location_refuse(const char *location, maploc_status code, const char *message,
                                 maploc_error *error) {
    if (!error) return NULL;
    char name[500];
    maploc_remote_redact(location, name, sizeof name);
    *error = (maploc_error){.code = code, .position = -1};
    snprintf(error->message, sizeof error->message, "%s: %.1000s", name, message);
    /* A message is UTF-8 without control characters, whatever the location is. */
    for (char *at = error->message; *at; at++)
        if ((unsigned char)*at < ' ' || (unsigned char)*at > '~') *at = '?';
    return NULL;
}
