/* A zip archive's directory, read by libzip. No other file of the library calls libzip. */
#ifndef ML_FORMAT_ZIP_DIRECTORY_H
#define ML_FORMAT_ZIP_DIRECTORY_H

#include "base/arena.h"
#include "format/lookahead.h"

enum {
    ML_ZIP_STORED = 0,
    ML_ZIP_DEFLATED = 8
};

/* What the directory says of an entry. Nothing in it has been checked. */
typedef struct ml_zip_entry {
    const char *name; /* its bytes as they are, but "/" for the "\" that some Windows tools write */
    uint64_t header;  /* where its own header starts; UINT64_MAX if that is outside the file */
    uint64_t size, stored_size;
    uint32_t crc;
    uint32_t name_length;
    uint16_t method;
    bool encrypted, had_backslash;
} ml_zip_entry;

typedef struct ml_zip_directory {
    ml_arena arena; /* holds the entries and their names */
    ml_zip_entry *entries;
    size_t count;
} ml_zip_directory;

/* `directory` starts zeroed, and its arena must be freed after a failure too. Afterwards `window`
 * mostly still holds the bytes before the directory, where PyTorch puts its last small entries. */
maploc_status ml_zip_read_directory(ml_lookahead *window, ml_zip_directory *directory,
                                    maploc_error *error);

#endif
