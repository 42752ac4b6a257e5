#include "scan/scan.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void reading_begin(reading *work, request *asked) {
    work->start = now();
    progress_begin(&work->bar, &asked->options);
    /* Without one, each window starts threads of its own. */
    asked->options.workspace = maploc_workspace_new(&asked->options, NULL);
}

void reading_end(reading *work, request *asked) {
    maploc_workspace_free(asked->options.workspace);
    asked->options.workspace = NULL;
    progress_end(&work->bar, &asked->options);
    asked->seconds += now() - work->start;
}

maploc_plan *plan_to_read(const request *asked, const maploc_index *index, maploc_error *error) {
    static const maploc_machine without_gpus = {.size = sizeof without_gpus};
    maploc_options options = asked->options;
    options.policy = asked->policy;
    options.machine = &without_gpus;
    if (asked->names_devices) maploc_policy_fallback(asked->policy, maploc_meta());
    return maploc_plan_new(index, maploc_map_device(maploc_meta()), &options, error);
}

bool has_values(const maploc_tensor *planned) {
    return planned->numel == 0 || strcmp(planned->rule, "saved on meta") != 0;
}

static bool is_by_channel(const maploc_tensor *tensor) {
    return tensor->quantization && tensor->quantization->axis >= 0 && tensor->numel > 0 &&
           has_values(tensor);
}

static bool fits_channels(const maploc_tensor *tensor, const maploc_tensor *factors) {
    size_t axis = (size_t)tensor->quantization->axis;
    return axis < tensor->ndim && number_count(factors) == (uint64_t)tensor->shape[axis] &&
           kind_of(factors->dtype) != COMPLEX && !factors->quantization && has_values(factors);
}

/* `factors` has the scales and the zero points of each of the `owners`. */
static bool read_channels(const maploc_plan *plan, const maploc_tensor *const *factors,
                          decoder *const *owners, size_t count, maploc_error *error) {
    maploc_cursor *cursor = maploc_cursor_new(plan, factors, 2 * count, 0, error);
    for (size_t parts; cursor && !maploc_cursor_next(cursor, &parts, error) && parts > 0;) {
        for (size_t i = 0; i < parts; i++) {
            const maploc_part *part = maploc_cursor_part_at(cursor, i);
            decoder *owner = owners[part->position / 2], plain = {.tensor = part->tensor};
            double **table = part->position % 2 ? &owner->zero_points : &owner->scales;
            if (!*table) *table = allocate(number_count(part->tensor), sizeof **table);
            numbers some = numbers_of_part(&plain, part);
            decode(&some, *table + some.first);
        }
    }
    maploc_cursor_free(cursor);
    return error->code == MAPLOC_OK;
}

static bool prepare_decoders(scan *walk, const maploc_plan *plan, maploc_error *error) {
    const maploc_tensor **factors = allocate(2 * walk->count, sizeof *factors);
    decoder **owners = allocate(walk->count, sizeof *owners);
    size_t count = 0;
    bool good = true;
    for (size_t i = 0; good && i < walk->count; i++) {
        const maploc_tensor *tensor = walk->decoders[i].tensor;
        if (!is_by_channel(tensor)) continue;
        factors[2 * count] = tensor->quantization->scales;
        factors[2 * count + 1] = tensor->quantization->zero_points;
        good = fits_channels(tensor, factors[2 * count]) &&
               fits_channels(tensor, factors[2 * count + 1]);
        owners[count++] = &walk->decoders[i];
        if (good) continue;
        *error = (maploc_error){.code = MAPLOC_ERROR_CORRUPT};
        snprintf(error->message, sizeof error->message,
                 "tensor \"%.200s\" does not have one scale and zero point per channel; leave it "
                 "out with --exclude",
                 tensor->name);
    }
    if (good && count > 0) good = read_channels(plan, factors, owners, count, error);
    free(owners);
    free(factors);
    return good;
}

bool scan_begin(scan *walk, const maploc_plan *plan, const maploc_tensor *const *tensors,
                size_t count, size_t window_bytes, maploc_error *error) {
    *walk = (scan){.count = count, .decoders = allocate(count, sizeof(decoder))};
    for (size_t i = 0; i < count; i++) walk->decoders[i].tensor = tensors[i];
    walk->cursor = maploc_cursor_new(plan, tensors, count, window_bytes, error);
    return walk->cursor && prepare_decoders(walk, plan, error);
}

bool scan_next_window(scan *walk, maploc_error *error) {
    walk->next_part = 0;
    return !maploc_cursor_next(walk->cursor, &walk->part_count, error) && walk->part_count > 0;
}

bool scan_has_numbers(scan *walk) {
    while (walk->left.count == 0 && walk->next_part < walk->part_count) {
        const maploc_part *part = maploc_cursor_part_at(walk->cursor, walk->next_part++);
        walk->position = part->position;
        walk->left = numbers_of_part(&walk->decoders[part->position], part);
    }
    return walk->left.count > 0;
}

void scan_end(scan *walk) {
    for (size_t i = 0; i < walk->count; i++) {
        free(walk->decoders[i].scales);
        free(walk->decoders[i].zero_points);
    }
    free(walk->decoders);
    maploc_cursor_free(walk->cursor);
}
