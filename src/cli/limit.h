/* The limits on what a file may ask for, by the names that --limit takes. */
#ifndef CLI_LIMIT_H
#define CLI_LIMIT_H

#include <maploc/maploc.h>

/* The field of that name. NULL if there is none, and `error` then lists the names. */
uint64_t *limit_named(maploc_options *options, const char *name, maploc_error *error);

/* The limit that an error asks to raise. NULL for other errors, and for a limit that is fixed. */
const char *limit_to_raise(const maploc_error *error);

#endif
