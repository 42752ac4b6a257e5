/* One set of kernels on vectors. kernels_x86.c includes this once per instruction set, having
 * defined the macros that are undefined again at the end. */

typedef uint8_t NAME(bytes) __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t NAME(shorts) __attribute__((vector_size(VECTOR_BYTES / 2)));
typedef uint32_t NAME(words) __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t NAME(longs) __attribute__((vector_size(VECTOR_BYTES)));
typedef float NAME(floats) __attribute__((vector_size(VECTOR_BYTES / 2)));
typedef double NAME(doubles) __attribute__((vector_size(VECTOR_BYTES)));

__attribute__((target(TARGET))) static inline NAME(shorts)
    NAME(round_to_bfloats)(NAME(words) bits) {
    NAME(words) is_nan = (NAME(words))((bits & 0x7fffffff) > 0x7f800000);
    NAME(words) rounded = bits + 0x7fff + (bits >> 16 & 1);
    NAME(words) chosen = (rounded & ~is_nan) | ((bits | 0x400000) & is_nan);
    return __builtin_convertvector(chosen >> 16, NAME(shorts));
}

/* A shuffle counts within each 16 bytes. */
__attribute__((target(TARGET))) static inline NAME(bytes) NAME(reversal)(unsigned width) {
    NAME(bytes) order = {0};
    for (unsigned i = 0; i < VECTOR_BYTES; i++) order[i] = (uint8_t)((i ^ (width - 1)) % 16);
    return order;
}

/* Whole vectors by `expression` of `in`, and the rest by the portable kernel. */
#define KERNEL(name, from_type, from_size, to_type, to_size, expression)                           \
    __attribute__((target(TARGET))) static void NAME(name)(                                        \
        unsigned char *to, const unsigned char *from, size_t count) {                              \
        const size_t lanes = sizeof(NAME(from_type)) / (from_size);                                \
        const NAME(bytes) order __attribute__((unused)) = NAME(reversal)(from_size);               \
        for (; count >= lanes; count -= lanes) {                                                   \
            NAME(from_type) in;                                                                    \
            memcpy(&in, from, sizeof in);                                                          \
            NAME(to_type) out = (NAME(to_type))(expression);                                       \
            memcpy(to, &out, sizeof out);                                                          \
            from += lanes * (from_size);                                                           \
            to += lanes * (to_size);                                                               \
        }                                                                                          \
        ml_portable_kernels.name(to, from, count);                                                 \
    }

KERNEL(widen_float16, shorts, 2, words, 4, FLOATS_OF_HALVES(in))
KERNEL(narrow_float16, words, 4, shorts, 2, HALVES_OF_FLOATS(in))
KERNEL(widen_bfloat16, shorts, 2, words, 4, __builtin_convertvector(in, NAME(words)) << 16)
KERNEL(narrow_bfloat16, words, 4, shorts, 2, NAME(round_to_bfloats)(in))
KERNEL(from_float64, doubles, 8, floats, 4, __builtin_convertvector(in, NAME(floats)))
KERNEL(to_float64, floats, 4, doubles, 8, __builtin_convertvector(in, NAME(doubles)))
KERNEL(from_float64_for_16_bits, longs, 8, floats, 4,
       __builtin_convertvector((NAME(doubles))ML_ROUND_TO_ODD(in), NAME(floats)))
KERNEL(swap16, bytes, 2, bytes, 2, SHUFFLE(in, order))
KERNEL(swap32, bytes, 4, bytes, 4, SHUFFLE(in, order))
KERNEL(swap64, bytes, 8, bytes, 8, SHUFFLE(in, order))

__attribute__((target(TARGET))) static void
NAME(multiply)(float *values, size_t count, const float *factors, size_t block, size_t stride) {
    typedef float vector __attribute__((vector_size(VECTOR_BYTES), aligned(4), may_alias));
    const size_t lanes = VECTOR_BYTES / sizeof(float);
    size_t i = 0, at = 0;
    if (block == 1 && stride == 1)
        for (; count - i >= lanes; at = i += lanes)
            *(vector *)(values + i) *= *(const vector *)(factors + i);
    for (; i < count; at += stride) {
        const float factor = factors[at];
        size_t end = count - i < block ? count : i + block;
        for (; end - i >= lanes; i += lanes) *(vector *)(values + i) *= factor;
        for (; i < end; i++) values[i] *= factor;
    }
}

