/* Layouts: load tensors as an engine wants them, in the one pass that reads the file.
 *
 *     const char *parts[] = {"{m}.q.weight", "{m}.k.weight", "{m}.v.weight"};
 *     maploc_layout_shard(policy, "{m}.q.weight", 0, 64, 0);    // whole heads; likewise k and v
 *     maploc_layout_join(policy, parts, 3, "{m}.qkv.weight", 0, 0);
 *     maploc_layout_rearrange(policy, "{m}.fc.weight", "i o -> o i", NULL, 0, 0);
 *
 * Each call adds a step to a policy, and fails as its other calls do. Steps run after the policy's
 * renames and before its other rules, each on the names that the one before left. They read
 * nothing: a load then reads only what the tensors that it takes are made of.
 *
 * Names are templates, which match a whole name. {x} takes one or more characters, dots too, and
 * earlier ones as few as they can; {#} takes a number; {{ and }} are braces. A step's other
 * templates are filled with what its first one captured. A step that matches nothing fails the
 * plan, unless `flags` is MAPLOC_OPTIONAL.
 *
 * Results are row-major, but for those of rename and alias. To a map_location, a tensor that is
 * made of several is a storage of its own, with the tag of its first source.
 */
#ifndef MAPLOC_LAYOUT_H
#define MAPLOC_LAYOUT_H

#include <maploc/maploc.h>

#ifdef __cplusplus
extern "C" {
#endif

MAPLOC_API maploc_status maploc_layout_rename(maploc_policy *policy, const char *from,
                                              const char *to, unsigned flags);

/* A second, tied name, unless a tensor has that name already. */
MAPLOC_API maploc_status maploc_layout_alias(maploc_policy *policy, const char *from,
                                             const char *to, unsigned flags);

/* torch.split into `count` parts: of these `sizes`, or with NULL equal ones. The source is gone. */
MAPLOC_API maploc_status maploc_layout_split(maploc_policy *policy, const char *from,
                                             const char *const *to, const int64_t *sizes,
                                             size_t count, int dim, unsigned flags);

/* torch.cat. The sources are gone, and one that is missing is an error. */
MAPLOC_API maploc_status maploc_layout_join(maploc_policy *policy, const char *const *from,
                                            size_t count, const char *to, int dim, unsigned flags);

/* torch.stack on a new first dimension, by the {#} that `to` lacks. The numbers run from 0, and a
 * gap is an error. */
MAPLOC_API maploc_status maploc_layout_stack(maploc_policy *policy, const char *from,
                                             const char *to, unsigned flags);

/* The length of an axis that the notation names and the shape does not tell. */
typedef struct maploc_axis_size {
    const char *name;
    int64_t length;
} maploc_axis_size;

/* einops.rearrange(tensor, notation, **sizes). */
MAPLOC_API maploc_status maploc_layout_rearrange(maploc_policy *policy, const char *name,
                                                 const char *notation,
                                                 const maploc_axis_size *sizes, size_t size_count,
                                                 unsigned flags);

/* Keeps the part of the rank that was given to maploc_policy_rank. `dim` is divided into units of
 * `unit` elements, such as attention heads, which are dealt out as torch.chunk does. Where the
 * world is a multiple of the number of units, several ranks get the same one, as key and value
 * heads need: rank r gets unit r * units / world. A `unit` of 0 is a plain torch.chunk. */
MAPLOC_API maploc_status maploc_layout_shard(maploc_policy *policy, const char *name, int dim,
                                             int64_t unit, unsigned flags);

/* (weight.float() * scale.float()).to(dtype), for float8 and int8 weights. The scale is repeated
 * over `block`, which has lengths for the last `block_ndim` dimensions and is partial at the edges;
 * along the other dimensions it is broadcast. The scale is gone, and a weight without one stays as
 * it is.
 */
MAPLOC_API maploc_status maploc_layout_dequantize(maploc_policy *policy, const char *weight,
                                                  const char *scale, const int64_t *block,
                                                  size_t block_ndim, maploc_dtype dtype,
                                                  unsigned flags);

#ifdef __cplusplus
}
#endif

#endif
