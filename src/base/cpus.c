#include "base/cpus.h"

#include "base/os/file.h"

#include "base/checked.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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
static size_t quota_of(const char *folder) {
    char text[TEXT_BYTES], *rest;
    read_text(folder, "cpu.max", text);
    long long quota = strtoll(text, &rest, 10), period = strtoll(rest, NULL, 10);
    if (!text[0]) {
        read_text(folder, "cpu.cfs_quota_us", text);
        quota = strtoll(text, NULL, 10);
        read_text(folder, "cpu.cfs_period_us", text);
        period = strtoll(text, NULL, 10);
    }
    return quota > 0 && period > 0 ? (size_t)((quota - 1) / period + 1) : SIZE_MAX;
}

size_t ml_cgroup_cpus(const char *root, const char *group) {
    char folder[TEXT_BYTES];
    snprintf(folder, sizeof folder, "%s%s", root, group);
    size_t cpus = quota_of(folder);
    for (char *slash; (slash = strrchr(folder, '/')) && slash >= folder + strlen(root);) {
        *slash = '\0';
        cpus = ml_min(cpus, quota_of(folder));
    }
    return cpus;
}

static size_t quota_of_process(void) {
    char text[TEXT_BYTES], *rest = NULL;
    read_text("/proc/self", "cgroup", text);
    size_t cpus = SIZE_MAX;
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        const char *group = strstr(line, ":/");
        if (!group) continue;
        if (strncmp(line, "0::", 3) == 0)
            cpus = ml_min(cpus, ml_cgroup_cpus("/sys/fs/cgroup", group + 1));
        else if (strstr(line, ":cpu,") || strstr(line, "cpu:/"))
            cpus = ml_min(cpus, ml_cgroup_cpus("/sys/fs/cgroup/cpu", group + 1));
    }
    return cpus;
}

size_t ml_usable_cpus(void) {
    long cpus = sysconf(_SC_NPROCESSORS_ONLN);
#ifdef CPU_COUNT
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cpus = CPU_COUNT(&allowed);
#endif
    return cpus > 1 ? ml_min((size_t)cpus, quota_of_process()) : 1;
}
