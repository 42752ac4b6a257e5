/* How the program ends: exit statuses, and the messages that go with them. */
#ifndef CLI_FAIL_H
#define CLI_FAIL_H

#include <maploc/maploc.h>

typedef enum outcome {
    SUCCESS = 0,
    FAULT = 1, /* of a file or a device */
    WRONG_USAGE = 2
} outcome;

#if defined(__GNUC__)
#define PRINTF_LIKE(position) __attribute__((format(printf, position, (position) + 1)))
#else
#define PRINTF_LIKE(position)
#endif

/* Prints one line on stderr, escaped for a terminal, and returns `result`. */
PRINTF_LIKE(2) outcome fail(outcome result, const char *format, ...);

/* The same for what does not stop the command. */
PRINTF_LIKE(1) void warn_user(const char *format, ...);

/* Prints the library's message. What it calls a malformed argument came from the command line. */
outcome fail_with(const maploc_error *error);

/* Returns `pointer`, or ends the program as out of memory if that is NULL. */
void *require(void *pointer);

/* Zeroed memory; never NULL. */
void *allocate(size_t count, size_t size);

#endif
