#include "libcurl.h"

#include <pthread.h>
#include <string.h>

ml_curl_table ml_curl;

#ifdef ML_LIBCURL_FOLDER
#include <dlfcn.h>

/* ISO C has no cast from dlsym's result to a function. */
static bool find(void *library, const char *name, void *field) {
    void *function = dlsym(library, name);
    memcpy(field, &function, sizeof function);
    return function != NULL;
}

static bool fill_table(void) {
    static const char *const files[] = {ML_LIBCURL_FOLDER "/libcurl.so.4", "libcurl.so.4",
                                        "libcurl-gnutls.so.4"};
    void *library = NULL;
    for (size_t i = 0; i < sizeof files / sizeof *files && !library; i++)
        library = dlopen(files[i], RTLD_LAZY);
#define FIND(name) &&find(library, "curl_" #name, (void *)&ml_curl.name)
    return library ML_CURL_FUNCTIONS(FIND);
}
#else
static bool fill_table(void) {
#define LINK(name) curl_##name,
    ml_curl = (ml_curl_table){ML_CURL_FUNCTIONS(LINK)};
    return true;
}
#endif

static bool has_started;

static void start(void) {
    has_started = fill_table() && ml_curl.global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK;
}

bool ml_curl_start(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    return pthread_once(&once, start) == 0 && has_started;
}
