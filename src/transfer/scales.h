/* The factors that a work's pieces are multiplied by. The span of each scale that is needed becomes
 * one more buffer, of float32 on the host, which is filled like any other.
 *
 * A fill runs in stages, one after the other. Stage 0 reads as many scales as fit in one allocation
 * of bounded size, and stage 1 the pieces that need them, and those that need none. Stages 2 and 3
 * use that memory again for the next scales, and so on. */
#ifndef ML_TRANSFER_SCALES_H
#define ML_TRANSFER_SCALES_H

#include "base/arena.h"
#include "base/table.h"
#include "base/vector.h"
#include "transfer/memory.h"

typedef struct ml_scale_span {
    const ml_scale *scale;
    const char *name;    /* of a buffer that needs it */
    uint64_t first, end; /* the elements that are read */
    uint64_t place;      /* of the first in the factors */
    uint32_t stage;      /* that reads them */
} ml_scale_span;

typedef struct ml_scales {
    ml_work work;         /* the caller's buffers, and then one for each span */
    ml_buffer_data *data; /* of those */
    ML_VECTOR(ml_scale_span) spans;
    ml_table positions; /* in `spans`, by the scale's id */
    float *factors;
    size_t factor_bytes;
    ml_arena arena;
} ml_scales;

/* Without any scale, `work` and `data` stay the caller's own. With `all_at_once` the allocation has
 * no bound, so that stage 1 is the last. Free it after a failure too. */
maploc_status ml_scales_gather(ml_scales *scales, const ml_work *work, ml_buffer_data *data,
                               bool all_at_once, maploc_error *error);

/* The position in `scales->work` of the buffer that a scale is read into. */
size_t ml_scales_buffer(const ml_scales *scales, const ml_scale *scale);

/* The spans' buffers alone. */
ml_work ml_scales_work(const ml_scales *scales);

/* In which stage a piece of one of `scales->work`'s buffers is read. */
uint32_t ml_scales_stage(const ml_scales *scales, const ml_buffer *buffer, const ml_piece *piece);

/* Where the factor of a piece's first element will be during that stage; NULL without a scale. */
const float *ml_scales_factor(const ml_scales *scales, const ml_piece *piece);

/* Marks the caller's buffers as verified where both their pieces and their scales are. */
void ml_scales_mark_verified(const ml_scales *scales, ml_buffer_data *data);

void ml_scales_free(ml_scales *scales);

#endif
