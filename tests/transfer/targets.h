/* The devices that the executor's suites fill: the host, and a simulated GPU where one is built. */
#ifndef TESTS_TRANSFER_TARGETS_H
#define TESTS_TRANSFER_TARGETS_H

#include "support/testing.h"

#ifdef SIMULATED_GPUS
#include "gpu/gpu.h"

#define TARGET_COUNT 2
#define target_case gpu_case
#else
#include <string.h>

#define TARGET_COUNT 1
#define target_case cmocka_unit_test

static inline void *read_bytes(const void *data, maploc_device device, size_t nbytes) {
    void *copy = malloc(nbytes);
    assert_non_null(copy);
    return memcpy(copy, data, nbytes);
}
#endif

static inline maploc_device target(int number) {
    return number == 0 ? maploc_cpu() : maploc_cuda(1);
}

#endif
