#include "fail.h"

#include "limit.h"
#include "output/text.h"

#include <maploc/remote.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

enum {
    MESSAGE_BYTES = 4096
};

static void say(const char *lead, const char *format, va_list arguments)
    __attribute__((format(printf, 2, 0)));

/* A word of the command line that is repeated may be a signed URL. */
static void redact_urls(char *message) {
    for (char *at = message; *at; at++) {
        if (!maploc_remote_is_url(at)) continue;
        char word[MESSAGE_BYTES], redacted[MESSAGE_BYTES];
        size_t length = strcspn(at, " '");
        snprintf(word, sizeof word, "%.*s", (int)length, at);
        maploc_remote_redact(word, redacted, sizeof redacted);
        char *end = at;
        for (const char *from = redacted; *from; from++) *end++ = *from;
        memmove(end, at + length, strlen(at + length) + 1);
    }
}

static void say(const char *lead, const char *format, va_list arguments) {
    char message[MESSAGE_BYTES];
    vsnprintf(message, sizeof message, format, arguments);
    redact_urls(message);
    fputs(lead, stderr);
    print_string(stderr, message);
    fputc('\n', stderr);
}

outcome fail(outcome result, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    say("maploc: ", format, arguments);
    va_end(arguments);
    return result;
}

void warn_user(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    say("maploc: warning: ", format, arguments);
    va_end(arguments);
}

outcome fail_with(const maploc_error *error) {
    const char *limit = limit_to_raise(error);
    if (limit) return fail(FAULT, "%s (--limit %s=VALUE)", error->message, limit);
    return fail(error->code == MAPLOC_ERROR_ARGUMENT ? WRONG_USAGE : FAULT, "%s", error->message);
}

void *require(void *pointer) {
    if (!pointer) exit((int)fail(FAULT, "out of memory"));
    return pointer;
}

void *allocate(size_t count, size_t size) {
    return require(calloc(count ? count : 1, size));
}
