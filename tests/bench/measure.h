/* What the programs measure, and what they say to the benchmark: "ready", then after a line from it
 * "timed", and after the end of their input a line of JSON. */
#ifndef TESTS_BENCH_MEASURE_H
#define TESTS_BENCH_MEASURE_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef struct moment {
    double seconds;
    long peak_kib;
    long disk_bytes;
} moment;

static inline double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* The number after such a word as "VmRSS:". -1 where the kernel, or a sandbox, lacks it. */
static inline long number_in(const char *path, const char *field) {
    long number = -1;
    char line[256];
    FILE *file = fopen(path, "r");
    while (file && fgets(line, sizeof line, file))
        if (strncmp(line, field, strlen(field)) == 0)
            number = strtol(line + strlen(field), NULL, 10);
    if (file) fclose(file);
    return number;
}

static inline long disk_bytes(void) {
    return number_in("/proc/self/io", "read_bytes:");
}

static inline long resident_kib(void) {
    return number_in("/proc/self/status", "VmRSS:");
}

/* Not getrusage, whose peak includes that of the program that started this one. */
static inline long peak_kib(void) {
    return number_in("/proc/self/status", "VmHWM:");
}

/* Waits for a line, so that the benchmark can prepare the machine and start processes together. */
static inline moment start_measuring(void) {
    puts("ready");
    fflush(stdout);
    getchar();
    long peak = peak_kib(), disk = disk_bytes();
    return (moment){seconds_now(), peak, disk};
}

static inline moment stop_measuring(void) {
    double seconds = seconds_now();
    return (moment){seconds, peak_kib(), disk_bytes()};
}

/* So that one process's digest does not slow the loads that run beside it. */
static inline void wait_for_the_others(void) {
    puts("timed");
    fflush(stdout);
    while (getchar() != EOF) continue;
}

/* The peak and the bytes read from disks are -1 where the system does not tell them. */
static inline void print_result(moment start, moment end, uint32_t digest) {
    long peak = end.peak_kib > 0 ? (end.peak_kib - start.peak_kib) * 1024 : -1;
    long disk = end.disk_bytes >= 0 ? end.disk_bytes - start.disk_bytes : -1;
    printf("{\"start\": %.6f, \"end\": %.6f, \"peak\": %ld, \"disk\": %ld, \"digest\": %u}\n",
           start.seconds, end.seconds, peak, disk, (unsigned)digest);
}

#endif
