/* zlib's CRC-32, by the fastest method that the CPU has.
 *
 * A CRC is the remainder of the bytes, read as a polynomial over GF(2), by a polynomial P. Adding a
 * multiple of P does not change it. Our methods add such multiples as cancel the first bytes, which
 * leaves a shorter run with the same CRC, and hand that to a simpler method. The last is zlib. */
#ifndef ML_BASE_CRC32_H
#define ML_BASE_CRC32_H

#include <stddef.h>
#include <stdint.h>

/* Continues `crc`, which starts at 0. */
uint32_t ml_crc32(uint32_t crc, const void *data, size_t nbytes);

/* The CRC of two runs of bytes, one after the other. */
uint32_t ml_crc32_join(uint32_t first, uint32_t second, uint64_t second_nbytes);

/* The methods that this CPU can run, fastest first, then NULL. All give the same CRC. */
typedef uint32_t (*ml_crc32_method)(uint32_t crc, const unsigned char *data, size_t nbytes);
ml_crc32_method ml_crc32_method_at(size_t position);

#endif
