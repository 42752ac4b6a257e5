/* The host as a device. */
#include "base/error.h"
#include "base/os/file.h"
#include "base/pages.h"
#include "base/text.h"
#include "device/device.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    TABLE_BYTES = 1024 /* the facts that we want stand at the top */
};

/* The value of "KEY : value" in a file of /proc, which is read into `table`; or NULL. */
static const char *system_fact(const char *path, const char *key, char table[TABLE_BYTES]) {
    ml_os_read_text(path, table, TABLE_BYTES);
    char *line = strstr(table, key);
    if (!line) return NULL;
    line[strcspn(line, "\n")] = '\0';
    const char *value = strchr(line, ':');
    return value ? value + strspn(value, ": \t") : NULL;
}

static int count(maploc_error *reason) {
    (void)reason;
    return 1;
}

static maploc_status describe(int index, char *text, size_t capacity, maploc_error *error) {
    (void)index, (void)error;
    char table[TABLE_BYTES];
    const char *make = system_fact("/proc/cpuinfo", "model name", table);
    ml_printable(text, capacity, make ? make : "CPU");
    return MAPLOC_OK;
}

static maploc_status memory(uint64_t *free_bytes, uint64_t *total_bytes, maploc_error *error) {
    (void)error;
    char table[TABLE_BYTES];
    const char *available_kib = system_fact("/proc/meminfo", "MemAvailable", table);
    *total_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    *free_bytes = available_kib ? strtoull(available_kib, NULL, 10) * 1024 : *total_bytes;
    return MAPLOC_OK;
}

static maploc_status allocate(size_t nbytes, void **data, maploc_error *error) {
    *data = ml_pages_allocate(nbytes);
    return *data ? MAPLOC_OK : ml_fail_memory(error);
}

const ml_backend ml_cpu_backend = {.granularity = {.alignment = 64},
                                   .count = count,
                                   .describe = describe,
                                   .memory = memory,
                                   .allocate = allocate,
                                   .release = ml_pages_free};
