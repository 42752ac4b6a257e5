/* Every method of computing the CRC that this CPU can run, against zlib. */
#include "base/crc32.h"
#include "base/pages.h"
#include "support/testing.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <zlib.h>

enum {
    NOISE_BYTES = 1 << 20,
    RING_BYTES = 300 * 16 /* the narrower ring of crc32_xor.h, and half the wider */
};

/* Between two pages that may not be read. */
static unsigned char *noise;

static uint32_t next_random(void) {
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(state >> 32);
}

static int make_noise(void **state) {
    size_t page = ml_page_bytes();
    unsigned char *mapped =
        mmap(NULL, NOISE_BYTES + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) return -1;
    noise = mapped + page;
    if (mprotect(noise, NOISE_BYTES, PROT_READ | PROT_WRITE) != 0) return -1;
    for (size_t i = 0; i < NOISE_BYTES; i++) noise[i] = (unsigned char)next_random();
    return mprotect(noise, NOISE_BYTES, PROT_READ);
}

static void expect_as_zlib(uint32_t seed, size_t start, size_t nbytes) {
    uint32_t expected = (uint32_t)crc32_z(seed, noise + start, nbytes);
    assert_int_equal(ml_crc32(seed, noise + start, nbytes), expected);
    for (size_t i = 0; ml_crc32_method_at(i); i++)
        if (ml_crc32_method_at(i)(seed, noise + start, nbytes) != expected)
            fail_msg("method %zu, seed %08x, %zu bytes from %zu", i, seed, nbytes, start);
}

static void expect_length_as_zlib(size_t nbytes) {
    expect_as_zlib(0, 0, nbytes);
    expect_as_zlib(UINT32_MAX, NOISE_BYTES - nbytes, nbytes);
    expect_as_zlib(next_random(), next_random() % (NOISE_BYTES - nbytes + 1), nbytes);
}

static void the_standard_example_holds(void **state) {
    assert_int_equal(ml_crc32(0, "123456789", 9), 0xcbf43926);
    assert_int_equal(ml_crc32(7, NULL, 0), 7);
}

static void every_short_length_is_right(void **state) {
    for (size_t nbytes = 0; nbytes <= 2200; nbytes++) expect_length_as_zlib(nbytes);
}

static void long_runs_are_right_around_each_turn_of_a_ring(void **state) {
    for (size_t turns = 1; turns <= 60; turns++)
        for (size_t nbytes = turns * RING_BYTES - 1; nbytes <= turns * RING_BYTES + 1; nbytes++)
            expect_length_as_zlib(nbytes);
    expect_length_as_zlib(NOISE_BYTES);
}

static void every_alignment_is_right(void **state) {
    for (size_t start = 0; start < 64; start++) {
        expect_as_zlib(next_random(), start, next_random() % 4096);
        expect_as_zlib(next_random(), start, next_random() % (NOISE_BYTES / 2));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_standard_example_holds),
        cmocka_unit_test(every_short_length_is_right),
        cmocka_unit_test(long_runs_are_right_around_each_turn_of_a_ring),
        cmocka_unit_test(every_alignment_is_right),
    };
    return cmocka_run_group_tests(tests, make_noise, NULL);
}