/* Only whole cache lines, since a part of one would be merged in memory. */
__attribute__((target(TARGET))) static void NAME(stream)(unsigned char *to,
                                                         const unsigned char *from, size_t count) {
    size_t at = -(uintptr_t)to % CACHE_LINE;
    if (at > count) at = count;
    if (at > 0) memcpy(to, from, at);
    for (size_t end = count - (count - at) % CACHE_LINE; at < end; at += VECTOR_BYTES) {
        INTEGERS bytes;
        memcpy(&bytes, from + at, sizeof bytes);
        STREAM((void *)(to + at), bytes);
    }
    if (at < count) memcpy(to + at, from + at, count - at);
}

/* Each 16 bytes of a vector hold a row of a square, and `side` vectors hold squares side by side.
 * Interleaving the upper rows with the lower ones, log2(side) times, transposes them all. The
 * processor does not see that the next columns follow, so they are asked for ahead. */
#define TRANSPOSER(bits, position)                                                                 \
    __attribute__((target(TARGET))) static void NAME(transpose##bits)(                             \
        unsigned char *to, size_t to_pitch, const unsigned char *from, size_t from_pitch,          \
        size_t rows, size_t columns) {                                                             \
        enum {                                                                                     \
            size = (bits) / 8,                                                                     \
            side = 16 / size,                                                                      \
            width = VECTOR_BYTES / size                                                            \
        };                                                                                         \
        size_t whole_rows = rows / side * side, whole_columns = columns / width * width;           \
        for (size_t column = 0; column < whole_columns; column += width)                           \
            for (size_t row = 0; row < whole_rows; row += side) {                                  \
                INTEGERS now[side], next[side];                                                    \
                UNROLLED for (size_t i = 0; i < side; i++)                                         \
                    memcpy(&now[i], from + (row + i) * from_pitch + column * size, VECTOR_BYTES);  \
                UNROLLED for (size_t i = 0; i < side; i++) __builtin_prefetch(                     \
                    from + (row + i) * from_pitch + column * size + 2 * CACHE_LINE, 0, 2);         \
                UNROLLED for (size_t round = (position); round < 4; round++) {                     \
                    UNROLLED for (size_t i = 0; i < side / 2; i++) {                               \
                        next[2 * i] = INTERLEAVE(lo, bits)(now[i], now[i + side / 2]);             \
                        next[2 * i + 1] = INTERLEAVE(hi, bits)(now[i], now[i + side / 2]);         \
                    }                                                                              \
                    UNROLLED for (size_t i = 0; i < side; i++) now[i] = next[i];                   \
                }                                                                                  \
                UNROLLED for (size_t i = 0; i < side; i++) NAME(scatter)(                          \
                    to + (column + i) * to_pitch + row * size, side * to_pitch, now[i]);           \
            }                                                                                      \
        if (whole_columns < columns)                                                               \
            NARROWER.transpose[position](to + whole_columns * to_pitch, to_pitch,                  \
                                         from + whole_columns * size, from_pitch, whole_rows,      \
                                         columns - whole_columns);                                 \
        if (whole_rows < rows)                                                                     \
            ml_portable_kernels.transpose[position](to + whole_rows * size, to_pitch,              \
                                                    from + whole_rows * from_pitch, from_pitch,    \
                                                    rows - whole_rows, columns);                   \
    }

TRANSPOSER(8, 0)
TRANSPOSER(16, 1)
TRANSPOSER(32, 2)
TRANSPOSER(64, 3)

static const ml_kernels NAME(kernels) = {
    NAME(widen_float16),
    NAME(narrow_float16),
    NAME(widen_bfloat16),
    NAME(narrow_bfloat16),
    NAME(from_float64),
    NAME(to_float64),
    NAME(from_float64_for_16_bits),
    NAME(swap16),
    NAME(swap32),
    NAME(swap64),
    NAME(widen_bytes),
    NAME(multiply),
    NAME(stream),
    {NAME(transpose8), NAME(transpose16), NAME(transpose32), NAME(transpose64)}};

#undef KERNEL
#undef TRANSPOSER
#undef INTEGERS
#undef INTERLEAVE
#undef NARROWER
#undef STREAM
#undef NAME
#undef TARGET
#undef VECTOR_BYTES
#undef FLOATS_OF_HALVES
#undef HALVES_OF_FLOATS
#undef SHUFFLE
