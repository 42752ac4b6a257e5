#include "model/read_back.h"

#include "base/checked.h"
#include "base/crc32.h"
#include "base/device_name.h"
#include "base/dtype.h"
#include "base/geometry.h"
#include "base/pages.h"
#include "model/checkpoint.h"
#include "piece/box.h"
#include "transfer/transfer.h"

#include <string.h>

#define DIGEST_PART_BYTES (16 * ML_MIB)

/* A tensor's elements in row-major order. Packed ones count as their bytes. */
typedef struct values {
    const maploc_tensor *tensor;
    ml_box box;
} values;

static void values_of(values *v, const maploc_tensor *tensor) {
    v->tensor = tensor;
    ml_box_of_view(&v->box, tensor);
}

/* Copies `rows` positions of one axis, with all axes inside it, starting at element `from`. */
static maploc_status copy_part(const values *v, size_t axis, uint64_t rows, uint64_t from,
                               bool swap, void *to, maploc_error *error) {
    ml_axis axes[ML_MOST_AXES];
    size_t axis_count = v->box.axis_count - axis;
    memcpy(axes, &v->box.axes[axis], axis_count * sizeof *axes);
    axes[0].length = rows;
    const maploc_tensor *tensor = v->tensor;
    ml_piece piece = {.origin = {.memory = tensor->data, .device = tensor->device},
                      .conversion = {.from = tensor->dtype, .to = tensor->dtype, .swap = swap},
                      .axis_count = (uint32_t)axis_count,
                      .axes = axes,
                      .count = rows * v->box.axes[axis].to,
                      .from = from};
    ml_buffer buffer = {.pieces = &piece,
                        .piece_count = 1,
                        .destination = ML_TO_CALLER,
                        .device = maploc_cpu(),
                        .nbytes = piece.count * maploc_dtype_size(tensor->dtype),
                        .address = to,
                        .name = tensor->name};
    const maploc_options options = {.size = sizeof options};
    return ml_fill(&(ml_work){.buffers = &buffer, .buffer_count = 1}, &(ml_buffer_data){.data = to},
                   &options, error);
}

maploc_status ml_tensor_copy_to_host(const maploc_tensor *tensor, void *buffer,
                                     maploc_error *error) {
    if (tensor->numel == 0) return MAPLOC_OK;
    values v;
    values_of(&v, tensor);
    return copy_part(&v, 0, v.box.axes[0].length, 0, false, buffer, error);
}

static maploc_status digest_parts(const values *v, void *part, size_t part_bytes, uint32_t *crc32,
                                  maploc_error *error) {
    size_t size = maploc_dtype_size(v->tensor->dtype), axis = 0;
    while (v->box.axes[axis].to * size > part_bytes) axis++;
    size_t row_bytes = ml_max(v->box.axes[axis].to * size, 1);
    ml_walk walk;
    ml_walk_start(&walk, v->box.axes, axis + 1, part_bytes / row_bytes);
    do {
        ML_TRY(copy_part(v, axis, walk.length, walk.from, ML_HOST_IS_BIG_ENDIAN, part, error));
        *crc32 = ml_crc32(*crc32, part, walk.length * row_bytes);
    } while (ml_walk_next(&walk));
    return MAPLOC_OK;
}

maploc_status ml_tensor_digest(const maploc_tensor *tensor, uint32_t *crc32, maploc_error *error) {
    bool in_order = tensor->contiguous && !ml_is_gpu(tensor->device) && !ML_HOST_IS_BIG_ENDIAN;
    if (in_order || tensor->numel == 0) {
        *crc32 = ml_crc32(0, tensor->data, tensor->nbytes);
        return MAPLOC_OK;
    }
    /* Each part of a transposed tensor reads all of its span, so such a one is a single part. */
    size_t part_bytes =
        ml_max(DIGEST_PART_BYTES, tensor->contiguous ? 0 : ml_tensor_span_bytes(tensor));
    part_bytes = ml_min(part_bytes, tensor->nbytes);
    void *part = ml_pages_allocate(part_bytes);
    if (!part) return ml_fail_memory(error);
    values v;
    values_of(&v, tensor);
    uint32_t crc = 0;
    maploc_status status = digest_parts(&v, part, part_bytes, &crc, error);
    ml_pages_free(part, part_bytes);
    if (status == MAPLOC_OK) *crc32 = crc;
    return status;
}
