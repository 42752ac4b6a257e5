/* A fixture's folder in memory, where a test can damage it, behind a store that counts its use. */
#ifndef TESTS_DISTRIBUTED_FOLDER_H
#define TESTS_DISTRIBUTED_FOLDER_H

#include "support/files.h"

#include <stdatomic.h>

typedef struct held_file {
    char name[64]; /* a file whose name is empty is gone */
    char bytes[16384];
    size_t nbytes;
    atomic_size_t opens, reads, bytes_read;
} held_file;

typedef struct held_folder {
    maploc_store store; /* its paths are the plain names */
    held_file files[10];
    size_t count;
} held_folder;

/* The one folder, filled anew from fixtures/distributed. */
held_folder *hold(const char *fixture);
held_file *file_named(const char *name);

/* Both take string literals of one length, and the first must be there. */
#define replace_all(name, from, to) replace_bytes(file_named(name), from, to, sizeof(from) - 1)
void replace_bytes(held_file *file, const char *from, const char *to, size_t nbytes);

/* Opens the folder and loads it to the CPU. `options` may be NULL. */
maploc_checkpoint *load_held(const maploc_options *options, maploc_error *error);

#endif
