#include "model/checkpoint.h"

#include "base/geometry.h"
#include "base/pages.h"
#include "device/device.h"
#include "plan/component.h"
#include "plan/work/pack.h"
#include "transfer/chunks.h"
#include "transfer/transfer.h"

#include <stdlib.h>
#include <string.h>

void ml_tensor_attach(maploc_tensor *tensor) {
    const ml_hold *hold = tensor->internal;
    tensor->data = hold->data && tensor->numel ? hold->data + ml_tensor_offset_bytes(tensor) : NULL;
}

maploc_status ml_tensor_require_data(const maploc_tensor *tensor, maploc_error *error) {
    if (!tensor) return ml_fail(error, MAPLOC_ERROR_ARGUMENT, "the tensor is NULL");
    if (tensor->data || tensor->numel == 0) return MAPLOC_OK;
    return ml_fail(
        error, MAPLOC_ERROR_ARGUMENT, "tensor \"%.300s\" has no data: %s", tensor->name,
        tensor->device.type == MAPLOC_DEVICE_META
            ? "it is on meta; load it from a file that has its values, to cpu or a GPU"
            : "it is from an index or a plan; take it from a loaded checkpoint, and after "
              "maploc_start wait for it");
}

ml_piece ml_run_of_memory(const void *data, size_t nbytes, maploc_device device) {
    return (ml_piece){.origin = {.memory = data, .device = device},
                      .conversion = ML_PLAIN_BYTES,
                      .count = nbytes};
}

maploc_status ml_copy_buffers(ml_work *work, const maploc_options *options, ml_arena *arena,
                              ml_allocation *allocation, maploc_error *error) {
    ml_granularities granularities = ml_device_granularities();
    ML_TRY(ml_pack(work, options, &granularities, arena, error));
    ML_TRY(ml_allocate(work, options, allocation, error));
    maploc_status status = ml_fill(work, allocation->buffers, options, error);
    if (status != MAPLOC_OK) ml_allocation_free(allocation);
    return status;
}

/* A plan may have been made for another machine. */
static maploc_status require_devices(const ml_plan *plan, maploc_error *error) {
    for (size_t i = 0; i < plan->device_count; i++) {
        maploc_device device = plan->devices[i].device;
        ML_TRY(ml_device_resolve(&device, error));
    }
    return MAPLOC_OK;
}

static maploc_status allocate_or_fall_back(maploc_checkpoint *model, const maploc_options *options,
                                           ml_load *load, maploc_error *error) {
    ml_allocation *allocation = &load->allocation;
    for (;;) {
        ML_TRY(require_devices(model->plan, error));
        ML_TRY(ml_open_chunks(&model->plan->work, options, &load->arena, &load->work, error));
        maploc_status status = ml_allocate(&load->work, options, allocation, error);
        if (status == MAPLOC_OK || allocation->full.type == MAPLOC_DEVICE_UNSET) return status;
        ml_plan *again = NULL;
        ML_TRY(ml_plan_retry(model->plan, allocation->full, allocation->granted, &again, error));
        if (!again) return status;
        ml_plan_release(model->plan);
        model->plan = again;
        ml_arena_free(&load->arena); /* the new plan opens its own chunks */
        ml_error_clear(error);
    }
}

/* The tensors and their holds share one allocation. */
static size_t array_bytes(const ml_plan *plan) {
    return plan->tensor_count * (sizeof(maploc_tensor) + sizeof(ml_hold));
}

static maploc_status copy_tensors(maploc_checkpoint *model, maploc_error *error) {
    const ml_plan *plan = model->plan;
    model->quantizations =
        calloc(plan->tensor_count - plan->named_count + 1, sizeof *model->quantizations);
    if (!model->quantizations) return ml_fail_memory(error);
    model->tensors = ml_zeroed_allocate(array_bytes(plan));
    if (!model->tensors) return ml_fail_memory(error);
    model->holds = (ml_hold *)(model->tensors + plan->tensor_count);
    for (size_t i = 0; i < plan->tensor_count; i++) model->tensors[i] = plan->tensors[i];
    ml_link_dependents(plan, model->tensors, model->quantizations);
    model->storage_count = plan->work.buffer_count;
    return MAPLOC_OK;
}

/* A plan that uses the catalog's names has its positions too, so a plain load needs no table. */
static bool keeps_positions(const ml_plan *plan) {
    return plan->names == &plan->catalog->names;
}

static maploc_status index_origins(maploc_checkpoint *model, maploc_error *error) {
    const ml_plan *plan = model->plan;
    if (keeps_positions(plan)) return MAPLOC_OK;
    if (!ml_table_reserve(&model->by_origin, plan->named_count)) return ml_fail_memory(error);
    for (size_t i = 0; i < plan->named_count; i++)
        ml_table_add(&model->by_origin, &plan->tensors[i].internal, sizeof(void *), i);
    return MAPLOC_OK;
}

