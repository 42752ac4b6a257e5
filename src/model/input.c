#include "model/input.h"

#include "device/device.h"
#include "plan/component.h"

#include <stdlib.h>

static maploc_status find_witness(const maploc_checkpoint *model, const ml_positions *chosen,
                                  const maploc_tensor **witness, maploc_error *error) {
    const maploc_tensor *first = NULL;
    for (size_t i = 0; i < chosen->count && chosen->items[i] < model->plan->named_count; i++) {
        const maploc_tensor *tensor = &model->tensors[chosen->items[i]];
        if (!first) first = tensor;
        if (maploc_device_equal(tensor->device, first->device)) continue;
        return ml_fail(error, MAPLOC_ERROR_SPREAD,
                       "the weights are spread over several devices: \"%.300s\" is on %s and "
                       "\"%.300s\" on %s. Ask about one component, load with a single device as "
                       "map_location, or move the model with maploc_move",
                       first->name, maploc_device_name(first->device).text, tensor->name,
                       maploc_device_name(tensor->device).text);
    }
    *witness = first;
    return first ? MAPLOC_OK
                 : ml_fail(error, MAPLOC_ERROR_NOT_FOUND,
                           "no tensor is loaded, so there is no device");
}

maploc_status ml_component_witness(const maploc_checkpoint *model, const char *component,
                                   const maploc_tensor **witness, maploc_error *error) {
    ml_positions chosen = {0};
    maploc_status status = ml_plan_component(model->plan, component, &chosen, error);
    if (status == MAPLOC_OK) status = find_witness(model, &chosen, witness, error);
    free(chosen.items);
    return status;
}

maploc_status ml_input_check(const maploc_tensor *witness, maploc_device input,
                             maploc_error *error) {
    if (maploc_device_equal(witness->device, input)) return MAPLOC_OK;
    maploc_device_text ours = maploc_device_name(witness->device),
                       theirs = maploc_device_name(input);
    ml_error_set(
        error, MAPLOC_ERROR_MISMATCH,
        "the input is on %s, but tensor \"%.300s\" is on %s. Load with map_location \"%s\", "
        "move the model to %s with maploc_move, or move the input to %s with "
        "maploc_copy_input",
        theirs.text, witness->name, ours.text, theirs.text, theirs.text, ours.text);
    error->device = input;
    return MAPLOC_ERROR_MISMATCH;
}

typedef struct owned_buffer {
    maploc_buffer buffer;
    ml_memory *memory;
} owned_buffer;

static maploc_status fill(owned_buffer *copy, const void *input, maploc_error *error) {
    maploc_device from;
    ML_TRY(ml_device_of_pointer(NULL, input, copy->buffer.device, &from, error));
    ml_piece run = ml_run_of_memory(input, copy->buffer.nbytes, from);
    ml_buffer buffer = {.pieces = &run,
                        .piece_count = 1,
                        .destination = ML_TO_SLAB,
                        .device = copy->buffer.device,
                        .nbytes = run.count,
                        .name = "(input)"};
    maploc_workspace workspace;
    const maploc_options options = {.size = sizeof options, .workspace = &workspace};
    ml_workspace_init(&workspace, ML_WORKSPACE_FOR_INPUT, &options);
    ml_arena arena = {0};
    ml_allocation allocation;
    maploc_status status = ml_copy_buffers(&(ml_work){.buffers = &buffer, .buffer_count = 1},
                                           &options, &arena, &allocation, error);
    ml_arena_free(&arena);
    ml_workspace_end(&workspace);
    if (status != MAPLOC_OK) return status;
    copy->buffer.data = allocation.buffers->data;
    copy->memory = allocation.buffers->memory;
    ml_retain(&copy->memory->shared);
    ml_allocation_free(&allocation);
    return MAPLOC_OK;
}

maploc_status ml_input_copy(const maploc_tensor *witness, const void *input, size_t nbytes,
                            maploc_buffer **copy, maploc_error *error) {
    if (witness->device.type == MAPLOC_DEVICE_META)
        return ml_fail(error, MAPLOC_ERROR_MISMATCH,
                       "the model is on meta, which holds no data; load it to cpu or a GPU");
    owned_buffer *owned = calloc(1, sizeof *owned);
    if (!owned) return ml_fail_memory(error);
    owned->buffer = (maploc_buffer){.nbytes = nbytes, .device = witness->device};
    maploc_status status = nbytes ? fill(owned, input, error) : MAPLOC_OK;
    if (status == MAPLOC_OK)
        *copy = &owned->buffer;
    else
        free(owned);
    return status;
}

void ml_input_free(maploc_buffer *copy) {
    if (copy) ml_memory_release(((owned_buffer *)copy)->memory);
    free(copy);
}
