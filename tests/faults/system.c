/* The library's system calls, as the linker's --wrap hands them over. */
#include "faults/fault.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#define WRAP(result, name, parameters)                                                             \
    result __real_##name parameters;                                                               \
    result __wrap_##name parameters

static bool fails(fault_kind kind, int number) {
    if (!fault_is_watching() || !fault_is_due(kind)) return false;
    errno = number;
    return true;
}

/* ---- Memory and threads ---- */

static long in_pages(size_t nbytes) {
    long page = sysconf(_SC_PAGESIZE);
    return ((long)nbytes + page - 1) / page * page;
}

WRAP(void *, mmap64, (void *at, size_t nbytes, int access, int flags, int file, off_t offset)) {
    if (fails(FAULT_ALLOCATION, ENOMEM)) return MAP_FAILED;
    void *start = __real_mmap64(at, nbytes, access, flags, file, offset);
    if (start != MAP_FAILED && !(flags & MAP_FIXED) && fault_is_watching())
        fault_note_mapping(in_pages(nbytes));
    return start;
}

WRAP(int, munmap, (void *start, size_t nbytes)) {
    int result = __real_munmap(start, nbytes);
    if (result == 0 && fault_is_watching()) fault_note_mapping(-in_pages(nbytes));
    return result;
}

struct start {
    void *(*run)(void *);
    void *argument;
};

static void *run_watched(void *argument) {
    struct start start = *(struct start *)argument;
    free(argument);
    fault_watch_thread(true);
    void *result = start.run(start.argument);
    fault_watch_thread(false);
    return result;
}

/* What glibc and the sanitizers allocate around a thread is theirs, and they keep some of it. */
WRAP(int, pthread_create,
     (pthread_t * thread, const pthread_attr_t *attributes, void *(*run)(void *), void *argument)) {
    if (fails(FAULT_THREAD, EAGAIN)) return EAGAIN;
    fault_watch_thread(false);
    struct start *start = malloc(sizeof *start);
    if (!start) abort();
    *start = (struct start){run, argument};
    int number = __real_pthread_create(thread, attributes, run_watched, start);
    fault_watch_thread(true);
    fault_note_threads(number == 0);
    return number;
}

WRAP(int, pthread_join, (pthread_t thread, void **result)) {
    fault_note_threads(-1);
    return __real_pthread_join(thread, result);
}

/* ---- Files ---- */

static bool creates(int flags) {
    return flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE;
}

WRAP(int, openat64, (int folder, const char *path, int flags, ...)) {
    if (!creates(flags)) return fails(FAULT_READ, EIO) ? -1 : __real_openat64(folder, path, flags);
    va_list rest;
    va_start(rest, flags);
    mode_t mode = va_arg(rest, mode_t);
    va_end(rest);
    return fails(FAULT_FULL_DISK, ENOSPC) ? -1 : __real_openat64(folder, path, flags, mode);
}

/* Nothing is created through this one. */
WRAP(int, open64, (const char *path, int flags, ...)) {
    return fails(FAULT_READ, EIO) ? -1 : __real_open64(path, flags);
}

WRAP(int, fstat64, (int file, struct stat *facts)) {
    return fails(FAULT_READ, EIO) ? -1 : __real_fstat64(file, facts);
}

/* Gives the bytes to transfer, or -1. An interrupted call is followed by a short one. */
static ssize_t interrupt(size_t nbytes) {
    static _Thread_local bool was_interrupted;
    bool is_short = was_interrupted;
    was_interrupted = !is_short && fails(FAULT_INTERRUPT, EINTR);
    if (was_interrupted) return -1;
    return (ssize_t)(is_short ? nbytes - nbytes / 2 : nbytes);
}

static ssize_t bytes_to_read(size_t nbytes) {
    if (fails(FAULT_READ, EIO)) return -1;
    return fails(FAULT_END_OF_FILE, 0) ? 0 : interrupt(nbytes);
}

WRAP(ssize_t, read, (int file, void *buffer, size_t nbytes)) {
    ssize_t allowed = bytes_to_read(nbytes);
    return allowed <= 0 ? allowed : __real_read(file, buffer, (size_t)allowed);
}

WRAP(ssize_t, pread64, (int file, void *buffer, size_t nbytes, off_t offset)) {
    ssize_t allowed = bytes_to_read(nbytes);
    return allowed <= 0 ? allowed : __real_pread64(file, buffer, (size_t)allowed, offset);
}

WRAP(ssize_t, preadv64, (int file, const struct iovec *parts, int count, off_t offset)) {
    ssize_t allowed = bytes_to_read(parts->iov_len);
    if (allowed == (ssize_t)parts->iov_len) return __real_preadv64(file, parts, count, offset);
    return allowed <= 0 ? allowed : __real_pread64(file, parts->iov_base, (size_t)allowed, offset);
}

static bool refuses_nowait;

void fault_refuse_reads_without_waiting(bool refuse) {
    refuses_nowait = refuse;
}

WRAP(ssize_t, preadv64v2,
     (int file, const struct iovec *parts, int count, off_t offset, int flags)) {
    if (!refuses_nowait) return __real_preadv64v2(file, parts, count, offset, flags);
    errno = EOPNOTSUPP;
    return -1;
}

WRAP(ssize_t, write, (int file, const void *data, size_t nbytes)) {
    ssize_t allowed = fails(FAULT_FULL_DISK, ENOSPC) ? -1 : interrupt(nbytes);
    return allowed < 0 ? allowed : __real_write(file, data, (size_t)allowed);
}

WRAP(int, fsync, (int file)) {
    if (fails(FAULT_FULL_DISK, ENOSPC)) return -1;
    return fault_is_watching() ? 0 : __real_fsync(file); /* thousands of real ones take minutes */
}

WRAP(int, linkat, (int folder, const char *from, int to_folder, const char *to, int flags)) {
    return fails(FAULT_FULL_DISK, ENOSPC) ? -1 : __real_linkat(folder, from, to_folder, to, flags);
}

WRAP(int, mkdirat, (int folder, const char *path, mode_t mode)) {
    return fails(FAULT_FULL_DISK, ENOSPC) ? -1 : __real_mkdirat(folder, path, mode);
}

WRAP(int, renameat, (int folder, const char *from, int to_folder, const char *to)) {
    return fails(FAULT_FULL_DISK, ENOSPC) ? -1 : __real_renameat(folder, from, to_folder, to);
}