const maploc_tensor *ml_checkpoint_tensor_from(const maploc_checkpoint *model, const void *origin,
                                               size_t entry) {
    const ml_plan *plan = model->plan;
    size_t position =
        keeps_positions(plan) ? entry : ml_table_find(&model->by_origin, &origin, sizeof origin);
    bool found = position < plan->named_count && plan->tensors[position].internal == origin;
    return found ? &model->tensors[position] : NULL;
}

/* Whether a chunk has a CRC is known only once it is opened. */
static maploc_status note_missing_crcs(maploc_checkpoint *model, const ml_work *opened,
                                       maploc_error *error) {
    const ml_plan *plan = model->plan;
    if (opened->buffers == plan->work.buffers) return MAPLOC_OK;
    model->lacks_crc = calloc(plan->tensor_count, sizeof *model->lacks_crc);
    if (!model->lacks_crc) return ml_fail_memory(error);
    for (size_t i = 0; i < plan->tensor_count; i++) {
        const ml_buffer *buffer = &opened->buffers[plan->tensors[i].storage];
        for (size_t j = 0; buffer->destination != ML_TO_NOWHERE && j < buffer->piece_count; j++) {
            const ml_record *record = buffer->pieces[j].origin.record;
            model->lacks_crc[i] |= !record->crc;
        }
    }
    return MAPLOC_OK;
}

static maploc_status allocate(maploc_checkpoint *model, const maploc_options *options,
                              ml_load *load, maploc_error *error) {
    ML_TRY(allocate_or_fall_back(model, options, load, error));
    ML_TRY(copy_tensors(model, error));
    ML_TRY(index_origins(model, error));
    ML_TRY(note_missing_crcs(model, &load->work, error));
    for (size_t i = 0; i < model->plan->tensor_count; i++) {
        maploc_tensor *tensor = &model->tensors[i];
        const ml_buffer *buffer = &load->work.buffers[tensor->storage];
        const ml_buffer_data *place = &load->allocation.buffers[tensor->storage];
        ml_hold *hold = &model->holds[i];
        *hold = (ml_hold){.data = place->data, .nbytes = buffer->nbytes};
        if (!ml_hold_take(hold, place->memory)) return ml_fail_memory(error);
        tensor->internal = hold;
        tensor->mapped = buffer->destination == ML_TO_MAPPING;
    }
    return MAPLOC_OK;
}

/* Frees the load, and after a failure the checkpoint too. */
static maploc_status end_load(ml_load *load, maploc_checkpoint **model, maploc_status status) {
    ml_load_free(load);
    if (status == MAPLOC_OK) return MAPLOC_OK;
    ml_checkpoint_free(*model);
    *model = NULL;
    return status;
}

maploc_status ml_checkpoint_allocate(ml_plan *plan, const maploc_options *options, ml_load *load,
                                     maploc_checkpoint **model, maploc_error *error) {
    *load = (ml_load){0};
    *model = calloc(1, sizeof **model);
    if (!*model) return ml_fail_memory(error);
    ml_retain(&plan->shared);
    (*model)->plan = plan;
    (*model)->input_slabs = (ml_input_slabs){.lock = PTHREAD_MUTEX_INITIALIZER};
    maploc_status status = allocate(*model, options, load, error);
    return status == MAPLOC_OK ? MAPLOC_OK : end_load(load, model, status);
}

void ml_checkpoint_hand_out(maploc_checkpoint *model, const ml_load *load, size_t position) {
    maploc_tensor *tensor = &model->tensors[position];
    ml_tensor_attach(tensor);
    tensor->verified = load->allocation.buffers[tensor->storage].verified;
}

void ml_load_free(ml_load *load) {
    ml_allocation_free(&load->allocation);
    ml_arena_free(&load->arena);
}

maploc_status ml_checkpoint_load(ml_plan *plan, const maploc_options *options,
                                 maploc_checkpoint **model, maploc_error *error) {
    ml_load load;
    ML_TRY(ml_checkpoint_allocate(plan, options, &load, model, error));
    maploc_status status = ml_fill(&load.work, load.allocation.buffers, options, error);
    for (size_t i = 0; status == MAPLOC_OK && i < (*model)->plan->tensor_count; i++)
        ml_checkpoint_hand_out(*model, &load, i);
    return end_load(&load, model, status);
}

void ml_checkpoint_free(maploc_checkpoint *model) {
    if (!model) return;
    if (model->tensors) {
        ml_holds_drop(model->holds, model->plan->tensor_count);
        ml_zeroed_free(model->tensors, array_bytes(model->plan));
    }
    ml_input_slabs_drop(&model->input_slabs);
    ml_table_free(&model->by_origin);
    ml_plan_release(model->plan);
    free(model->quantizations);
    free(model->lacks_crc);
    free(model);
}
