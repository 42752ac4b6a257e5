/* A tensor under one name, and the storages that hold its bytes. */
#ifndef ML_CATALOG_ENTRY_H
#define ML_CATALOG_ENTRY_H

#include "catalog/names.h"
#include "piece/part.h"

typedef struct ml_storage {
    /* Its size is the storage's. Its source is NULL if it was saved on meta or is assembled, may be
     * NULL if it is empty, and is valid only while the index lives. No two records overlap. */
    ml_record record;
    const char *saved; /* the device tag; "cpu" where the format has none */
    maploc_dtype dtype;
    bool swapped;   /* its byte order is not the host's */
    bool assembled; /* no record holds it: it stands for a tensor of pieces from other storages */
    bool shards_have_crcs; /* of one that is assembled from ranks' shards, as far as is known */
} ml_storage;

bool ml_saved_on_meta(const ml_storage *storage);

/* Most entries are a view of storages[tensor.storage], proved to lie inside it. One that no single
 * record holds is row-major, and has pieces that give each of its elements once. */
typedef struct ml_entry {
    maploc_tensor tensor;  /* measured */
    const ml_layer *layer; /* NULL where the file records no class */
    ml_pieces pieces;      /* `items` is NULL for a view */
    const struct ml_dependent *dependents;
    uint32_t dependent_count;
    bool conjugate, negate; /* a view's values are the stored ones after these */
    bool of_one_rank;       /* one rank's shard of a larger tensor */

    /* Of the entries that a layout derives from the catalog's. */
    bool derived;
    size_t step;                              /* that made it */
    const ml_storage *own_storage;            /* NULL where it stays on one of the catalog's */
    const struct ml_block_scale *block_scale; /* valid while its plan is made */
} ml_entry;

/* The field of its owner's maploc_quantization through which a caller finds a dependent. */
typedef enum ml_dependence {
    ML_AS_SCALES,
    ML_AS_ZERO_POINTS
} ml_dependence;

/* A tensor without a name of its own, which describes another. It is loaded if its owner is, to the
 * same device, and is never cast. It has an element for each position along the owner's dimension
 * `dim`, and is cut with that. */
typedef struct ml_dependent {
    ml_entry entry;
    ml_dependence role;
    size_t dim;
} ml_dependent;

static inline const maploc_tensor **ml_field_of(maploc_quantization *quantization,
                                                ml_dependence role) {
    return role == ML_AS_SCALES ? &quantization->scales : &quantization->zero_points;
}

/* From a view's stored elements to its values. */
ml_conversion ml_view_conversion(const ml_entry *entry, const ml_storage *storage);

/* The pieces that give any entry's values in row-major order; a view's is made in the arena. The
 * elements of a packed dtype come as their bytes. False when out of memory. */
bool ml_entry_pieces(const ml_entry *entry, const ml_storage *storage, ml_arena *arena,
                     ml_pieces *pieces);

#endif
