#include "base/pages.h"

#include "base/checked.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

size_t ml_page_bytes(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

static size_t distance_to_multiple(const void *address, size_t multiple) {
    return ml_round_up((uintptr_t)address, multiple) - (uintptr_t)address;
}

static void advise_huge(void *data, size_t nbytes) {
#ifdef MADV_HUGEPAGE
    madvise(data, nbytes, MADV_HUGEPAGE);
#else
    (void)data, (void)nbytes;
#endif
}

void ml_pages_prefer_huge(void *data, size_t nbytes) {
    size_t head = distance_to_multiple(data, ML_HUGE_PAGE_BYTES);
    if (nbytes >= head + ML_HUGE_PAGE_BYTES)
        advise_huge((unsigned char *)data + head,
                    (nbytes - head) / ML_HUGE_PAGE_BYTES * ML_HUGE_PAGE_BYTES);
}

void *ml_pages_allocate(size_t nbytes) {
    if (nbytes < ML_SMALLEST_PAGED_BYTES) {
        void *data;
        return posix_memalign(&data, 4096, nbytes) == 0 ? data : NULL;
    }
    /* Asks for a huge page more than is needed, and trims both ends to start on one. */
    size_t kept = ml_round_up(nbytes, ml_page_bytes());
    unsigned char *mapped = mmap(NULL, ml_add_saturating(kept, ML_HUGE_PAGE_BYTES),
                                 PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) return NULL;
    size_t head = distance_to_multiple(mapped, ML_HUGE_PAGE_BYTES);
    if (head) munmap(mapped, head);
    munmap(mapped + head + kept, ML_HUGE_PAGE_BYTES - head);
    advise_huge(mapped + head, kept);
    return mapped + head;
}

void ml_pages_free(void *data, size_t nbytes) {
    if (nbytes < ML_SMALLEST_PAGED_BYTES)
        free(data);
    else if (data)
        munmap(data, nbytes);
}

static bool is_paged(size_t nbytes) {
    return nbytes >= ML_HUGE_PAGE_BYTES && !ML_ADDRESS_SANITIZER;
}

void *ml_zeroed_allocate(size_t nbytes) {
    if (nbytes > PTRDIFF_MAX) return NULL;
    return is_paged(nbytes) ? ml_pages_allocate(nbytes) : calloc(1, nbytes ? nbytes : 1);
}

void ml_zeroed_free(void *data, size_t nbytes) {
    if (is_paged(nbytes))
        ml_pages_free(data, nbytes);
    else
        free(data);
}

void ml_pages_allow_holes(void *data, size_t nbytes) {
#ifdef MADV_NOHUGEPAGE
    if (nbytes >= ML_SMALLEST_PAGED_BYTES) madvise(data, nbytes, MADV_NOHUGEPAGE);
#else
    (void)data, (void)nbytes;
#endif
}

void ml_pages_discard(void *data, size_t nbytes) {
    size_t page = ml_page_bytes(), head = distance_to_multiple(data, page);
    if (nbytes >= head + page)
        madvise((unsigned char *)data + head, (nbytes - head) / page * page, MADV_DONTNEED);
}
