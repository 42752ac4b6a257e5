#include "source/direct.h"

#include "base/checked.h"
#include "base/os/file.h"
#include "base/os/page_cache.h"
#include "source/handle.h"

#include <time.h>

/* Whatever is wrong with the file, the ordinary read that follows will say. */
static bool hold(const ml_source *source) {
    maploc_error ignored;
    return source->has_descriptor && ml_handle_hold(source->handle, NULL, &ignored) == MAPLOC_OK;
}

/* Asking brings the byte's page into the cache, so a fixed byte would be cached at the next load.
 * The clock serves as a source of chance. */
bool ml_source_is_cold(const ml_source *source, uint64_t offset, uint64_t nbytes) {
    struct timespec now;
    if (nbytes == 0 || clock_gettime(CLOCK_MONOTONIC, &now) != 0 || !hold(source)) return false;
    uint64_t scattered = (uint64_t)now.tv_nsec * 0x9e3779b97f4a7c15 >> 16;
    bool cold = ml_os_is_cold(source->handle->file.descriptor, offset + scattered % nbytes);
    ml_handle_let_go(source->handle);
    return cold;
}

/* Each read opens a descriptor of its own. That costs little beside the wait for the disk, and one
 * that was kept for each shard would use up the process's. */
bool ml_source_read_direct(const ml_source *source, void *buffer, size_t nbytes, uint64_t offset) {
    if (!hold(source)) return false;
    int direct = ml_os_open_direct(source->handle->file.descriptor);
    int64_t got = direct < 0 ? -1 : 0;
    if (direct >= 0 && nbytes > 0)
        got = ml_os_read_at(direct, buffer, ml_round_up(nbytes, ML_DIRECT_ALIGNMENT), offset);
    if (direct >= 0) ml_os_close(direct);
    ml_handle_let_go(source->handle);
    return got >= 0 && (size_t)got >= nbytes;
}

bool ml_source_allows_direct(const ml_source *source) {
    return ml_source_read_direct(source, NULL, 0, 0);
}
