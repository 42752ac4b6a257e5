#include "base/os/output_path.h"

#include "base/error.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    MAX_LINKS = 40,
    MAX_NAME_ATTEMPTS = 10000
};

void ml_output_path_begin(ml_output_path *to, const char *path) {
    to->path = path;
    to->folder = AT_FDCWD;
    if (stat(path, &to->replaced) != 0) to->replaced.st_mode = 0;
}

maploc_status ml_output_path_fail(const ml_output_path *to, int number, maploc_error *error) {
    ml_error_set_system(error, MAPLOC_ERROR_IO, number, "cannot write \"%.500s\"", to->path);
    if (number == ENOSPC || number == EDQUOT || number == EFBIG)
        ml_error_append(error, ". Nothing was changed; make room for a second copy of the "
                               "checkpoint, or write to another disk");
    return MAPLOC_ERROR_IO;
}

/* Moves `folder` and `name` to the last step of `path`, which is cut up. Gives an errno or 0. */
static int step_to(ml_output_path *to, char *path, bool is_folder) {
    for (size_t end = strlen(path); is_folder && end > 1 && path[end - 1] == '/';) path[--end] = 0;
    char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    if (!*name) return slash ? EISDIR : ENOENT;
    memcpy(to->name, name, strlen(name) + 1);
    if (slash) slash[1] = '\0';
    int folder = openat(to->folder, slash ? path : ".", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0) return errno;
    if (to->folder >= 0) close(to->folder);
    to->folder = folder;
    return 0;
}

/* By hand, since the last link may point to something that is not there yet. */
static int follow_links(ml_output_path *to, bool is_folder) {
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s", to->path) >= PATH_MAX) return ENAMETOOLONG;
    for (int links = 0; links < MAX_LINKS; links++) {
        int number = step_to(to, path, is_folder);
        if (number) return number;
        ssize_t length = readlinkat(to->folder, to->name, path, sizeof path - 1);
        if (length < 0) return errno == EINVAL || errno == ENOENT ? 0 : errno;
        path[length] = '\0';
    }
    return ELOOP;
}

maploc_status ml_output_path_locate(ml_output_path *to, bool is_folder, maploc_error *error) {
    int number = follow_links(to, is_folder);
    return number ? ml_output_path_fail(to, number, error) : MAPLOC_OK;
}

int ml_take_temporary_name(ml_temporary_name *name, int (*take)(const char *name, void *user),
                           void *user) {
    int number = EEXIST;
    for (int attempt = 0; number == EEXIST && attempt < MAX_NAME_ATTEMPTS; attempt++) {
        snprintf(name->text, sizeof name->text, ".maploc-%ld-%d.tmp", (long)getpid(), attempt);
        number = take(name->text, user);
    }
    if (number) name->text[0] = '\0';
    return number;
}

int ml_output_path_replace(const ml_output_path *to, ml_temporary_name *temporary) {
    if (renameat(to->folder, temporary->text, to->folder, to->name) != 0) return errno;
    temporary->text[0] = '\0';
    /* The output is in place by now, and not every folder can be opened or synced: no error. */
    int folder = openat(to->folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0) return 0;
    fsync(folder);
    close(folder);
    return 0;
}

/* As far as the process may. If the group cannot be kept, ours gets no more than everyone had. */
void ml_output_path_hand_down(const ml_output_path *to, int descriptor) {
    const struct stat *old = &to->replaced;
    if (!old->st_mode) return;
    bool same_group = fchown(descriptor, old->st_uid, old->st_gid) == 0 ||
                      fchown(descriptor, (uid_t)-1, old->st_gid) == 0;
    fchmod(descriptor, old->st_mode & (same_group ? 0777 : 0707 | (old->st_mode & 07) << 3));
}

void ml_output_path_end(ml_output_path *to) {
    if (to->folder >= 0) close(to->folder);
}
