/* What the programs that call libmaploc share. */
#ifndef TESTS_BENCH_LIBRARY_H
#define TESTS_BENCH_LIBRARY_H

#include "measure.h"

#include <maploc/maploc.h>

static maploc_error error;

static inline void require(bool worked) {
    if (worked) return;
    fprintf(stderr, "%s\n", error.message);
    exit(1);
}

/* The sum of the CRCs of every `nth` tensor. That of all is the same in any order. */
static inline uint32_t digest_of(const maploc_checkpoint *model, size_t nth) {
    uint32_t sum = 0, crc;
    for (size_t i = 0; i < maploc_tensor_count(model); i += nth) {
        require(maploc_digest(maploc_tensor_at(model, i), &crc, &error) == MAPLOC_OK);
        sum += crc;
    }
    return sum;
}

#endif
