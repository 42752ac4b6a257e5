/* Storages: which one a tensor lies on, how to keep one while the rest of a model is freed, and
 * how to lend a tensor through DLPack.
 *
 *     const maploc_tensor *table = maploc_find(model, "embed.weight");
 *     maploc_buffer *kept = maploc_keep_storage(model, table, &error);
 *     const float *values = table->data;
 *     maploc_close(model);         // frees all but that storage
 *     ...                          // `values` is still good; `table` is not
 *     maploc_buffer_free(kept);
 *
 * A kept storage and a DLPack tensor are both loans. Loans end in any order and on any thread, also
 * while their checkpoint is moved or closed. What a loan holds on to depends on the memory:
 *
 * - On the host, mapped files included: the pages of its storage. The others go back to the system
 *   once no tensor and no loan is on them.
 * - On a GPU, in pinned memory and from the caller's allocator: the allocation that the storage is
 *   in, which small storages share (sizes: docs/placement.md). The option separate_storages gives
 *   each its own, at the cost of an allocation and a copy for each.
 * - The caller's own memory, bound or given to maploc_open_memory: nothing.
 */
#ifndef MAPLOC_STORAGE_H
#define MAPLOC_STORAGE_H

#include <maploc/maploc.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The tensor that a value of type MAPLOC_VALUE_TENSOR became, whatever it was renamed to. Of a
 * value under several names, the first that was loaded. NULL where all of them were left out, for
 * another type, and for a value of another file. A checkpoint takes its index's values too.
 *
 * The results of a layout go by their first source: the value of a split tensor leads to its first
 * part that was loaded, and those of a join's other sources to NULL. */
MAPLOC_API const maploc_tensor *maploc_value_tensor(const maploc_checkpoint *model,
                                                    const maploc_value *value);
MAPLOC_API const maploc_tensor *maploc_index_value_tensor(const maploc_index *index,
                                                          const maploc_value *value);

/* Whether a tensor value is really a storage, saved without a tensor around it. It loads as a
 * tensor of one dimension that covers it. */
MAPLOC_API bool maploc_value_is_storage(const maploc_value *value);

/* Output, but for `size`. A plain load gives each storage of the file whole, with the bytes that no
 * tensor covers. Rules that take a part of it or treat its tensors differently, a move, and
 * conjugate or negative views make storages of their own from it. For a result of a layout,
 * `saved_id`, `has_checksum` and `saved` are those of its first source. */
typedef struct maploc_storage_info {
    size_t size;     /* sizeof(maploc_storage_info) */
    size_t id;       /* the `storage` of its tensors */
    size_t saved_id; /* of the storage that it came from, as an index and a callback count */

    void *data; /* its first byte; a tensor's `offset` counts from here. NULL in an index, on meta
                   and without bytes */
    size_t nbytes;
    maploc_device device; /* unset in an index */
    maploc_dtype dtype;   /* as saved or cast. Its tensors may have others; untyped means uint8 */

    bool has_checksum; /* the file has a CRC-32 for it */
    bool read_only;    /* it lies in the memory that was given to maploc_open_memory */
    const char *saved; /* the device tag in the file; valid as long as the tensor */
} maploc_storage_info;

/* Describes the storage of one of the checkpoint's tensors, or of the index's. Scales and zero
 * points count as such. */
MAPLOC_API maploc_status maploc_storage_of(const maploc_checkpoint *model,
                                           const maploc_tensor *tensor, maploc_storage_info *info,
                                           maploc_error *error);
MAPLOC_API maploc_status maploc_index_storage_of(const maploc_index *index,
                                                 const maploc_tensor *tensor,
                                                 maploc_storage_info *info, maploc_error *error);

/* Keeps the whole storage of a tensor where it is, past maploc_close and maploc_move, until the
 * caller gives the result to maploc_buffer_free. Nothing is copied. On meta its data is NULL. */
MAPLOC_API maploc_buffer *maploc_keep_storage(const maploc_checkpoint *model,
                                              const maploc_tensor *tensor, maploc_error *error);

/* Lends a loaded tensor to another framework without a copy; include <dlpack/dlpack.h> to use the
 * result, whose deleter the caller or that framework must run once. Until then its memory outlives
 * maploc_close and maploc_move, unless it is the caller's own. Dtypes that DLPack lacks are
 * refused: the quantized and bits kinds, bcomplex32 and float8_e5m3fnu. */
struct DLManagedTensor;
MAPLOC_API struct DLManagedTensor *maploc_to_dlpack(const maploc_tensor *tensor,
                                                    maploc_error *error);

/* maploc_to_dlpack in the struct of DLPack 1.0 and later, which has a flag for a storage that is
 * read-only. It states version 1.1. */
struct DLManagedTensorVersioned;
MAPLOC_API struct DLManagedTensorVersioned *maploc_to_dlpack_versioned(const maploc_tensor *tensor,
                                                                       maploc_error *error);

#ifdef __cplusplus
}
#endif

#endif
