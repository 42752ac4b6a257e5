/* Tensors and devices as torch.export spells them in JSON:
 *
 *   {"dtype": 7, "sizes": [{"as_int": 3}], "strides": [{"as_int": 1}],
 *    "storage_offset": {"as_int": 0}, "layout": 7, "device": {"type": "cuda", "index": 0}}
 *
 * The index may be null or left out. The numbers of dtypes and layouts are the schema's own. */
#ifndef ML_FORMAT_EXPORTED_SCHEMA_H
#define ML_FORMAT_EXPORTED_SCHEMA_H

#include "base/json.h"
#include "format/reading.h"

#define ML_SCHEMA_TAG_BYTES 64

/* Writes a device as a tag, such as "cuda:0". False for anything else. */
bool ml_schema_device(const ml_json *device, char tag[ML_SCHEMA_TAG_BYTES]);

/* Sets a tensor's shape, strides and offset, which lie in `arena`. Numbers may be plain too. */
maploc_status ml_schema_view(const ml_json *sizes, const ml_json *strides, const ml_json *offset,
                             ml_arena *arena, ml_saved_tensor *tensor, maploc_error *error);

/* The same, with the dtype, from a whole description. */
maploc_status ml_schema_tensor(const ml_json *meta, ml_arena *arena, ml_saved_tensor *tensor,
                               maploc_error *error);

/* In a pickle, a fake tensor is a call on the bytes of its description. Gives those, or NULL. */
const maploc_value *ml_fake_tensor_description(const maploc_value *value);

#endif
