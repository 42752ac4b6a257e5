/* From the tree of values to the catalog's list of tensors. */
#ifndef ML_FORMAT_NAMES_H
#define ML_FORMAT_NAMES_H

#include "format/reading.h"

/* Adds an entry for each path from the root to a tensor that passes no value twice. Paths
 * through bound functions count only for a tensor that has no other. */
maploc_status ml_name_tensors(ml_reading *reading, maploc_value *root, maploc_error *error);

/* Fills in an entry's dtype, shape, strides and storage, and proves that the tensor lies inside
 * that storage. The entry has its name and layer already. */
maploc_status ml_describe_view(ml_catalog *catalog, const ml_saved_tensor *saved, ml_entry *entry,
                               maploc_error *error);

/* Adds one entry, proved to lie inside its storage. `name` lies in the catalog's arena. */
maploc_status ml_add_entry(ml_reading *reading, const ml_saved_tensor *saved, const char *name,
                           size_t name_length, const ml_layer *layer, maploc_error *error);

#endif
