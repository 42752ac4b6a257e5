#include "base/os/output.h"

#include "base/checked.h"
#include "base/error.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MAX_LINKS = 40,
    MAX_NAME_ATTEMPTS = 10000,
    WRITEBACK_BYTES = 16 * ML_MIB
};

struct ml_output {
    ml_bytes *memory; /* if set, no field but `written` is used */
    const char *path;
    int folder, file;
    char name[PATH_MAX];  /* in `folder` */
    char temporary[48];   /* in `folder`; empty while the file has no name */
    char nameless[32];    /* the path by which a file without a name can be linked */
    struct stat replaced; /* zeroed if there is nothing to replace */
    uint64_t size_limit;
    uint64_t written, written_back;
    size_t buffered;
    unsigned char buffer[128 * ML_KIB];
};

static maploc_status fail(const ml_output *output, int number, maploc_error *error) {
    ml_error_set_system(error, MAPLOC_ERROR_IO, number, "cannot write \"%.500s\"", output->path);
    if (number == ENOSPC || number == EDQUOT || number == EFBIG)
        ml_error_append(error, ". Nothing was changed; make room for a second copy of the "
                               "checkpoint, or write to another disk");
    return MAPLOC_ERROR_IO;
}

/* Moves `folder` and `name` to the last step of `path`, which is cut up. Gives an errno or 0. */
static int step_to(ml_output *output, char *path) {
    char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    if (!*name) return slash ? EISDIR : ENOENT;
    memcpy(output->name, name, strlen(name) + 1);
    if (slash) slash[1] = '\0';
    int folder = openat(output->folder, slash ? path : ".", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0) return errno;
    if (output->folder >= 0) close(output->folder);
    output->folder = folder;
    return 0;
}

/* Follows links by hand, since the last may point to a file that is not there yet. */
static int locate(ml_output *output) {
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s", output->path) >= PATH_MAX) return ENAMETOOLONG;
    for (int links = 0; links < MAX_LINKS; links++) {
        int number = step_to(output, path);
        if (number) return number;
        ssize_t length = readlinkat(output->folder, output->name, path, sizeof path - 1);
        if (length < 0) return errno == EINVAL || errno == ENOENT ? 0 : errno;
        path[length] = '\0';
    }
    return ELOOP;
}

/* What replaces a private file must not be readable while it is written. */
static mode_t first_mode(const ml_output *output) {
    return output->replaced.st_mode ? 0600 : 0666;
}

static bool create_nameless(ml_output *output) {
    int file = openat(output->folder, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, first_mode(output));
    if (file < 0) return false;
    snprintf(output->nameless, sizeof output->nameless, "/proc/self/fd/%d", file);
    bool linkable = access(output->nameless, F_OK) == 0;
    if (!linkable) close(file);
    output->file = linkable ? file : -1;
    return linkable;
}

/* Links the file under a free temporary name, or creates it there. Gives an errno or 0. */
static int take_temporary_name(ml_output *output) {
    int number = EEXIST;
    for (int attempt = 0; number == EEXIST && attempt < MAX_NAME_ATTEMPTS; attempt++) {
        char *name = output->temporary;
        snprintf(name, sizeof output->temporary, ".maploc-%ld-%d.tmp", (long)getpid(), attempt);
        int result;
        if (output->file >= 0)
            result = linkat(AT_FDCWD, output->nameless, output->folder, name, AT_SYMLINK_FOLLOW);
        else
            result = output->file = openat(
                output->folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, first_mode(output));
        number = result < 0 ? errno : 0;
    }
    if (number) output->temporary[0] = '\0';
    return number;
}

static maploc_status create(ml_output *output, maploc_error *error) {
    if (stat(output->path, &output->replaced) != 0)
        output->replaced.st_mode = 0;
    else if (!S_ISREG(output->replaced.st_mode))
        return ml_fail(error, MAPLOC_ERROR_IO,
                       "cannot write \"%.500s\": it is %s; give the name of a regular file",
                       output->path,
                       S_ISDIR(output->replaced.st_mode) ? "a folder" : "a device or a pipe");
    int number = locate(output);
    if (!number && !create_nameless(output)) number = take_temporary_name(output);
    return number ? fail(output, number, error) : MAPLOC_OK;
}

maploc_status ml_output_open(const char *path, ml_output **output, maploc_error *error) {
    ml_output *made = *output = calloc(1, sizeof *made);
    if (!made) return ml_fail_memory(error);
    made->path = path;
    made->folder = AT_FDCWD;
    made->file = -1;
    struct rlimit limit;
    made->size_limit = getrlimit(RLIMIT_FSIZE, &limit) == 0 ? limit.rlim_cur : UINT64_MAX;
    maploc_status status = create(made, error);
    if (status != MAPLOC_OK) {
        ml_output_close(made);
        *output = NULL;
    }
    return status;
}

maploc_status ml_output_open_memory(ml_bytes *bytes, ml_output **output, maploc_error *error) {
    ml_output *made = *output = calloc(1, sizeof *made);
    if (!made) return ml_fail_memory(error);
    made->memory = bytes;
    made->folder = made->file = -1;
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
    if (nbytes > sizeof output->buffer - output->buffered) ML_TRY(flush(output, error));
    if (nbytes > sizeof output->buffer) return write_through(output, data, nbytes, error);
    if (nbytes > 0) memcpy(output->buffer + output->buffered, data, nbytes);
    output->buffered += nbytes;
    return MAPLOC_OK;
}

uint64_t ml_output_size(const ml_output *output) {
    return output->written + output->buffered;
}

/* As far as the process may. If the group cannot be kept, ours gets no more than everyone had. */
static void inherit_permissions(const ml_output *output) {
    const struct stat *old = &output->replaced;
    bool same_group = fchown(output->file, old->st_uid, old->st_gid) == 0 ||
                      fchown(output->file, (uid_t)-1, old->st_gid) == 0;
    fchmod(output->file, old->st_mode & (same_group ? 0777 : 0707 | (old->st_mode & 07) << 3));
}

/* The new file is in place by now, and not every folder can be opened or synced: no error. */
static void sync_folder(const ml_output *output) {
    int folder = openat(output->folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0) return;
    fsync(folder);
    close(folder);
}

maploc_status ml_output_commit(ml_output *output, maploc_error *error) {
    assert(!output->memory);
    ML_TRY(flush(output, error));
    if (output->replaced.st_mode) inherit_permissions(output);
    if (fsync(output->file) != 0) return fail(output, errno, error);
    int number = output->temporary[0] ? 0 : take_temporary_name(output);
    if (!number && renameat(output->folder, output->temporary, output->folder, output->name) != 0)
        number = errno;
    if (number) return fail(output, number, error);
    output->temporary[0] = '\0';
    sync_folder(output);
    return MAPLOC_OK;
}

void ml_output_close(ml_output *output) {
    if (!output) return;
    if (output->file >= 0) close(output->file);
    if (output->temporary[0]) unlinkat(output->folder, output->temporary, 0);
    if (output->folder >= 0) close(output->folder);
    free(output);
}
