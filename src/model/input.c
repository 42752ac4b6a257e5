#include "model/input.h"

#include "device/device.h"
#include "model/kept.h"
#include "plan/component.h"

#include <stdlib.h>

static maploc_status find_first_weight(const maploc_checkpoint *model, const ml_positions *chosen,
                                       const maploc_tensor **weight, maploc_error *error) {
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
    *weight = first;
    return first ? MAPLOC_OK
                 : ml_fail(error, MAPLOC_ERROR_NOT_FOUND,
                           "no tensor is loaded, so there is no device");
}

maploc_status ml_component_weight(const maploc_checkpoint *model, const char *component,
                                  const maploc_tensor **weight, maploc_error *error) {
    ml_positions chosen = {0};
    maploc_status status = ml_plan_component(model->plan, component, &chosen, error);
    if (status == MAPLOC_OK) status = find_first_weight(model, &chosen, weight, error);
    free(chosen.items);
    return status;
}

maploc_status ml_input_check(const maploc_tensor *weight, maploc_device input,
                             maploc_error *error) {
    if (maploc_device_equal(weight->device, input)) return MAPLOC_OK;
    maploc_device_text ours = maploc_device_name(weight->device),
                       theirs = maploc_device_name(input);
    ml_error_set(
        error, MAPLOC_ERROR_MISMATCH,
        "the input is on %s, but tensor \"%.300s\" is on %s. Load with map_location \"%s\", "
        "move the model to %s with maploc_move, or move the input to %s with "
        "maploc_copy_input",
        theirs.text, weight->name, ours.text, theirs.text, theirs.text, ours.text);
    error->device = input;
    return MAPLOC_ERROR_MISMATCH;
}

static maploc_status fill(const void *input, size_t nbytes, maploc_device device, ml_hold *hold,
                          maploc_error *error) {
    maploc_device from;
    ML_TRY(ml_device_of_pointer(NULL, input, device, &from, error));
    ml_piece run = ml_run_of_memory(input, nbytes, from);
    ml_buffer buffer = {.pieces = &run,
                        .piece_count = 1,
                        .destination = ML_TO_SLAB,
                        .device = device,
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
    *hold = (ml_hold){.data = allocation.buffers->data, .nbytes = nbytes};
    bool taken = ml_hold_take(hold, allocation.buffers->memory);
    ml_allocation_free(&allocation);
    return taken ? MAPLOC_OK : ml_fail_memory(error);
}

maploc_status ml_input_copy(const maploc_tensor *weight, const void *input, size_t nbytes,
                            maploc_buffer **copy, maploc_error *error) {
    if (weight->device.type == MAPLOC_DEVICE_META)
        return ml_fail(error, MAPLOC_ERROR_MISMATCH,
                       "the model is on meta, which holds no data; load it to cpu or a GPU");
    ml_hold hold = {0};
    if (nbytes) ML_TRY(fill(input, nbytes, weight->device, &hold, error));
    maploc_status status = ml_kept_new(&hold, weight->device, copy, error);
    ml_holds_drop(&hold, 1);
    return status;
}
