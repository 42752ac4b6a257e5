#include "listing/listing.h"

#include "arithmetic.h"
#include "listing/views.h"

#include <stdlib.h>
#include <string.h>

const char *listed_device(const listed_tensor *listed) {
    return *listed->device_name.text ? listed->device_name.text : listed->tensor->saved;
}

listed_tensor **listing_sorted(const listing *list, int (*compare)(const void *, const void *)) {
    listed_tensor **sorted = allocate(list->count, sizeof *sorted);
    for (size_t i = 0; i < list->count; i++) sorted[i] = &list->tensors[i];
    qsort(sorted, list->count, sizeof *sorted, compare);
    return sorted;
}

/* The shorter name first, so that cuda:10 follows cuda:9. */
static int compare_devices(const listed_tensor *a, const listed_tensor *b) {
    const char *first = listed_device(a), *second = listed_device(b);
    int order = ORDER(strlen(first), strlen(second));
    return order ? order : strcmp(first, second);
}

static int compare_places(const void *left, const void *right) {
    const listed_tensor *a = *(listed_tensor *const *)left, *b = *(listed_tensor *const *)right;
    int order = compare_devices(a, b);
    if (!order) order = ORDER(a->tensor->storage, b->tensor->storage);
    return order ? order : ORDER(first_byte(a->tensor), first_byte(b->tensor));
}

static void total_devices(listing *list) {
    listed_tensor **sorted = listing_sorted(list, compare_places);
    list->devices = allocate(list->count, sizeof *list->devices);
    uint64_t counted = 0; /* the end of what is counted of the current storage */
    for (size_t i = 0; i < list->count; i++) {
        const maploc_tensor *tensor = sorted[i]->tensor;
        bool new_device = i == 0 || compare_devices(sorted[i - 1], sorted[i]) != 0;
        if (new_device) list->devices[list->device_count++].first = sorted[i];
        if (new_device || sorted[i - 1]->tensor->storage != tensor->storage) counted = 0;
        device_total *total = &list->devices[list->device_count - 1];
        total->tensor_count++;
        uint64_t start = first_byte(tensor), end = add_capped(start, span_bytes(tensor));
        if (end <= counted) continue;
        total->nbytes = add_capped(total->nbytes, end - (start > counted ? start : counted));
        counted = end;
    }
    free(sorted);
}

static listing new_listing(command_set source, size_t count) {
    return (listing){
        .source = source, .count = count, .tensors = allocate(count, sizeof(listed_tensor))};
}

static listed_tensor list_tensor(const maploc_tensor *tensor) {
    return (listed_tensor){.tensor = tensor, .device_name = maploc_device_name(tensor->device)};
}

static bool same_name(const maploc_tensor *a, const maploc_tensor *b) {
    return a->name_length == b->name_length && memcmp(a->name, b->name, a->name_length) == 0;
}

listing list_index(const maploc_index *index, const maploc_plan *choice) {
    listing list = new_listing(INSPECT, maploc_index_tensor_count(index));
    list.count = 0;
    for (size_t i = 0; i < maploc_index_tensor_count(index); i++) {
        const maploc_tensor *saved = maploc_index_tensor_at(index, i);
        const maploc_tensor *wanted = choice ? maploc_plan_tensor_at(choice, list.count) : saved;
        if (wanted && same_name(saved, wanted)) list.tensors[list.count++] = list_tensor(saved);
    }
    total_devices(&list);
    return list;
}

listing list_plan(const maploc_plan *plan) {
    listing list = new_listing(PLAN, maploc_plan_tensor_count(plan));
    list.plan = plan;
    for (size_t i = 0; i < list.count; i++)
        list.tensors[i] = list_tensor(maploc_plan_tensor_at(plan, i));
    total_devices(&list);
    return list;
}

listing list_checkpoint(const maploc_checkpoint *model) {
    listing list = new_listing(LOAD, maploc_tensor_count(model));
    for (size_t i = 0; i < list.count; i++)
        list.tensors[i] = list_tensor(maploc_tensor_at(model, i));
    total_devices(&list);
    return list;
}

void listing_free(listing *list) {
    free(list->tensors);
    free(list->devices);
}
