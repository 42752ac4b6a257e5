/* Archives in the layout of PyTorch's writer, made in memory, and a reader that counts its calls.
 */
#ifndef TESTS_FORMAT_LAID_OUT_H
#define TESTS_FORMAT_LAID_OUT_H

#include "format/forge.h"

#include <stdatomic.h>

/* A dict of `count` float32 vectors named w0, w1..., in which element j of wN is N * length + j. */
typedef struct laid_out {
    size_t count, length;
    const char *folder; /* NULL for "archive" */
    uint64_t alignment; /* 0 for 64 */
} laid_out;

/* The caller frees the data. */
bytes lay_out(laid_out wanted);

/* The checkpoint has all those tensors, each from its element `first` on. */
void assert_laid_out(const maploc_checkpoint *model, laid_out wanted, size_t first);

/* The header before the data of the entry whose name ends so. */
char *header_of(bytes file, const char *end_of_name);

typedef struct counted {
    bytes file;
    atomic_size_t reads;
} counted;

maploc_index *open_counted(counted *reader, const maploc_options *options, maploc_error *error);

#endif
