/* New entries from those there are: PyTorch's operations, done on pieces. Every result is
 * row-major. The caller has seen to it that the shapes fit. */
#ifndef ML_PLAN_LAYOUT_DERIVE_H
#define ML_PLAN_LAYOUT_DERIVE_H

#include "catalog/catalog.h"
#include "plan/layout/notation.h"

/* Zero it, and set the catalog, the assembler's arena for the results, `scratch` and `error`. */
typedef struct ml_deriver {
    const ml_catalog *catalog;
    ml_assembler assembler;
    ml_arena *scratch;
    maploc_error *error;
    size_t step;                       /* of the layout, which the results remember */
    size_t storage_count, scale_count; /* made so far */
} ml_deriver;

/* tensor.narrow(dim, start, length) */
maploc_status ml_derive_narrow(ml_deriver *derive, const ml_entry *whole, size_t dim, int64_t start,
                               int64_t length, ml_entry **made);

/* torch.cat(parts, dim).to(dtype), or with `stacks` torch.stack(parts), where `dim` is 0. */
maploc_status ml_derive_join(ml_deriver *derive, const ml_entry *const *parts, size_t count,
                             size_t dim, bool stacks, maploc_dtype dtype, ml_entry **made);

/* tensor.reshape(factors).permute(order).reshape(result) */
maploc_status ml_derive_arrange(ml_deriver *derive, const ml_entry *whole,
                                const ml_arrangement *arrangement, ml_entry **made);

/* (weight.float() * scale.float()).to(dtype), where one element of the scale serves `block[d]`
 * neighbours along each dimension of the weight. Neither has been multiplied before. */
maploc_status ml_derive_product(ml_deriver *derive, const ml_entry *weight, const ml_entry *scale,
                                const int64_t *block, maploc_dtype dtype, ml_entry **made);

/* Those of any entry, in the scratch arena. */
maploc_status ml_derive_pieces(ml_deriver *derive, const ml_entry *entry, ml_pieces *pieces);

/* Copies a derived entry, and all that it points to but the catalog. NULL when out of memory. */
const ml_entry *ml_derived_copy(const ml_entry *entry, ml_arena *arena);

#endif
