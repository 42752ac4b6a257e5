/* What the programs measure, and the line that they print for the benchmark. */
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
} moment;

static inline double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* A line of /proc/self/status, such as "VmRSS:". 0 where the kernel, or a sandbox, lacks it. */
static inline long status_kib(const char *field) {
    long kib = 0;
    char line[256];
    FILE *status = fopen("/proc/self/status", "r");
    while (status && fgets(line, sizeof line, status))
        if (strncmp(line, field, strlen(field)) == 0) kib = strtol(line + strlen(field), NULL, 10);
    if (status) fclose(status);
    return kib;
}

static inline long resident_kib(void) {
    return status_kib("VmRSS:");
}

/* Not getrusage, whose peak includes that of the program that started this one. */
static inline long peak_kib(void) {
    return status_kib("VmHWM:");
}

/* Waits for a line, so that the benchmark can prepare the machine and start processes together. */
static inline moment start_measuring(void) {
    puts("ready");
    fflush(stdout);
    getchar();
    long peak = peak_kib();
    return (moment){seconds_now(), peak};
}

static inline moment stop_measuring(void) {
    double seconds = seconds_now();
    return (moment){seconds, peak_kib()};
}

/* So that one process's digest does not slow the loads that run beside it. */
static inline void wait_for_the_others(void) {
    puts("timed");
    fflush(stdout);
    while (getchar() != EOF) continue;
}

/* The peak is -1 where the system does not tell it. */
static inline void print_result(moment start, moment end, uint32_t digest) {
    long peak = end.peak_kib ? (end.peak_kib - start.peak_kib) * 1024 : -1;
    printf("{\"start\": %.6f, \"end\": %.6f, \"peak\": %ld, \"digest\": %u}\n", start.seconds,
           end.seconds, peak, (unsigned)digest);
}

#endif
