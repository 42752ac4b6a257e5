#include "base/os/output.h"

#include "base/checked.h"
#include "base/error.h"
#include "base/os/file.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    BUFFER_BYTES = 128 * ML_KIB,
    WRITEBACK_BYTES = 16 * ML_MIB
};

struct ml_output {
    ml_bytes *memory; /* if set, no field but `written` is used */
    const ml_output_path *to;
    ml_output_path *own; /* `to`, unless the file is part of a folder */
    int file;
    ml_temporary_name temporary;
    char nameless[32]; /* the path by which a file without a name can be linked */
    uint64_t size_limit;
    uint64_t written, written_back;
    size_t buffered;
    unsigned char *buffer; /* NULL once the file is complete */
    bool synced;
};

static maploc_status fail(const ml_output *output, int number, maploc_error *error) {
    return ml_output_path_fail(output->to, number, error);
}

/* What replaces a private file must not be readable while it is written. */
static mode_t first_mode(const ml_output *output) {
    return output->own && output->own->replaced.st_mode ? 0600 : 0666;
}

static bool create_nameless(ml_output *output) {
    int file =
        openat(output->to->folder, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, first_mode(output));
    if (file < 0) return false;
    snprintf(output->nameless, sizeof output->nameless, "/proc/self/fd/%d", file);
    bool linkable = access(output->nameless, F_OK) == 0;
    if (!linkable) close(file);
    output->file = linkable ? file : -1;
    return linkable;
}

static int link_nameless(const ml_output *output, int folder, const char *name) {
    return linkat(AT_FDCWD, output->nameless, folder, name, AT_SYMLINK_FOLLOW) == 0 ? 0 : errno;
}

/* Links the file under this name, or creates it there. */
static int take_name(const char *name, void *user) {
    ml_output *output = user;
    if (output->file >= 0) return link_nameless(output, output->to->folder, name);
    output->file = openat(output->to->folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                          first_mode(output));
    return output->file < 0 ? errno : 0;
}

static maploc_status create(ml_output *output, maploc_error *error) {
    struct rlimit limit;
    output->size_limit = getrlimit(RLIMIT_FSIZE, &limit) == 0 ? limit.rlim_cur : UINT64_MAX;
    if (!(output->buffer = malloc(BUFFER_BYTES))) return ml_fail_memory(error);
    if (create_nameless(output)) return MAPLOC_OK;
    int number = ml_take_temporary_name(&output->temporary, take_name, output);
    return number ? fail(output, number, error) : MAPLOC_OK;
}

static maploc_status create_at(ml_output *output, const char *path, maploc_error *error) {
    if (!(output->to = output->own = malloc(sizeof *output->own))) return ml_fail_memory(error);
    ml_output_path_begin(output->own, path);
    mode_t mode = output->own->replaced.st_mode;
    if (mode && !S_ISREG(mode))
        return ml_fail(error, MAPLOC_ERROR_IO,
                       "cannot write \"%.500s\": it is %s; give the name of a regular file", path,
                       S_ISDIR(mode) ? "a folder" : "a device or a pipe");
    ML_TRY(ml_output_path_locate(output->own, false, error));
    return create(output, error);
}

static maploc_status new_output(ml_output **output, maploc_error *error) {
    if (!(*output = calloc(1, sizeof **output))) return ml_fail_memory(error);
    (*output)->file = -1;
    return MAPLOC_OK;
}

static maploc_status keep_unless_failed(ml_output **output, maploc_status status) {
    if (status == MAPLOC_OK) return status;
    ml_output_close(*output);
    *output = NULL;
    return status;
}

maploc_status ml_output_open(const char *path, ml_output **output, maploc_error *error) {
    ML_TRY(new_output(output, error));
    return keep_unless_failed(output, create_at(*output, path, error));
}

maploc_status ml_output_open_beside(const ml_output_path *to, ml_output **output,
                                    maploc_error *error) {
    ML_TRY(new_output(output, error));
    (*output)->to = to;
    return keep_unless_failed(output, create(*output, error));
}

maploc_status ml_output_open_memory(ml_bytes *bytes, ml_output **output, maploc_error *error) {
    ML_TRY(new_output(output, error));
    (*output)->memory = bytes;
    return MAPLOC_OK;
}

