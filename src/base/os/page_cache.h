/* Asking the page cache, and reading past it. What the system cannot do is answered with "no". */
#ifndef ML_BASE_OS_PAGE_CACHE_H
#define ML_BASE_OS_PAGE_CACHE_H

#include <stdbool.h>
#include <stdint.h>

/* Whether this byte is known not to have been cached. Asking brings its page into the cache. */
bool ml_os_is_cold(int descriptor, uint64_t offset);

/* A second descriptor of the same file, whose reads pass the cache by; or -1. */
int ml_os_open_direct(int descriptor);

#endif
