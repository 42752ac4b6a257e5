/* What every reader works with. A reader adds storages and tensor values to the catalog, and hands
 * back a root. Several files may feed one catalog. ml_reading_finish then names the tensors that
 * the root reaches, and proves their bounds. After a failure the catalog is only fit to be freed.
 */
#ifndef ML_FORMAT_READING_H
#define ML_FORMAT_READING_H

#include "catalog/value.h"
#include "format/index.h"
#include "format/limits.h"

struct ml_node;
struct ml_rebuild;

typedef struct ml_reading {
    maploc_index *index;
    ml_catalog *catalog;
    ml_arena *arena;               /* the catalog's, for values and their text */
    const maploc_options *options; /* never NULL */
    ml_limits limits;              /* they grow with each file that is added */
    unsigned nesting;              /* how many checkpoints lie around the one being read */
    bool has_rank_shards;          /* a DTensor or a ShardedTensor has been read */

    /* Sees a pickle's graph once its values are made, and before it is freed. May be NULL. */
    maploc_status (*after_run)(struct ml_rebuild *rebuild, struct ml_node *root, void *user);
    void *after_run_user;

    /* The first storage whose record is damaged. It is refused once its tensor has a name. */
    size_t damaged_storage;
    const char *damaged_file;
    maploc_error damage; /* its code is MAPLOC_OK while there is none */
} ml_reading;

/* What a reader found in one file. It arrives zeroed, but for the format. */
typedef struct ml_contents {
    const ml_format *format;
    maploc_value *root;
    maploc_value *metadata;  /* may stay NULL */
    ml_extent legacy_pickle; /* as in the index */
    const char *unloadable;  /* as in the index */
    uint64_t end;            /* of the checkpoint, where other bytes may follow it; else 0 */
} ml_contents;

/* A tensor as its file describes it. Nothing in it has been checked. */
typedef struct ml_saved_tensor {
    size_t storage; /* from ml_reading_add_storage */
    maploc_dtype dtype;
    bool conjugate, negate;
    bool bare; /* it stands for a storage that was saved by itself */
    size_t ndim;
    const int64_t *shape;
    const int64_t *stride; /* NULL for row-major */
    int64_t offset;
    const struct ml_saved_quantization *quantization; /* in the catalog's arena, or NULL */
    size_t entry;                                     /* that of its first name, once it has one */
    const struct ml_saved_shard *shards; /* where ranks saved it in parts; they cover it once */
    size_t shard_count;
} ml_saved_tensor;

/* A box of a larger tensor, as one rank saved it. */
typedef struct ml_saved_shard {
    ml_saved_tensor view;
    const int64_t *start; /* of the box in the larger tensor */
    const char *file;     /* for messages */
} ml_saved_shard;

typedef struct ml_saved_quantization {
    int32_t axis; /* or -1 */
    double scale;
    int64_t zero_point;
    const ml_saved_tensor *scales, *zero_points; /* of tensor values, unless axis is -1 */
} ml_saved_quantization;

/* Gives a file to the index, which closes it, on failure too. */
maploc_status ml_reading_add_file(ml_reading *reading, ml_source *source, maploc_error *error);

/* The two halves of that, for a file whose length is learnt only later: the first gives it to the
 * index, and the second raises the limits by its length. */
maploc_status ml_reading_keep_source(ml_reading *reading, ml_source *source, maploc_error *error);
void ml_reading_count_bytes(ml_reading *reading, uint64_t nbytes);

/* ml_reading_add_file for memory from malloc that a reader had to decode. */
maploc_status ml_reading_add_memory(ml_reading *reading, void *memory, size_t nbytes,
                                    ml_record *record, maploc_error *error);

#define ML_MOST_TAG_BYTES 128

/* `storage->saved` is a constant or lies in the catalog's arena. */
maploc_status ml_reading_add_storage(ml_reading *reading, const ml_storage *storage, size_t *id,
                                     maploc_error *error);

/* Adds a storage that stands in for one whose record is damaged, as `error` says, so that reading
 * can go on to find the tensor's name. ml_reading_finish then fails. `file` holds the record. */
maploc_status ml_reading_add_damaged(ml_reading *reading, const ml_storage *storage,
                                     const char *file, size_t *id, maploc_error *error);

/* Makes a tensor value, copying `tensor` with its shape and strides. Checks max_dims. */
maploc_status ml_reading_add_tensor(ml_reading *reading, const ml_saved_tensor *tensor,
                                    maploc_value **value, maploc_error *error);

/* For a message: the name of the first tensor whose record, or the header before it that has yet to
 * be confirmed, starts at `position`. NULL if there is none. */
const char *ml_tensor_name_at(const ml_catalog *catalog, const ml_source *source,
                              uint64_t position);

/* Names the tensors, proves that each lies inside its storage and each storage inside its file,
 * and refuses records that overlap. */
maploc_status ml_reading_finish(ml_reading *reading, const ml_contents *contents,
                                maploc_error *error);

#endif
