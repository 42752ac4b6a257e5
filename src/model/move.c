#include "model/move.h"

#include "base/checked.h"
#include "base/dtype.h"
#include "base/geometry.h"
#include "base/pages.h"
#include "device/device.h"
#include "plan/component.h"

#include <stdlib.h>

#define LARGEST_SHARED_COPY ML_MIB

/* A tensor, and the addresses of its elements. */
typedef struct extent {
    maploc_tensor *tensor;
    const unsigned char *start, *end;
    const unsigned char *storage_start;
    size_t storage, buffer; /* that it moves to */
} extent;

typedef struct move {
    maploc_checkpoint *model;
    maploc_device device;
    ml_arena arena;
    ml_positions chosen;
    extent *extents; /* room for every tensor */
    size_t count;
    ml_work work;
    ml_piece *runs; /* one for each buffer */
} move;

static extent extent_of(maploc_tensor *tensor) {
    const unsigned char *start = tensor->data;
    return (extent){.tensor = tensor,
                    .start = start,
                    .end = start ? start + ml_tensor_span_bytes(tensor) : NULL};
}

static int compare_addresses(const void *left, const void *right) {
    return ml_order((uintptr_t)((const extent *)left)->start,
                    (uintptr_t)((const extent *)right)->start);
}

static int compare_storages(const void *left, const void *right) {
    int order =
        ml_order(((const extent *)left)->tensor->storage, ((const extent *)right)->tensor->storage);
    return order ? order : compare_addresses(left, right);
}

static int compare_storage_starts(const void *left, const void *right) {
    const extent *a = left, *b = right;
    int order = ml_order((uintptr_t)a->storage_start, (uintptr_t)b->storage_start);
    return order ? order : compare_storages(left, right);
}

static maploc_status choose(move *m, const char *component, maploc_error *error) {
    ML_TRY(ml_plan_component(m->model->plan, component, &m->chosen, error));
    size_t total = m->chosen.count;
    m->extents = ML_NEW(&m->arena, extent, m->model->plan->tensor_count);
    m->work.buffers = ML_NEW(&m->arena, ml_buffer, total);
    m->runs = ML_NEW(&m->arena, ml_piece, total);
    if (!m->extents || !m->work.buffers || !m->runs) return ml_fail_memory(error);
    for (size_t i = 0; i < total; i++) {
        maploc_tensor *tensor = &m->model->tensors[m->chosen.items[i]];
        if (maploc_device_equal(tensor->device, m->device)) continue;
        ML_TRY(ml_tensor_require_data(tensor, error));
        m->extents[m->count++] = extent_of(tensor);
    }
    return MAPLOC_OK;
}

static bool continues_storage(const extent *moved) {
    return moved[-1].start && moved[-1].tensor->storage == moved->tensor->storage;
}

/* A storage moves from the first byte that one of its moving tensors has, or from just before it,
 * so that views with wider elements stay aligned. */
static void find_storage_starts(move *m) {
    qsort(m->extents, m->count, sizeof *m->extents, compare_storages);
    for (size_t first = 0, end = 0; first < m->count; first = end) {
        size_t alignment = 1;
        do alignment = ml_max(alignment, maploc_dtype_size(m->extents[end].tensor->dtype));
        while (++end < m->count && continues_storage(&m->extents[end]));
        const unsigned char *start = m->extents[first].start;
        if (start) start -= (uintptr_t)start % alignment;
        for (size_t i = first; i < end; i++) m->extents[i].storage_start = start;
    }
    qsort(m->extents, m->count, sizeof *m->extents, compare_storage_starts);
}

/* Small neighbours in one slab of a GPU leave it in one copy, and keep their distance. */
static bool shares_copy(const ml_buffer *buffer, const extent *moved) {
    const maploc_tensor *tensor = moved->tensor;
    uint64_t distance = (uintptr_t)moved->storage_start - (uintptr_t)buffer->pieces->origin.memory;
    return tensor->device.type == MAPLOC_DEVICE_CUDA && tensor->internal &&
           tensor->internal == moved[-1].tensor->internal &&
           distance ==
               ml_round_up(buffer->nbytes, ml_backend_of(tensor->device)->granularity.alignment) &&
           (uintptr_t)moved->end - (uintptr_t)buffer->pieces->origin.memory <= LARGEST_SHARED_COPY;
}

