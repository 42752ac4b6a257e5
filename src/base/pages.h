/* Large host memory, straight from the system. */
#ifndef ML_BASE_PAGES_H
#define ML_BASE_PAGES_H

#include <stddef.h>

/* AddressSanitizer sees overruns and leaks only in allocations of its own. */
#if defined(__SANITIZE_ADDRESS__)
#define ML_ADDRESS_SANITIZER 1
#elif defined(__has_feature)
#define ML_ADDRESS_SANITIZER __has_feature(address_sanitizer)
#else
#define ML_ADDRESS_SANITIZER 0
#endif

enum {
    ML_HUGE_PAGE_BYTES = 2 << 20,
    ML_SMALLEST_PAGED_BYTES = 1 << 20 /* less than this comes from malloc */
};

/* On a multiple of 4096 bytes, and on huge pages where the system has them. NULL without memory. */
void *ml_pages_allocate(size_t nbytes);
void ml_pages_free(void *data, size_t nbytes);

/* Like calloc, but a large array gets huge pages, which spares it most of its page faults. */
void *ml_zeroed_allocate(size_t nbytes);
void ml_zeroed_free(void *data, size_t nbytes);

/* The same saving for memory from malloc that is about to be filled. Only huge pages that lie
 * wholly inside it are asked for. */
void ml_pages_prefer_huge(void *data, size_t nbytes);

size_t ml_page_bytes(void);

/* Keeps the kernel from filling holes again to make huge pages of their edges. It is for a whole
 * allocation: advice on each hole would split it into more mappings than a process may have. */
void ml_pages_allow_holes(void *data, size_t nbytes);

/* Gives back the whole pages within a part of an allocation, or of a private mapping. */
void ml_pages_discard(void *data, size_t nbytes);

#endif
