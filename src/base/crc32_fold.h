/* The CRC by carry-less multiplication, for one width of vectors. crc32.c includes this once for
 * each, having defined the macros that are undefined again at the end.
 *
 * To "fold" 16 bytes is to multiply them by x^(8 * distance) modulo P, and add them to the 16 bytes
 * that stand so far behind them. They can then be dropped. */

typedef long long NAME(vector) __attribute__((vector_size(VECTOR_BYTES)));

TARGET static inline NAME(vector) NAME(load)(const unsigned char *data) {
    NAME(vector) loaded;
    memcpy(&loaded, data, sizeof loaded);
    return loaded;
}

TARGET static inline NAME(vector)
    NAME(fold_onto)(NAME(vector) early, NAME(vector) late, fold_factors by) {
    NAME(vector) factors = EACH_16_BYTES(_mm_set_epi64x(by.second_half, by.first_half));
    return late ^ MULTIPLY(early, factors, 0x00) ^ MULTIPLY(early, factors, 0x11);
}

TARGET static uint32_t NAME(fold)(uint32_t crc, const unsigned char *data, size_t nbytes) {
    const size_t width = VECTOR_BYTES, step = FOLDED_AT_ONCE * width;
    if (nbytes < 2 * width) return SIMPLER(crc, data, nbytes);
    const unsigned char *end = data + nbytes;
    NAME(vector) sum = NAME(load)(data) ^ (NAME(vector)) { ~crc };
    if (nbytes < step) {
        data += width;
    } else {
        NAME(vector) sums[FOLDED_AT_ONCE] = {sum};
        UNROLLED for (size_t i = 1; i < FOLDED_AT_ONCE; i++) sums[i] = NAME(load)(data + i * width);
        for (data += step; (size_t)(end - data) >= step; data += step) {
            UNROLLED for (size_t i = 0; i < FOLDED_AT_ONCE; i++) sums[i] =
                NAME(fold_onto)(sums[i], NAME(load)(data + i * width), BY_STEP);
        }
        sum = sums[0];
        UNROLLED for (size_t i = 1; i < FOLDED_AT_ONCE; i++) sum =
            NAME(fold_onto)(sum, sums[i], BY_WIDTH);
    }
    for (; (size_t)(end - data) >= width; data += width)
        sum = NAME(fold_onto)(sum, NAME(load)(data), BY_WIDTH);
    unsigned char rest[2 * VECTOR_BYTES];
    memcpy(rest, &sum, width);
    memcpy(rest + width, data, (size_t)(end - data));
    return SIMPLER(NO_REMAINDER, rest, width + (size_t)(end - data));
}

#undef NAME
#undef TARGET
#undef VECTOR_BYTES
#undef EACH_16_BYTES
#undef MULTIPLY
#undef BY_WIDTH
#undef BY_STEP
#undef SIMPLER
