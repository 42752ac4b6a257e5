/* http:// and https://. The URL's query, which may be a signature, goes with the requests for the
 * files beside it too. */
#include "site.h"
#include "url.h"

#include <string.h>

/* From "USER[:PASSWORD]@HOST", for redirects that name the same host in full. */
static void take_user(ml_site *site, const char *authority) {
    ml_texts *texts = &site->texts;
    const char *at = strrchr(authority, '@');
    if (!at) return;
    const char *both = ml_texts_copy(texts, authority, (size_t)(at - authority));
    size_t length = strcspn(both, ":");
    site->user = ml_texts_decode(texts, ml_texts_copy(texts, both, length));
    site->password = ml_texts_decode(texts, both[length] ? both + length + 1 : "");
}

static const char *set_up(ml_site *site, const char *rest) {
    ml_texts *texts = &site->texts;
    const char *host;
    ml_location_scheme(site->path, &host);
    int scheme_length = (int)(host - site->path), authority_length = (int)strcspn(rest, "/?#");
    const char *endpoint =
        ml_texts_format(texts, "%.*s%.*s", scheme_length, site->path, authority_length, rest);
    take_user(site, ml_texts_copy(texts, rest, (size_t)authority_length));
    const char *query = rest + strcspn(rest, "?#");
    site->query = ml_texts_copy(texts, query, strcspn(query, "#"));
    site->query = ml_texts_encode(texts, site->query, ML_URL_PUNCTUATION);
    site->settings.access_key = NULL;

    if (!strchr(host, '/')) site->path = ml_texts_format(texts, "%s/", site->path);
    if (texts->failed) return NULL;
    const char *folder = strchr(site->path + scheme_length, '/'), *end = strrchr(folder, '/') + 1;
    site->root = ml_texts_copy(texts, site->path, (size_t)(end - site->path));
    site->container = ml_texts_encode(texts, ml_texts_copy(texts, folder, (size_t)(end - folder)),
                                      ML_URL_PUNCTUATION);
    return ml_site_set_endpoint(site, endpoint);
}

/* The user's URL is encoded already. A name from an index is not, and "%2e%2e" must stay a name. */
static const char *target(const ml_site *site, const char *name, ml_texts *texts) {
    bool is_given = strcmp(name, site->path + strlen(site->root)) == 0;
    return ml_texts_format(texts, "%s%s%s", site->container,
                           ml_texts_encode(texts, name, is_given ? ML_URL_PUNCTUATION : "/"),
                           site->query);
}

const ml_service ml_web_service = {
    .set_up = set_up,
    .target = target,
    .advice = {"give credentials, or an address whose signature has not expired",
               "check the credentials"}};