static maploc_status write_through(ml_output *output, const unsigned char *data, size_t nbytes,
                                   maploc_error *error) {
    /* Writing past the limit would raise SIGXFSZ, which ends the process. */
    if (!ml_within(output->written, nbytes, output->size_limit)) return fail(output, EFBIG, error);
    while (nbytes > 0) {
        ssize_t done = write(output->file, data, nbytes);
        if (done < 0 && errno == EINTR) continue;
        if (done <= 0) return fail(output, done < 0 ? errno : ENOSPC, error);
        data += done;
        nbytes -= (size_t)done;
        output->written += (uint64_t)done;
    }
    /* Lets the disk work while we copy. It is advice: the final sync reports any fault. */
    if (output->written - output->written_back >= WRITEBACK_BYTES) {
        sync_file_range(output->file, (off_t)output->written_back, 0, SYNC_FILE_RANGE_WRITE);
        output->written_back = output->written;
    }
    return MAPLOC_OK;
}

static maploc_status flush(ml_output *output, maploc_error *error) {
    size_t nbytes = output->buffered;
    output->buffered = 0;
    return write_through(output, output->buffer, nbytes, error);
}

maploc_status ml_output_write(ml_output *output, const void *data, size_t nbytes,
                              maploc_error *error) {
    if (output->memory) {
        output->written += nbytes;
        return ml_bytes_append(output->memory, data, nbytes) ? MAPLOC_OK : ml_fail_memory(error);
    }
    if (nbytes > BUFFER_BYTES - output->buffered) ML_TRY(flush(output, error));
    if (nbytes > BUFFER_BYTES) return write_through(output, data, nbytes, error);
    if (nbytes > 0) memcpy(output->buffer + output->buffered, data, nbytes);
    output->buffered += nbytes;
    return MAPLOC_OK;
}

uint64_t ml_output_size(const ml_output *output) {
    return output->written + output->buffered;
}

maploc_status ml_output_complete(ml_output *output, maploc_error *error) {
    assert(!output->memory);
    if (!output->buffer) return MAPLOC_OK;
    ML_TRY(flush(output, error));
    sync_file_range(output->file, (off_t)output->written_back, 0, SYNC_FILE_RANGE_WRITE);
    free(output->buffer);
    output->buffer = NULL;
    return MAPLOC_OK;
}

bool ml_output_can_wait(const ml_output *output) {
    return !output->temporary.text[0] && !ml_os_is_near_limit(output->file);
}

maploc_status ml_output_sync(ml_output *output, maploc_error *error) {
    ML_TRY(ml_output_complete(output, error));
    if (!output->synced && fsync(output->file) != 0) return fail(output, errno, error);
    output->synced = true;
    return MAPLOC_OK;
}

maploc_status ml_output_move_into(ml_output *output, int folder, const char *name,
                                  maploc_error *error) {
    ML_TRY(ml_output_sync(output, error));
    char *temporary = output->temporary.text;
    int number = 0;
    if (!*temporary)
        number = link_nameless(output, folder, name);
    else if (renameat(output->to->folder, temporary, folder, name) != 0)
        number = errno;
    if (number) return fail(output, number, error);
    *temporary = '\0';
    return MAPLOC_OK;
}

maploc_status ml_output_commit(ml_output *output, maploc_error *error) {
    assert(output->own);
    ml_output_path_hand_down(output->to, output->file);
    ML_TRY(ml_output_sync(output, error));
    ml_temporary_name *temporary = &output->temporary;
    int number = temporary->text[0] ? 0 : ml_take_temporary_name(temporary, take_name, output);
    if (!number) number = ml_output_path_replace(output->to, temporary);
    return number ? fail(output, number, error) : MAPLOC_OK;
}

void ml_output_close(ml_output *output) {
    if (!output) return;
    if (output->file >= 0) close(output->file);
    if (output->temporary.text[0]) unlinkat(output->to->folder, output->temporary.text, 0);
    if (output->own) ml_output_path_end(output->own);
    free(output->own);
    free(output->buffer);
    free(output);
}
