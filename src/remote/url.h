/* Web addresses, as libcurl reads them, so that what is judged here is what it will ask. */
#ifndef ML_REMOTE_URL_H
#define ML_REMOTE_URL_H

#include "texts.h"

/* What may stand in a URL as it is, besides letters, digits and "-._~". */
#define ML_URL_PUNCTUATION "!#$%&'()*+,/:;=?@[]"

/* "SCHEME://HOST:PORT", which holds no secret; NULL unless this is an http or https URL. */
const char *ml_url_origin(const char *url, ml_texts *texts);

bool ml_url_same_origin(const char *a, const char *b, ml_texts *texts);

/* Where a Location header leads from `url`. NULL if it must not be followed; `why` then ends the
 * sentence "the server redirects ...". */
const char *ml_url_follow(const char *url, const char *location, ml_texts *texts, const char **why);

#endif
