#include "source/reader.h"

#include "base/os/file.h"
#include "source/store.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>

maploc_status ml_read_all(maploc_read_fn read_some, void *user, void *buffer, size_t nbytes,
                          uint64_t offset, maploc_store_call *call) {
    maploc_error *error = call->error;
    for (size_t done = 0, interruptions = 0; done < nbytes;) {
        size_t wanted = nbytes - done;
        int64_t got = read_some((char *)buffer + done, wanted, offset + done, user);
        if (got == -EINTR && ++interruptions < ML_MOST_INTERRUPTIONS &&
            !ml_stop_is_requested(call->stop))
            continue;
        if (got == 0) return ml_fail_truncated(error, offset + done, offset + nbytes);
        if (got < 0 || (uint64_t)got > wanted) {
            ml_error_set_system(error, MAPLOC_ERROR_IO, got < 0 && got > INT_MIN ? (int)-got : EIO,
                                "cannot read at byte %" PRIu64, offset + done);
            if (got == -EINTR) ml_error_append(error, ", %zu times in a row", interruptions);
            error->position = (int64_t)(offset + done);
            return MAPLOC_ERROR_IO;
        }
        done += (size_t)got;
        interruptions = 0;
    }
    return MAPLOC_OK;
}

/* ---- A maploc_reader is a store of one file, whose handle is a copy of the reader ---- */

static maploc_status read_reader(const maploc_store_file *file, void *buffer, size_t nbytes,
                                 uint64_t offset, maploc_store_call *call, void *user) {
    (void)user;
    const maploc_reader *reader = file->handle;
    return ml_read_all(reader->read, reader->user, buffer, nbytes, offset, call);
}

static void close_reader(const maploc_store_file *file, void *user) {
    (void)user;
    maploc_reader *reader = file->handle;
    if (reader->close) reader->close(reader->user);
    free(reader);
}

maploc_status ml_source_open_reader(const maploc_reader *reader, ml_source **source,
                                    maploc_error *error) {
    static const maploc_store table = {sizeof table, .read = read_reader, .close = close_reader};
    maploc_reader *copy = malloc(sizeof *copy);
    if (!copy) {
        if (reader->close) reader->close(reader->user);
        *source = NULL;
        return ml_fail_memory(error);
    }
    *copy = *reader;
    maploc_store_file file = {.handle = copy, .nbytes = reader->nbytes, .descriptor = -1};
    return ml_source_adopt_file(&table, &file, reader->name ? reader->name : "(reader)", source,
                                error);
}
