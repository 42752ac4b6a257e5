/* The CRC by XOR alone, for CPUs whose carry-less multiplication is slow or absent. crc32.c
 * includes this once for each width of vectors, having defined the macros that are undefined again
 * at the end.
 *
 * P divides x^300 + x^155 + x^117 + x^89 + 1. Squaring over GF(2) only doubles each exponent, so it
 * also divides that polynomial with vectors in the place of bits. A vector can thus be dropped once
 * it is added to those that stand 145, 183, 211 and 300 places behind it. A ring holds the last 300
 * that were dropped, and each new vector collects what is due to it from there. */

typedef unsigned char NAME(bytes) __attribute__((vector_size(VECTOR_BYTES)));

/* Takes the next vectors into places `first` to `end` of the ring. Within those, none of the three
 * places that they collect from passes the ring's end. */
TARGET static inline void NAME(collect)(NAME(bytes) * ring, const unsigned char *data, size_t first,
                                        size_t end) {
    const NAME(bytes) *a = ring + (first + XOR_A) % XOR_RING,
                      *b = ring + (first + XOR_B) % XOR_RING,
                      *c = ring + (first + XOR_C) % XOR_RING;
    UNROLLED for (size_t i = first; i < end; i++) {
        NAME(bytes) next;
        memcpy(&next, data + i * sizeof next, sizeof next);
        ring[i] ^= next ^ *a++ ^ *b++ ^ *c++;
    }
}

TARGET static uint32_t NAME (xor)(uint32_t crc, const unsigned char *data, size_t nbytes) {
    NAME(bytes) ring[XOR_RING];
    if (nbytes < FEWEST_RINGS * sizeof ring) return SIMPLER(crc, data, nbytes);
    memset(ring, 0, sizeof ring);
    for (unsigned i = 0; i < 4; i++) ring[0][i] = (unsigned char)(~crc >> 8 * i);
    for (; nbytes >= 2 * sizeof ring; data += sizeof ring, nbytes -= sizeof ring) {
        NAME(collect)(ring, data, 0, XOR_RING - XOR_A);
        NAME(collect)(ring, data, XOR_RING - XOR_A, XOR_RING - XOR_B);
        NAME(collect)(ring, data, XOR_RING - XOR_B, XOR_RING - XOR_C);
        NAME(collect)(ring, data, XOR_RING - XOR_C, XOR_RING);
    }
    /* These vectors stay, so they collect nothing from each other. */
    for (size_t i = 0; i < XOR_RING; i++) {
        NAME(bytes) next;
        memcpy(&next, data + i * sizeof next, sizeof next);
        if (i + XOR_A < XOR_RING) next ^= ring[i + XOR_A];
        if (i + XOR_B < XOR_RING) next ^= ring[i + XOR_B];
        if (i + XOR_C < XOR_RING) next ^= ring[i + XOR_C];
        ring[i] ^= next;
    }
    crc = SIMPLER(NO_REMAINDER, (const unsigned char *)ring, sizeof ring);
    return SIMPLER(crc, data + sizeof ring, nbytes - sizeof ring);
}

#undef NAME
#undef TARGET
#undef VECTOR_BYTES
#undef FEWEST_RINGS
#undef SIMPLER
