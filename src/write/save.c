/* Makes a job of tensors in memory: a loaded checkpoint's, or the caller's own. */
#include "base/device_name.h"
#include "base/dtype.h"
#include "base/geometry.h"
#include "base/sized.h"
#include "device/device.h"
#include "model/checkpoint.h"
#include "plan/component.h"
#include "write/job.h"
#include "write/retag.h"
#include "write/ties.h"

#include <string.h>

static maploc_status take_tags(ml_write_job *job, const ml_retag *retag, maploc_error *error) {
    if (retag->map.form > ML_MAP_DICT)
        return ml_fail(error, MAPLOC_ERROR_UNSUPPORTED,
                       "a save takes no callback and no policy of memory as its map_location; give "
                       "none, a device, or a dict such as cuda:1=cuda:0");
    if (!(job->tags = ML_NEW(&job->arena, const char *, job->count))) return ml_fail_memory(error);
    for (size_t i = 0; i < job->count; i++) {
        maploc_device device = job->tensors[i].device;
        ml_tag tag = ml_tag_of_device(device);
        if (device.type != MAPLOC_DEVICE_META)
            tag =
                retag->map.form == ML_MAP_SAVED ? (ml_tag){"cpu"} : ml_retag_apply(retag, tag.text);
        ML_TRY(ml_write_set_tag(job, i, tag.text, error));
    }
    return MAPLOC_OK;
}

/* `tensors` are the job's own: its `count` named ones, then their dependents. */
static maploc_status save(ml_write_job *job, maploc_tensor *tensors, size_t count, maploc_map map,
                          const ml_facts *facts, maploc_error *error) {
    job->tensors = tensors;
    ml_retag retag;
    maploc_status status = ml_retag_read(&retag, map, facts, error);
    if (status == MAPLOC_OK) status = take_tags(job, &retag, error);
    ml_retag_free(&retag);
    ML_TRY(status);
    if (job->output.format == MAPLOC_OUTPUT_TORCH) {
        ml_work work;
        ML_TRY(ml_find_ties(tensors, count, &job->arena, &work, error));
        job->buffers = work.buffers;
        job->buffer_count = work.buffer_count;
    }
    return ml_write(job, error);
}

maploc_status ml_save_checkpoint(ml_write_job *job, const maploc_checkpoint *model, maploc_map map,
                                 const ml_facts *facts, maploc_error *error) {
    const ml_plan *plan = model->plan;
    maploc_tensor *tensors = ML_NEW(&job->arena, maploc_tensor, plan->tensor_count);
    maploc_quantization *quantizations =
        ML_NEW(&job->arena, maploc_quantization, plan->tensor_count - plan->named_count);
    if (!tensors || !quantizations) return ml_fail_memory(error);
    for (size_t i = 0; i < plan->tensor_count; i++) tensors[i] = model->tensors[i];
    ml_link_dependents(plan, tensors, quantizations);
    job->catalog = plan->catalog;
    job->count = plan->named_count;
    return save(job, tensors, plan->tensor_count, map, facts, error);
}

static maploc_status refuse(const char *why, maploc_error *error) {
    return ml_fail(error, MAPLOC_ERROR_ARGUMENT, "%s", why);
}

static maploc_status take_shape(maploc_tensor *tensor, ml_arena *arena, maploc_error *error) {
    if (tensor->ndim > 0 && !tensor->shape) return refuse("its shape is NULL", error);
    bool sound = true;
    if (!tensor->stride) {
        int64_t *stride = ML_NEW(arena, int64_t, tensor->ndim);
        if (!stride) return ml_fail_memory(error);
        sound = ml_row_major_strides(tensor->ndim, tensor->shape, stride);
        tensor->stride = stride;
    }
    return sound && ml_tensor_measure(tensor)
               ? MAPLOC_OK
               : refuse("its shape or its strides are negative, or impossibly large", error);
}

static maploc_status take_own(const maploc_own_tensor *own, maploc_tensor *tensor, ml_arena *arena,
                              maploc_error *error) {
    if (!own->name) return refuse("its name is NULL", error);
    *tensor = (maploc_tensor){.name = own->name,
                              .name_length = strlen(own->name),
                              .dtype = own->dtype,
                              .device = own->device.type ? own->device : maploc_cpu(),
                              .ndim = own->ndim,
                              .shape = own->shape,
                              .stride = own->stride,
                              .saved = ""};
    ml_dtype_kind kind = ml_dtype_kind_of(own->dtype);
    if (kind == ML_KIND_NONE || kind == ML_KIND_QUANTIZED)
        return refuse("its dtype is unset, unknown or quantized; give its integers and its scales "
                      "as tensors of their own",
                      error);
    ML_TRY(take_shape(tensor, arena, error));
    ML_TRY(ml_device_normalize(&tensor->device, error));
    ML_TRY(ml_device_resolve(&tensor->device, error));
    if (tensor->numel == 0) return MAPLOC_OK;
    tensor->data = (void *)own->data;
    return own->data && (uintptr_t)own->data % maploc_dtype_size(own->dtype) == 0
               ? MAPLOC_OK
               : refuse("its data is NULL, or not on a multiple of its element size", error);
}

maploc_status ml_save_own(ml_write_job *job, const maploc_own_tensor *given, size_t count,
                          maploc_map map, const ml_facts *facts, maploc_error *error) {
    const size_t first_size = ML_SIZE_THROUGH(maploc_own_tensor, stride);
    maploc_tensor *tensors = ML_NEW(&job->arena, maploc_tensor, count);
    if (!tensors) return ml_fail_memory(error);
    for (size_t i = 0; i < count; i++) {
        maploc_own_tensor own = {0};
        const char *next = (const char *)given + i * (given->size ? given->size : first_size);
        maploc_status status =
            ml_sized_read(next, &own, sizeof own, first_size, "maploc_own_tensor", error);
        if (status == MAPLOC_OK) status = take_own(&own, &tensors[i], &job->arena, error);
        tensors[i].storage = i;
        if (status == MAPLOC_OK) continue;
        ml_error_prepend(error, "tensor %zu, \"%.300s\": ", i, own.name ? own.name : "");
        return status;
    }
    job->count = count;
    return save(job, tensors, count, map, facts, error);
}
