#include "fuzz/exercise.h"

#include <maploc/object.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_TOUCHED_BYTES = 1 << 20,
    MOST_VISITED_VALUES = 2000
};

const maploc_options unverified = {.size = sizeof unverified, .verify = MAPLOC_VERIFY_OFF};

void broken(const char *condition, const char *file, int line) {
    fprintf(stderr, "%s:%d: broken: %s\n", file, line, condition);
    abort();
}

void require_outcome(const void *result, const maploc_error *error) {
    REQUIRE((result != NULL) == (error->code == MAPLOC_OK));
    REQUIRE((result != NULL) == (error->message[0] == '\0'));
    for (const char *at = error->message; *at; at++) REQUIRE((unsigned char)*at >= ' ');
}

static void touch(const maploc_tensor *tensor, size_t *budget) {
    REQUIRE(tensor->name[tensor->name_length] == '\0' && maploc_dtype_size(tensor->dtype) > 0);
    if (tensor->device.type == MAPLOC_DEVICE_META || tensor->nbytes > *budget) return;
    *budget -= tensor->nbytes;
    uint32_t crc;
    REQUIRE(maploc_digest(tensor, &crc, NULL) == MAPLOC_OK);
}

/* An allocation of its exact size for each block, so that the sanitizer sees its ends. */
static void *allocate(maploc_device device, size_t nbytes, size_t alignment, void *user) {
    void *data;
    return posix_memalign(&data, alignment, nbytes) == 0 ? data : NULL;
}

static void release(maploc_device device, void *data, size_t nbytes, void *user) {
    free(data);
}

static maploc_options with_allocator(maploc_options options) {
    options.allocate = allocate;
    options.release = release;
    return options;
}

maploc_checkpoint *load_and_touch(const maploc_index *index, const maploc_options *options) {
    maploc_options ours = with_allocator(*options);
    maploc_error error;
    maploc_checkpoint *model = maploc_load_index(index, maploc_map_string("cpu"), &ours, &error);
    require_outcome(model, &error);
    size_t budget = MOST_TOUCHED_BYTES;
    for (size_t i = 0; i < maploc_tensor_count(model); i++) {
        const maploc_tensor *tensor = maploc_tensor_at(model, i);
        touch(tensor, &budget);
        if (!tensor->quantization || !tensor->quantization->scales) continue;
        touch(tensor->quantization->scales, &budget);
        touch(tensor->quantization->zero_points, &budget);
    }
    return model;
}

/* The close comes in mid-load, if there is much left to read. */
static void start_and_touch(const maploc_index *index) {
    maploc_error error;
    maploc_options options = with_allocator(unverified);
    maploc_plan *plan = maploc_plan_new(index, maploc_map_string("cpu"), &options, &error);
    maploc_checkpoint *model = plan ? maploc_start(plan, &error) : NULL;
    require_outcome(model, &error);
    maploc_plan_free(plan);
    const maploc_tensor *last = maploc_tensor_at(model, maploc_tensor_count(model) - 1);
    if (last) {
        last = maploc_wait_tensor(model, last->name, &error);
        require_outcome(last, &error);
    }
    if (last) touch(last, &(size_t){MOST_TOUCHED_BYTES});
    maploc_close(model);
}

static void visit_values(const maploc_value *root) {
    static const maploc_value *queue[MOST_VISITED_VALUES + 2];
    size_t count = 1, budget = MOST_TOUCHED_BYTES;
    queue[0] = root;
    for (size_t at = 0; at < count; at++) {
        const maploc_value *value = queue[at];
        size_t length;
        const char *text = maploc_value_text(value, &length);
        REQUIRE(!text || text[length] == '\0');
        if (text && at < 20) maploc_value_find(root, text);
        if (maploc_value_array(value)) touch(maploc_value_array(value), &budget);
        for (size_t i = 0; i < maploc_value_count(value) && count < MOST_VISITED_VALUES; i++) {
            REQUIRE((queue[count++] = maploc_value_at(value, i)) != NULL);
            queue[count++] = maploc_value_key(value, i);
        }
    }
}

static void load_with(const maploc_index *index, bool slices) {
    maploc_policy *policy = maploc_policy_new();
    maploc_policy_cast(policy, "", slices ? MAPLOC_FLOAT64 : MAPLOC_FLOAT16, MAPLOC_OPTIONAL);
    if (slices) {
        maploc_policy_slice(policy, "*t", -1, MAPLOC_OPTIONAL);
        maploc_policy_rank(policy, 1, 2);
    } else {
        maploc_policy_contiguous(policy, "", MAPLOC_OPTIONAL);
    }
    maploc_options options = unverified;
    options.policy = policy;
    options.max_expanded_bytes = MOST_TOUCHED_BYTES;
    maploc_close(load_and_touch(index, &options));
    maploc_policy_free(policy);
}

static void check(const maploc_index *index) {
    const uint64_t gpu_bytes[] = {1000, 3000};
    maploc_options options = unverified;
    options.machine = &(maploc_machine){.gpu_count = 2, .gpu_bytes = gpu_bytes};
    maploc_error error;
    maploc_report *report =
        maploc_check(index, maploc_map_none(), maploc_cuda(0), &options, &error);
    require_outcome(report, &error);
    maploc_report_free(report);
    report = maploc_check(index, maploc_map_string("cuda:*=cpu"), maploc_cpu(), &options, &error);
    require_outcome(report, &error);
    maploc_report_free(report);
    maploc_plan *plan = maploc_plan_new(index, maploc_map_string("auto"), &options, &error);
    require_outcome(plan, &error);
    for (int gpu = 0; gpu < 2; gpu++)
        REQUIRE(maploc_plan_bytes(plan, maploc_cuda(gpu)) <= gpu_bytes[gpu]);
    maploc_plan_free(plan);
}

/* A binding trusts that each input is an earlier step, and each storage one of the list. */
static void read_object(const maploc_index *index) {
    if (!maploc_index_has_object(index)) return;
    maploc_error error;
    maploc_object *object = maploc_read_object(index, &unverified, &error);
    require_outcome(object, &error);
    if (!object) return;
    REQUIRE(object->root < object->step_count);
    for (size_t at = 0; at < object->step_count; at++) {
        const maploc_step *step = &object->steps[at];
        if (step->kind == MAPLOC_STEP_STORAGE)
            REQUIRE(step->as.stored->position < maploc_index_tensor_count(object->storages));
        for (size_t i = 0; step->kind >= MAPLOC_STEP_TUPLE && i < step->count; i++)
            REQUIRE(step->as.inputs[i] < at &&
                    object->steps[step->as.inputs[i]].kind < MAPLOC_STEP_ADD_ITEMS);
    }
    maploc_close(load_and_touch(object->storages, &unverified));
    maploc_object_free(object);
}

void exercise(maploc_index *index) {
    if (!index) return;
    visit_values(maploc_index_get(index, ""));
    visit_values(maploc_index_metadata(index));
    check(index);
    read_object(index);
    maploc_close(load_and_touch(index, &unverified));
    maploc_close(
        load_and_touch(index, &(maploc_options){.mmap = true, .verify = MAPLOC_VERIFY_ALWAYS}));
    start_and_touch(index);
    load_with(index, false);
    load_with(index, true);
    maploc_index_close(index);
}
