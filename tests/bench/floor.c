/* bench_floor WAY THREADS FILE...: nothing but parallel pread into huge pages. WAY is "cached",
 * "direct", or "crc", which is cached and also computes the library's CRC of each file. */
#include "base/crc32.h"
#include "measure.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    CHUNK = 4 << 20,  /* what a thread takes at a time */
    STEP = 256 << 10, /* what stays in a core's cache from the read to the CRC */
    MOST_FILES = 64,
    MOST_THREADS = 256
};

static struct file {
    int descriptor;
    size_t size, chunks;
    unsigned char *data;
    uint32_t *crcs; /* of its chunks */
} files[MOST_FILES];
static size_t file_count;
static atomic_size_t next_chunk;
static bool with_crc;

static void require(bool worked, const char *what) {
    if (worked) return;
    perror(what);
    exit(1);
}

static void open_file(struct file *file, const char *path, bool direct) {
    file->descriptor = open(path, O_RDONLY | (direct ? O_DIRECT : 0));
    require(file->descriptor >= 0, path);
    file->size = (size_t)lseek(file->descriptor, 0, SEEK_END);
    file->chunks = (file->size + CHUNK - 1) / CHUNK;
    unsigned char *mapped = mmap(NULL, (file->chunks + 1) * CHUNK, PROT_READ | PROT_WRITE,
                                 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(mapped != MAP_FAILED, "mmap");
    file->data = mapped + (CHUNK - (uintptr_t)mapped % CHUNK);
    madvise(file->data, file->chunks * CHUNK, MADV_HUGEPAGE);
    file->crcs = calloc(file->chunks + 1, sizeof *file->crcs);
    require(file->crcs, "calloc");
}

static size_t end_of(const struct file *file, size_t chunk) {
    return chunk + 1 < file->chunks ? (chunk + 1) * CHUNK : file->size;
}

static void read_chunk(const struct file *file, size_t chunk) {
    uint32_t crc = 0;
    size_t step = with_crc ? STEP : CHUNK;
    for (size_t at = chunk * CHUNK; at < end_of(file, chunk); at += step) {
        ssize_t got = pread(file->descriptor, file->data + at, step, (off_t)at);
        require(got > 0, "pread");
        if (with_crc) crc = ml_crc32(crc, file->data + at, (size_t)got);
    }
    file->crcs[chunk] = crc;
}

static uint32_t sum_of_joined_crcs(void) {
    uint32_t sum = 0;
    for (const struct file *file = files; file < files + file_count; file++) {
        uint32_t crc = 0;
        for (size_t i = 0; i < file->chunks; i++)
            crc = ml_crc32_join(crc, file->crcs[i], end_of(file, i) - i * CHUNK);
        sum += crc;
    }
    return sum;
}

static void *read_chunks(void *unused) {
    for (;;) {
        size_t chunk = next_chunk++;
        const struct file *file = files;
        for (; file < files + file_count && chunk >= file->chunks; file++) chunk -= file->chunks;
        if (file == files + file_count) return unused;
        read_chunk(file, chunk);
    }
}

int main(int argc, char **argv) {
    long threads = argc > 3 ? strtol(argv[2], NULL, 10) : 0;
    if (threads < 1 || threads > MOST_THREADS || argc - 3 > MOST_FILES) return 2;
    with_crc = strcmp(argv[1], "crc") == 0;
    pthread_t others[MOST_THREADS];
    moment start = start_measuring();
    for (int i = 3; i < argc; i++)
        open_file(&files[file_count++], argv[i], strcmp(argv[1], "direct") == 0);
    for (long i = 1; i < threads; i++)
        require(pthread_create(&others[i], NULL, read_chunks, NULL) == 0, "pthread_create");
    read_chunks(NULL);
    for (long i = 1; i < threads; i++) pthread_join(others[i], NULL);
    uint32_t computed = with_crc ? sum_of_joined_crcs() : 0;
    moment end = stop_measuring();

    wait_for_the_others();
    uint32_t digest = 0;
    for (size_t i = 0; i < file_count; i++) digest += ml_crc32(0, files[i].data, files[i].size);
    if (with_crc && computed != digest) return 1;
    print_result(start, end, digest);
    return 0;
}
