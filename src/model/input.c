#include "model/input.h"

#include "device/device.h"
#include "model/kept.h"
#include "plan/component.h"
#include "transfer/transfer.h"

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

static maploc_status fill(const maploc_buffer *copy, const void *input,
                          const maploc_options *options, maploc_error *error) {
    maploc_device from;
    ML_TRY(ml_device_of_pointer(&options->workspace->pool, input, copy->device, &from, error));
    ml_piece run = ml_run_of_memory(input, copy->nbytes, from);
    ml_buffer buffer = {.pieces = &run,
                        .piece_count = 1,
                        .destination = ML_TO_CALLER,
                        .device = copy->device,
                        .nbytes = copy->nbytes,
                        .address = copy->data,
                        .name = "(input)"};
    return ml_fill(&(ml_work){.buffers = &buffer, .buffer_count = 1},
                   &(ml_buffer_data){.data = copy->data}, options, error);
}

maploc_status ml_input_copy(const maploc_checkpoint *model, const maploc_tensor *weight,
                            const void *input, size_t nbytes, maploc_buffer **copy,
                            maploc_error *error) {
    if (weight->device.type == MAPLOC_DEVICE_META)
        return ml_fail(error, MAPLOC_ERROR_MISMATCH,
                       "the model is on meta, which holds no data; load it to cpu or a GPU");
    maploc_workspace workspace;
    const maploc_options options = {.size = sizeof options, .workspace = &workspace};
    ml_workspace_init(&workspace, ML_WORKSPACE_FOR_INPUT, &options);
    /* They have a lock of their own, so a const checkpoint may change them. */
    ml_input_slabs *slabs = (ml_input_slabs *)&model->input_slabs;
    maploc_buffer *made = NULL;
    maploc_status status =
        ml_input_slabs_take(slabs, weight->device, nbytes, &options, &made, error);
    if (status == MAPLOC_OK && nbytes) status = fill(made, input, &options, error);
    ml_workspace_end(&workspace);
    if (status == MAPLOC_OK)
        *copy = made;
    else
        ml_kept_free(made);
    return status;
}
