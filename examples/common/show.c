#include "show.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    MAX_GPUS = 8,
    NAME_WIDTH = 23
};

int show_usage(const char *program, const char *arguments) {
    fprintf(stderr, "usage: %s %s\n", program, arguments);
    return 2;
}

int show_error(const maploc_error *error) {
    fprintf(stderr, "%s\n", error->message);
    return 1;
}

/* Names and tags come from the file, which must not steer the terminal. */
static void show_text(const char *text, int width) {
    for (; *text; text++, width--) putchar(*text >= ' ' && *text <= '~' ? *text : '?');
    for (; width > 0; width--) putchar(' ');
}

static void show_tensor(const maploc_tensor *tensor) {
    printf("  ");
    show_text(tensor->name, NAME_WIDTH);
    printf(" %-9s", maploc_dtype_name(tensor->dtype));
    show_text(tensor->saved, 6);
    printf(" -> %-8s", maploc_device_name(tensor->device).text);
}

void show_plan(const char *path, maploc_map map, const maploc_policy *policy, int gpus) {
    uint64_t gpu_bytes[MAX_GPUS];
    for (int i = 0; i < MAX_GPUS; i++) gpu_bytes[i] = UINT64_C(8) << 30;
    maploc_machine machine = {.size = sizeof machine, .gpu_count = gpus, .gpu_bytes = gpu_bytes};
    maploc_options options = MAPLOC_OPTIONS_INIT;
    options.machine = &machine;
    options.policy = policy;

    maploc_error error;
    maploc_index *index = maploc_open(path, NULL, &error);
    maploc_plan *plan = index ? maploc_plan_new(index, map, &options, &error) : NULL;
    printf("Plan for %d assumed GPU%s:\n", gpus, gpus == 1 ? "" : "s");
    if (!plan) printf("  %s\n", error.message);
    for (size_t i = 0; i < maploc_plan_tensor_count(plan); i++) {
        const maploc_tensor *tensor = maploc_plan_tensor_at(plan, i);
        show_tensor(tensor);
        show_text(tensor->rule, 0);
        printf("\n");
    }
    maploc_plan_free(plan);
    maploc_index_close(index);
}

void show_model(const maploc_checkpoint *model) {
    printf("Loaded:\n");
    for (size_t i = 0; i < maploc_tensor_count(model); i++) {
        const maploc_tensor *tensor = maploc_tensor_at(model, i);
        uint32_t crc32;
        show_tensor(tensor);
        if (maploc_digest(tensor, &crc32, NULL) == MAPLOC_OK) printf("crc32 %08" PRIx32, crc32);
        if (tensor->fallback_reason) {
            printf("  fell back: ");
            show_text(tensor->fallback_reason, 0); /* it may quote a tag */
        }
        printf("\n");
    }
}
