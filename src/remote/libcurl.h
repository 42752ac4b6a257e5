/* The functions of libcurl that are used, as a table. The library links them. The program is built
 * with ML_LIBCURL_FOLDER and loads them at its first URL: libcurl and all that it links take longer
 * to load than most commands take to run, and a machine may lack them. */
#ifndef ML_REMOTE_LIBCURL_H
#define ML_REMOTE_LIBCURL_H

#include <curl/curl.h>
#include <stdbool.h>

/* clang-format off */
#define ML_CURL_FUNCTIONS(X) \
    X(easy_cleanup) X(easy_getinfo) X(easy_init) X(easy_reset) X(easy_setopt) X(easy_strerror) \
    X(free) X(getdate) X(global_init) X(multi_add_handle) X(multi_cleanup) X(multi_info_read) \
    X(multi_init) X(multi_perform) X(multi_poll) X(multi_remove_handle) X(slist_append) \
    X(slist_free_all) X(url) X(url_cleanup) X(url_get) X(url_set)
/* clang-format on */

typedef struct ml_curl_table {
#define ML_CURL_FIELD(name) __typeof__(curl_##name) *(name);
    ML_CURL_FUNCTIONS(ML_CURL_FIELD)
#undef ML_CURL_FIELD
} ml_curl_table;

extern ml_curl_table ml_curl;

/* Fills the table and initialises libcurl, once. False if that has failed. */
bool ml_curl_start(void);

#endif
