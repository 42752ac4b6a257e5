/* Writing checkpoints: safetensors, whole or in shards, or a state dict as torch.save writes it.
 *
 *     maploc_index *index = maploc_open("model.ckpt", NULL, &error);
 *     maploc_report *report =
 *         maploc_convert(index, "model.safetensors", maploc_map_none(), NULL, NULL, &error);
 *
 * What holds for the three calls:
 * - The output appears whole or not at all, and is synced. The same input gives the same bytes.
 * - A file may be replaced, and a folder that is not empty never is.
 * - They stream, so their memory does not grow with the weights: see docs/writing.md.
 * - Tensors stand under their names in one flat dict. A state dict keeps ties and strides. In
 *   safetensors each name has its own row-major copy.
 * - `map` gives a state dict's tags, which may be any of PyTorch's and need not be here. With
 *   maploc_map_none() they are "cpu". A dict leaves the tags that it does not list as they are.
 * - A tensor that the format cannot hold is MAPLOC_ERROR_UNSUPPORTED, before anything is read.
 * - The report (see report.h), which the caller frees, has warnings: what was left out, and what a
 *   cast has turned into infinities. NULL means that the call failed.
 */
#ifndef MAPLOC_WRITE_H
#define MAPLOC_WRITE_H

#include <maploc/maploc.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum maploc_output_format {
    MAPLOC_OUTPUT_BY_NAME = 0, /* .safetensors and shards; or else .pt, .pth, .bin and .ckpt */
    MAPLOC_OUTPUT_SAFETENSORS = 1,
    MAPLOC_OUTPUT_TORCH = 2
} maploc_output_format;

typedef struct maploc_metadata_entry {
    const char *key;
    const char *text;
} maploc_metadata_entry;

/* How to write. Zero is the default of every field, and NULL stands for the defaults. */
typedef struct maploc_output {
    size_t size; /* sizeof(maploc_output) */
    maploc_output_format format;

    /* Unless this is 0, the output is a folder of safetensors shards with Hugging Face's index. A
     * shard holds at most so many bytes of tensors, or else one tensor. */
    uint64_t shard_bytes;

    /* For safetensors, in UTF-8. It goes before the source's own. */
    const maploc_metadata_entry *metadata;
    size_t metadata_count;
} maploc_output;

/* Carries out the map and the options' policy into a file, and needs no GPU. Every record that it
 * reads from is verified whole, unless the verify option is off. The report starts with the plan's
 * warnings. A folder of shards also gets the config and tokenizer files that lie beside the input.
 * The mmap, pinned and allocate options do not apply, and a policy's bindings are refused.
 * `out_path` may be the input, if that is one file and holds nothing but tensors. */
MAPLOC_API maploc_report *maploc_convert(const maploc_index *index, const char *out_path,
                                         maploc_map map, const maploc_output *output,
                                         const maploc_options *options, maploc_error *error);

/* Writes a checkpoint's tensors as they are now, from any devices. Work of the caller's that writes
 * them must have ended, or be on options->cuda_stream. `map` is none, a device, or a dict whose
 * keys are the devices that the tensors are on. The policy does not apply. */
MAPLOC_API maploc_report *maploc_save(const maploc_checkpoint *model, const char *out_path,
                                      maploc_map map, const maploc_output *output,
                                      const maploc_options *options, maploc_error *error);

/* A tensor in the caller's memory, of any dtype but the quantized ones. */
typedef struct maploc_own_tensor {
    size_t size; /* sizeof(maploc_own_tensor), the same in all of an array */
    const char *name;
    const void *data; /* its first element, on a multiple of the element size */
    maploc_dtype dtype;
    maploc_device device; /* where `data` is; unset means the CPU */
    size_t ndim;
    const int64_t *shape;
    const int64_t *stride; /* in elements; NULL for row-major */
} maploc_own_tensor;

/* The same for the caller's tensors. Those whose memory overlaps are tied. */
MAPLOC_API maploc_report *maploc_save_tensors(const maploc_own_tensor *tensors, size_t count,
                                              const char *out_path, maploc_map map,
                                              const maploc_output *output,
                                              const maploc_options *options, maploc_error *error);

#ifdef __cplusplus
}
#endif

#endif
