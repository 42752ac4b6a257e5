/* The device of a loaded model or of a part of it: asking, checking inputs, moving. */
#include "plan/component.h"
#include "api/require.h"
#include "base/device_name.h"
#include "base/sized.h"
#include "device/device.h"
#include "model/input.h"
#include "model/kept.h"
#include "model/move.h"

#include <stdlib.h>

static maploc_status weight_of(const maploc_checkpoint *model, const char *component,
                               const maploc_tensor **weight, maploc_error *error) {
    ML_TRY(ml_require_model(model, error));
    return ml_component_weight(model, component, weight, error);
}

maploc_status maploc_move(maploc_checkpoint *model, const char *component, maploc_device device,
                          const maploc_options *options, maploc_error *error) {
    maploc_error spare;
    error = ml_error_begin(error, &spare);
    maploc_options ours;
    ML_TRY(ml_require_model(model, error));
    ML_TRY(ml_options_read(options, &ours, error));
    ML_TRY(ml_device_resolve(&device, error));
    /* After a load that failed, what had arrived can still move. */
    if (maploc_finish(model, NULL) != MAPLOC_OK) ML_TRY(maploc_wait(model, component, error));
    return ml_checkpoint_move(model, component, device, &ours, error);
}

maploc_status maploc_component_positions(const maploc_checkpoint *model, const char *component,
                                         size_t *positions, size_t capacity, size_t *count,
                                         maploc_error *error) {
    maploc_error spare;
    error = ml_error_begin(error, &spare);
    ML_TRY(ml_require_model(model, error));
    if (!count || (!positions && capacity > 0))
        return ml_fail(error, MAPLOC_ERROR_ARGUMENT, "the place for the answer is NULL");
    ml_positions found = {0};
    maploc_status status = ml_plan_component(model->plan, component, &found, error);
    size_t named = 0; /* the scales and zero points that follow have no position */
    while (status == MAPLOC_OK && named < found.count &&
           found.items[named] < model->plan->named_count) {
        if (named < capacity) positions[named] = found.items[named];
        named++;
    }
    if (status == MAPLOC_OK) *count = named;
    free(found.items);
    return status;
}

maploc_status maploc_device_of(const maploc_checkpoint *model, const char *component,
                               maploc_device *device, maploc_error *error) {
    maploc_error spare;
    error = ml_error_begin(error, &spare);
    const maploc_tensor *weight;
    ML_TRY(weight_of(model, component, &weight, error));
    if (device) *device = weight->device;
    return MAPLOC_OK;
}

maploc_status maploc_check_input(const maploc_checkpoint *model, const char *component,
                                 maploc_device input, maploc_error *error) {
    maploc_error spare;
    error = ml_error_begin(error, &spare);
    const maploc_tensor *weight;
    ML_TRY(weight_of(model, component, &weight, error));
    ML_TRY(ml_device_normalize(&input, error));
    if (input.index == MAPLOC_CURRENT_GPU) ML_TRY(ml_device_resolve(&input, error));
    return ml_input_check(weight, input, error);
}

maploc_status maploc_check_pointer(const maploc_checkpoint *model, const char *component,
                                   const void *input, maploc_error *error) {
    maploc_error spare;
    error = ml_error_begin(error, &spare);
    const maploc_tensor *weight;
    maploc_device device;
    if (!input) return ml_fail(error, MAPLOC_ERROR_ARGUMENT, "the input is NULL");
    ML_TRY(weight_of(model, component, &weight, error));
    ML_TRY(ml_device_of_pointer(NULL, input, weight->device, &device, error));
    return ml_input_check(weight, device, error);
}

maploc_buffer *maploc_copy_input(const maploc_checkpoint *model, const char *component,
                                 const void *input, size_t nbytes, maploc_error *error) {
    maploc_error spare;
    error = ml_error_begin(error, &spare);
    const maploc_tensor *weight;
    maploc_buffer *copy = NULL;
    if (!input && nbytes)
        ml_error_set(error, MAPLOC_ERROR_ARGUMENT, "the input is NULL");
    else if (weight_of(model, component, &weight, error) == MAPLOC_OK)
        ml_input_copy(model, weight, input, nbytes, &copy, error);
    return copy;
}

void maploc_buffer_free(maploc_buffer *buffer) {
    ml_kept_free(buffer);
}
