/* Why a request failed, in the words of the server or of libcurl, without secrets. Servers repeat
 * addresses and headers in their errors, and libcurl repeats a proxy's password. */
#ifndef ML_REMOTE_REASON_H
#define ML_REMOTE_REASON_H

#include "site.h"

/* One short line, which may be empty. `url` is what was asked. */
const char *ml_reason_of(const ml_site *site, const char *url, const ml_reply *reply,
                         ml_texts *texts);

#endif