static void make_buffers(move *m) {
    ml_buffer *buffer = NULL;
    for (size_t i = 0; i < m->count; i++) {
        extent *moved = &m->extents[i];
        const maploc_tensor *tensor = moved->tensor;
        bool same_storage = buffer && moved[-1].tensor->storage == tensor->storage &&
                            moved[-1].storage_start == moved->storage_start;
        if (!same_storage && !(buffer && shares_copy(buffer, moved))) {
            ml_piece *run = &m->runs[m->work.buffer_count];
            *run = ml_run_of_memory(moved->storage_start, 0, tensor->device);
            buffer = &m->work.buffers[m->work.buffer_count++];
            *buffer = (ml_buffer){
                .pieces = run, .piece_count = 1, .device = m->device, .name = tensor->name};
            if (moved->start && m->device.type != MAPLOC_DEVICE_META)
                buffer->destination = ML_TO_SLAB;
        }
        buffer->nbytes = ml_max(buffer->nbytes,
                                (uintptr_t)moved->end - (uintptr_t)buffer->pieces->origin.memory);
        moved->buffer = m->work.buffer_count - 1;
        m->runs[moved->buffer].count = buffer->nbytes;
        moved->storage = same_storage ? moved[-1].storage : m->model->storage_count + i;
    }
}

static bool has_pages_to_discard(const ml_memory *memory) {
    return memory && memory->kind == ML_MEMORY_OWN && memory->owner.type == MAPLOC_DEVICE_CPU &&
           memory->nbytes >= ML_SMALLEST_PAGED_BYTES && atomic_load(&memory->loans) == 0;
}

static void commit(move *m, const ml_buffer_data *landings) {
    ml_memory *unused = NULL;
    for (size_t i = 0; i < m->count; i++) {
        const extent *moved = &m->extents[i];
        maploc_tensor *tensor = moved->tensor;
        ml_memory *before = tensor->internal;
        ml_buffer_data landing = landings[moved->buffer];
        if (landing.data) {
            size_t nbytes = (size_t)(moved->start - moved->storage_start);
            tensor->offset = (int64_t)(nbytes / maploc_dtype_size(tensor->dtype) *
                                       ml_dtype_packing(tensor->dtype));
            landing.data +=
                moved->storage_start - (const unsigned char *)m->runs[moved->buffer].origin.memory;
        }
        tensor->storage = moved->storage;
        tensor->device = m->device;
        tensor->rule = "moved";
        tensor->fallback_reason = tensor->unmapped_reason = NULL;
        tensor->mapped = false;
        ml_tensor_land(tensor, &landing);
        ml_memory_drop(before, &unused);
    }
    ml_memory_free_list(unused);
    m->model->storage_count += m->count;
}

/* Gives back the pages of host slabs that no tensor uses any more. `extents` is spare room. */
static void discard_unused_pages(const maploc_checkpoint *model, extent *extents) {
    size_t count = 0;
    for (size_t i = 0; i < model->plan->tensor_count; i++)
        if (has_pages_to_discard(model->tensors[i].internal))
            extents[count++] = extent_of(&model->tensors[i]);
    qsort(extents, count, sizeof *extents, compare_addresses);
    for (size_t at = 0; at < count;) {
        const ml_memory *memory = extents[at].tensor->internal;
        unsigned char *slab = memory->data;
        size_t used = 0;
        for (; at < count && extents[at].tensor->internal == memory; at++) {
            size_t start = (size_t)(extents[at].start - slab);
            if (start > used) ml_pages_discard(slab + used, start - used);
            used = ml_max(used, (size_t)(extents[at].end - slab));
        }
        ml_pages_discard(slab + used, memory->nbytes - used);
    }
}

static maploc_status run(move *m, const char *component, const maploc_options *options,
                         maploc_error *error) {
    ML_TRY(choose(m, component, error));
    find_storage_starts(m);
    make_buffers(m);
    ml_allocation allocation;
    ML_TRY(ml_copy_buffers(&m->work, options, &m->arena, &allocation, error));
    commit(m, allocation.buffers);
    ml_allocation_free(&allocation);
    if (m->count > 0) discard_unused_pages(m->model, m->extents);
    return MAPLOC_OK;
}

maploc_status ml_checkpoint_move(maploc_checkpoint *model, const char *component,
                                 maploc_device device, const maploc_options *options,
                                 maploc_error *error) {
    move m = {.model = model, .device = device};
    maploc_status status = run(&m, component, options, error);
    free(m.chosen.items);
    ml_arena_free(&m.arena);
    return status;
}
