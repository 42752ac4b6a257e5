#include "source/direct.h"

#include "base/checked.h"
#include "base/os/file.h"
#include "base/os/page_cache.h"
#include "source/handle.h"

#include <time.h>

/* Whatever is wrong with the file, the ordinary read that follows will say. */
static bool hold(const ml_source *source) {
    maploc_error ignored;
    return source->descriptor >= 0 && ml_handle_hold(source->handle, NULL, &ignored) == MAPLOC_OK;
}

/* Asking brings the byte's page into the cache, which is why each load must try another. */
bool ml_source_is_cold(const ml_source *source, uint64_t offset, uint64_t nbytes) {
    struct timespec now;
    if (nbytes == 0 || clock_gettime(CLOCK_MONOTONIC, &now) != 0 || !hold(source)) return false;
    uint64_t scattered = (uint64_t)now.tv_nsec * 0x9e3779b97f4a7c15 >> 16;
    bool cold = ml_os_is_cold(source->handle->file.descriptor, offset + scattered % nbytes);
    ml_handle_let_go(source->handle);
    return cold;
}

int ml_direct_open(const ml_source *source) {
    if (!hold(source)) return -1;
    int descriptor = ml_os_open_direct(source->handle->file.descriptor);
    ml_handle_let_go(source->handle);
    return descriptor;
}

bool ml_direct_read(int descriptor, void *buffer, size_t nbytes, uint64_t offset) {
    int64_t got =
        ml_os_read_at(descriptor, buffer, ml_round_up(nbytes, ML_DIRECT_ALIGNMENT), offset);
    return got >= 0 && (size_t)got >= nbytes;
}
