#include "base/os/file.h"

#include "base/checked.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#ifndef MAP_NORESERVE
#define MAP_NORESERVE 0
#endif

enum {
    SPARE_DESCRIPTORS = 64 /* left to the rest of the process, and to direct reads */
};

int ml_os_open(const char *path, bool may_wait, int *descriptor) {
    int flags = O_RDONLY | O_CLOEXEC | O_NOCTTY | (may_wait ? 0 : O_NONBLOCK);
    do *descriptor = open(path, flags);
    while (*descriptor < 0 && errno == EINTR);
    return *descriptor < 0 ? errno : 0;
}

int ml_os_duplicate(int descriptor, int *copy) {
    *copy = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
    return *copy < 0 ? errno : 0;
}

void ml_os_close(int descriptor) {
    close(descriptor);
}

/* The system gives out the lowest free number, so all below this one are taken. */
bool ml_os_is_near_limit(int descriptor) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return false;
    return (rlim_t)descriptor >= limit.rlim_cur - ml_min(limit.rlim_cur / 4, SPARE_DESCRIPTORS);
}

static ml_file_kind kind_of(mode_t mode) {
    if (S_ISREG(mode)) return ML_FILE_REGULAR;
    if (S_ISDIR(mode)) return ML_FILE_FOLDER;
    return S_ISFIFO(mode) || S_ISSOCK(mode) ? ML_FILE_PIPE : ML_FILE_OTHER;
}

static ml_file_facts facts_of(const struct stat *found) {
    return (ml_file_facts){.kind = kind_of(found->st_mode),
                           .size = (uint64_t)found->st_size,
                           .device = found->st_dev,
                           .inode = found->st_ino,
                           .modified_seconds = found->st_mtim.tv_sec,
                           .modified_nanoseconds = found->st_mtim.tv_nsec};
}

int ml_os_facts(int descriptor, ml_file_facts *facts) {
    struct stat found = {0};
    int number = fstat(descriptor, &found) == 0 ? 0 : errno;
    *facts = facts_of(&found);
    return number;
}

int ml_os_facts_at(const char *path, ml_file_facts *facts) {
    struct stat found = {0};
    int number = stat(path, &found) == 0 ? 0 : errno;
    *facts = facts_of(&found);
    return number;
}

static bool is_kind(int folder, const char *path, ml_file_kind kind) {
    struct stat found;
    return fstatat(folder, path, &found, 0) == 0 && kind_of(found.st_mode) == kind;
}

bool ml_os_is_pipe(const char *path) {
    return is_kind(AT_FDCWD, path, ML_FILE_PIPE);
}

int64_t ml_os_read_at(int descriptor, void *buffer, size_t nbytes, uint64_t offset) {
    ssize_t got = pread(descriptor, buffer, ml_min(nbytes, ML_GIB), (off_t)offset);
    return got < 0 ? -errno : got;
}

/* A pipe may be silent for any time, so here no count of signals is a failure. */
int64_t ml_os_read_next(int descriptor, void *buffer, size_t nbytes) {
    for (;;) {
        ssize_t got = read(descriptor, buffer, ml_min(nbytes, ML_GIB));
        if (got >= 0) return got;
        if (errno == EAGAIN)
            poll(&(struct pollfd){.fd = descriptor, .events = POLLIN}, 1, -1);
        else if (errno != EINTR)
            return -errno;
    }
}

void ml_os_read_text(const char *path, char *text, size_t capacity) {
    size_t length = 0;
    int descriptor;
    if (ml_os_open(path, false, &descriptor) == 0) {
        for (ssize_t got; (got = read(descriptor, text + length, capacity - 1 - length)) > 0;)
            length += (size_t)got;
        close(descriptor);
    }
    text[length] = '\0';
}

int ml_os_list(const char *folder, bool (*visit)(const char *name, bool is_folder, void *user),
               void *user) {
    DIR *entries = opendir(folder);
    if (!entries) return errno;
    const struct dirent *entry;
    for (errno = 0; (entry = readdir(entries)); errno = 0) {
        const char *name = entry->d_name;
        if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0) continue;
        bool is_folder = entry->d_type != DT_REG && is_kind(dirfd(entries), name, ML_FILE_FOLDER);
        if (!visit(name, is_folder, user)) break;
    }
    int number = entry ? 0 : errno;
    closedir(entries);
    return number;
}

bool ml_os_working_folder(char *path, size_t capacity) {
    return getcwd(path, capacity) != NULL;
}

int ml_os_map(int descriptor, size_t nbytes, void **data) {
    void *mapped =
        mmap(NULL, nbytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, descriptor, 0);
    if (mapped == MAP_FAILED) return errno;
    *data = mapped;
    return 0;
}

void ml_os_unmap(void *data, size_t nbytes) {
    munmap(data, nbytes);
}
