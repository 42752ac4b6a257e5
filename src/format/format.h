/* What the library knows of each format: one row of the table in readers.c. A new format is a new
 * row, and no code asks a format for its name in order to decide something. */
#ifndef ML_FORMAT_FORMAT_H
#define ML_FORMAT_FORMAT_H

#include "source/source.h"

struct ml_contents;
struct ml_reading;
struct ml_zip;

/* A file whose format is being told, or that is being read. */
typedef struct ml_input {
    const ml_source *source;
    const char *path;   /* where it was opened; NULL if it cannot name files beside it */
    const char *head;   /* its first ML_HEAD_BYTES, filled up with zeros, and one zero more */
    struct ml_zip *zip; /* of a zip archive, within the folder of the landmark; else NULL */
    struct ml_early_pickle *early; /* NULL where `zip` is */
} ml_input;

#define ML_HEAD_BYTES 512

/* Where a format's files name devices. */
enum {
    ML_DEVICES_IN_PICKLES = 1, /* as the tags of storages, and as saved values */
    ML_DEVICES_IN_CODE = 2,    /* in the TorchScript source that the archive holds */
    ML_DEVICES_IN_GRAPHS = 4   /* in the graphs, configs and compiled models of torch.export */
};

/* How a file is written again with other devices. src/remap has a function for each. */
typedef enum ml_rewrite {
    ML_REWRITE_NONE,
    ML_REWRITE_ARCHIVE, /* a zip archive, entry by entry */
    ML_REWRITE_LEGACY,  /* one pickle among bytes that stay as they are */
    ML_REWRITE_COUNT
} ml_rewrite;

typedef struct ml_format {
    const char *name; /* as maploc_index_format gives it */

    /* For a format that is a zip archive, the entry by which it is known, such as "data.pkl". The
     * folder that has this entry holds the checkpoint. NULL for other formats. */
    const char *landmark;
    /* Whether the file is of this format. May be NULL where the landmark is enough. */
    bool (*probe)(const ml_input *input);
    maploc_status (*read)(struct ml_reading *reading, const ml_input *input,
                          struct ml_contents *contents, maploc_error *error);

    bool one_object;  /* a file is one pickled Python object, with the bytes of its storages */
    unsigned devices; /* ML_DEVICES_IN_* */
    ml_rewrite rewrite;
    const char *instead_of_remap; /* the advice that goes with ML_REWRITE_NONE */
} ml_format;

#endif
