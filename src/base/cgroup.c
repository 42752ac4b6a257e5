#include "base/cgroup.h"

#include "base/checked.h"
#include "base/os/file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    TEXT_BYTES = 4096
};

/* Leaves the text empty where the file cannot be read. */
static void read_text(const char *folder, const char *name, char text[TEXT_BYTES]) {
    char path[2 * TEXT_BYTES];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    ml_os_read_text(path, text, TEXT_BYTES);
}

/* Version 2 has "QUOTA PERIOD" in one file, version 1 a file for each. */
static uint64_t cpus_of(const char *folder) {
    char text[TEXT_BYTES], *rest;
    read_text(folder, "cpu.max", text);
    long long quota = strtoll(text, &rest, 10), period = strtoll(rest, NULL, 10);
    if (!text[0]) {
        read_text(folder, "cpu.cfs_quota_us", text);
        quota = strtoll(text, NULL, 10);
        read_text(folder, "cpu.cfs_period_us", text);
        period = strtoll(text, NULL, 10);
    }
    return quota > 0 && period > 0 ? (uint64_t)((quota - 1) / period + 1) : UINT64_MAX;
}

/* For a file that is absent, or says "max", it gives `otherwise`. */
static uint64_t number_in(const char *folder, const char *name, uint64_t otherwise) {
    char text[TEXT_BYTES], *end;
    read_text(folder, name, text);
    uint64_t number = strtoull(text, &end, 10);
    return end > text ? number : otherwise;
}

static uint64_t number_after(const char *text, const char *key) {
    const char *found = strstr(text, key);
    return found ? strtoull(found + strlen(key), NULL, 10) : 0;
}

static uint64_t memory_limit_of(const char *folder, bool *is_version_1) {
    uint64_t limit = number_in(folder, "memory.limit_in_bytes", UINT64_MAX);
    *is_version_1 = limit != UINT64_MAX;
    if (*is_version_1) return limit;
    return ml_min(number_in(folder, "memory.max", UINT64_MAX),
                  number_in(folder, "memory.high", UINT64_MAX));
}

static uint64_t total_bytes_of(const char *folder) {
    bool is_version_1;
    return memory_limit_of(folder, &is_version_1);
}

static uint64_t free_bytes_of(const char *folder) {
    bool is_version_1;
    uint64_t limit = memory_limit_of(folder, &is_version_1);
    if (limit == UINT64_MAX) return limit;
    uint64_t used = number_in(folder, is_version_1 ? "memory.usage_in_bytes" : "memory.current", 0);
    char text[TEXT_BYTES];
    read_text(folder, "memory.stat", text);
    used -=
        ml_min(used, number_after(text, is_version_1 ? "\ntotal_active_file " : "\nactive_file "));
    used -= ml_min(
        used, number_after(text, is_version_1 ? "\ntotal_inactive_file " : "\ninactive_file "));
    return limit - ml_min(limit, used);
}

typedef uint64_t (*limit_fn)(const char *folder);

static uint64_t tightest(const char *root, const char *group, limit_fn limit_of) {
    char folder[TEXT_BYTES];
    snprintf(folder, sizeof folder, "%s%s", root, group);
    uint64_t limit = limit_of(folder);
    for (char *slash; (slash = strrchr(folder, '/')) && slash >= folder + strlen(root);) {
        *slash = '\0';
        limit = ml_min(limit, limit_of(folder));
    }
    return limit;
}

uint64_t ml_cgroup_cpus(const char *root, const char *group) {
    return tightest(root, group, cpus_of);
}

uint64_t ml_cgroup_free_bytes(const char *root, const char *group) {
    return tightest(root, group, free_bytes_of);
}

/* Whether a line such as "3:cpu,cpuacct:/job" names the controller before `end`. */
static bool names_controller(const char *line, const char *end, const char *controller) {
    for (const char *at = strchr(line, ':'); at && at < end; at = strpbrk(at + 1, ",:"))
        if (strcspn(at + 1, ",:") == strlen(controller) &&
            strncmp(at + 1, controller, strlen(controller)) == 0)
            return true;
    return false;
}

/* Version 2 has one hierarchy, and version 1 one for each controller. */
static uint64_t tightest_of_process(const char *controller, limit_fn limit_of) {
    char text[TEXT_BYTES], root[40], *rest = NULL;
    read_text("/proc/self", "cgroup", text);
    snprintf(root, sizeof root, "/sys/fs/cgroup/%s", controller);
    uint64_t limit = UINT64_MAX;
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        const char *group = strstr(line, ":/");
        if (!group) continue;
        if (strncmp(line, "0::", 3) == 0)
            limit = ml_min(limit, tightest("/sys/fs/cgroup", group + 1, limit_of));
        else if (names_controller(line, group, controller))
            limit = ml_min(limit, tightest(root, group + 1, limit_of));
    }
    return limit;
}

uint64_t ml_own_cgroup_cpus(void) {
    return tightest_of_process("cpu", cpus_of);
}

uint64_t ml_own_cgroup_free_bytes(void) {
    return tightest_of_process("memory", free_bytes_of);
}

uint64_t ml_own_cgroup_total_bytes(void) {
    return tightest_of_process("memory", total_bytes_of);
}
