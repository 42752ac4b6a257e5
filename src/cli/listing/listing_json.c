/* Prints a listing as JSON. */
#include "listing/listing_output.h"
#include "output/json.h"

#include <inttypes.h>
#include <string.h>

static void print_quantization(const maploc_quantization *quantization) {
    fputs(", \"quantization\": {", stdout);
    if (quantization->axis >= 0) {
        printf("\"axis\": %" PRId32 "}", quantization->axis);
        return;
    }
    fputs("\"scale\": ", stdout);
    print_json_float(stdout, quantization->scale);
    printf(", \"zero_point\": %" PRId64 "}", quantization->zero_point);
}

static void print_source_names(const maploc_tensor *tensor) {
    fputs(", \"sources\": [", stdout);
    for (size_t i = 0; i < tensor->source_count; i++) {
        if (i > 0) fputs(", ", stdout);
        print_json_string(stdout, tensor->sources[i]);
    }
    putchar(']');
}

void begin_json_tensor(const maploc_tensor *tensor) {
    fputs("{\"name\": ", stdout);
    print_json_text(stdout, tensor->name, tensor->name_length);
    printf(", \"dtype\": \"%s\", \"shape\": ", maploc_dtype_name(tensor->dtype));
    print_json_integers(stdout, tensor->shape, tensor->ndim);
}

static void print_tensor(const listed_tensor *listed) {
    const maploc_tensor *tensor = listed->tensor;
    begin_json_tensor(tensor);
    fputs(", \"stride\": ", stdout);
    print_json_integers(stdout, tensor->stride, tensor->ndim);
    printf(", \"offset\": %" PRId64 ", \"storage\": %zu, \"bytes\": %zu", tensor->offset,
           tensor->storage, tensor->nbytes);
    print_json_member(stdout, "saved", tensor->saved);
    print_json_member(stdout, "device", listed_device(listed));
    printf(", \"verified\": %s, \"mapped\": %s", bool_name(tensor->verified),
           bool_name(tensor->mapped));
    if (listed->has_digest) printf(", \"crc32\": \"%08" PRIx32 "\"", listed->digest);
    if (tensor->saved_name && strcmp(tensor->saved_name, tensor->name) != 0)
        print_json_member(stdout, "saved_name", tensor->saved_name);
    if (tensor->source_count > 0) print_source_names(tensor);
    print_json_member(stdout, "layer_class", tensor->layer_class);
    print_json_member(stdout, "rule", tensor->rule);
    print_json_member(stdout, "fallback_reason", tensor->fallback_reason);
    print_json_member(stdout, "unmapped_reason", tensor->unmapped_reason);
    if (tensor->quantization) print_quantization(tensor->quantization);
    putchar('}');
}

static void print_device(const listing *list, const device_total *total) {
    fputs("{\"device\": ", stdout);
    print_json_string(stdout, listed_device(total->first));
    printf(", \"tensors\": %zu, \"bytes\": %" PRIu64, total->tensor_count, total->nbytes);
    if (list->plan)
        printf(", \"planned_bytes\": %" PRIu64,
               maploc_plan_bytes(list->plan, total->first->tensor->device));
    putchar('}');
}

void print_listing_members(const listing *list) {
    fputs(",\n \"devices\": [", stdout);
    for (size_t i = 0; i < list->device_count; i++) {
        print_json_next_line(stdout, i);
        print_device(list, &list->devices[i]);
    }
    fputs("],\n \"tensors\": [", stdout);
    for (size_t i = 0; i < list->count; i++) {
        print_json_next_line(stdout, i);
        print_tensor(&list->tensors[i]);
    }
    putchar(']');
}
