#include "base/os/page_cache.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <unistd.h>

/* Reads the byte, and sees whether the thread had to sleep or to fetch from a disk for it. That
 * needs no clock, and no rights. mincore tells only a file's owner, and on overlayfs cachestat
 * looks at the overlay's own cache, which is always empty. */
static bool read_had_to_wait(int descriptor, uint64_t offset) {
#ifdef RUSAGE_THREAD
    struct rusage before, after;
    char byte;
    if (getrusage(RUSAGE_THREAD, &before) != 0 || pread(descriptor, &byte, 1, (off_t)offset) != 1 ||
        getrusage(RUSAGE_THREAD, &after) != 0)
        return false;
    return after.ru_inblock > before.ru_inblock || after.ru_nvcsw > before.ru_nvcsw;
#else
    (void)descriptor, (void)offset;
    return false;
#endif
}

/* A read that may not wait tells at once, but overlayfs and some others refuse it. */
bool ml_os_is_cold(int descriptor, uint64_t offset) {
#ifdef RWF_NOWAIT
    char byte;
    struct iovec target = {&byte, 1};
    if (preadv2(descriptor, &target, 1, (off_t)offset, RWF_NOWAIT) >= 0) return false;
    if (errno == EAGAIN) return true;
#endif
    return read_had_to_wait(descriptor, offset);
}

int ml_os_open_direct(int descriptor) {
#if defined(__linux__) && defined(O_DIRECT)
    /* By descriptor, since another file may have its name by now. */
    char path[40];
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    return open(path, O_RDONLY | O_CLOEXEC | O_DIRECT);
#else
    (void)descriptor;
    return -1;
#endif
}
