#include "model/move.h"

#include "base/checked.h"
#include "base/device_name.h"
#include "base/dtype.h"
#include "base/geometry.h"
#include "device/device.h"
#include "plan/component.h"

#include <stdlib.h>

#define LARGEST_SHARED_COPY ML_MIB

/* A tensor, and the addresses of its elements. */
typedef struct extent {
    maploc_tensor *tensor;
    const unsigned char *start, *end;
    const unsigned char *storage_start, *storage_end; /* what moves of its storage */
    size_t storage, buffer;                           /* that it moves to */
} extent;

typedef struct move {
    maploc_checkpoint *model;
    maploc_device device;
    const maploc_options *options;
    ml_arena arena;
    ml_positions chosen;
    extent *extents; /* of the tensors that move */
    ml_hold *holds;  /* for each of them: the new one, and after the commit the old */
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

static maploc_status allocate_arrays(move *m, size_t count, maploc_error *error) {
    m->extents = ML_NEW(&m->arena, extent, count);
    m->holds = ML_NEW(&m->arena, ml_hold, count);
    m->work.buffers = ML_NEW(&m->arena, ml_buffer, count);
    m->runs = ML_NEW(&m->arena, ml_piece, count);
    return m->extents && m->holds && m->work.buffers && m->runs ? MAPLOC_OK : ml_fail_memory(error);
}

static maploc_status choose(move *m, const char *component, maploc_error *error) {
    ML_TRY(ml_plan_component(m->model->plan, component, &m->chosen, error));
    size_t total = m->chosen.count;
    ML_TRY(allocate_arrays(m, total, error));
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

/* Only the part of a storage that its moving tensors cover is copied. Its start is rounded down to
 * their widest element, so that all of them stay aligned. */
static void find_storage_bounds(move *m) {
    qsort(m->extents, m->count, sizeof *m->extents, compare_storages);
    for (size_t first = 0, end = 0; first < m->count; first = end) {
        size_t alignment = 1;
        do alignment = ml_max(alignment, maploc_dtype_size(m->extents[end].tensor->dtype));
        while (++end < m->count && continues_storage(&m->extents[end]));
        const unsigned char *start = m->extents[first].start;
        if (start) start -= (uintptr_t)start % alignment;
        const unsigned char *last = start;
        for (size_t i = first; start && i < end; i++)
            if (m->extents[i].end > last) last = m->extents[i].end;
        for (size_t i = first; i < end; i++) {
            m->extents[i].storage_start = start;
            m->extents[i].storage_end = last;
        }
    }
    qsort(m->extents, m->count, sizeof *m->extents, compare_storage_starts);
}

static const struct ml_usage *allocation_of(const extent *moved) {
    return moved->start ? ((const ml_hold *)moved->tensor->internal)->usage : NULL;
}

/* Small neighbours in one slab of a GPU leave it in one copy, and keep their distance. */
static bool shares_copy(const ml_buffer *buffer, const extent *moved) {
    const maploc_tensor *tensor = moved->tensor;
    uint64_t distance = (uintptr_t)moved->storage_start - (uintptr_t)buffer->pieces->origin.memory;
    return ml_is_gpu(tensor->device) && allocation_of(moved) &&
           allocation_of(moved) == allocation_of(moved - 1) &&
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
        bool may_share = buffer && !m->options->separate_storages;
        if (!same_storage && !(may_share && shares_copy(buffer, moved))) {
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

/* The last step that can fail. */
static maploc_status take_holds(move *m, const ml_buffer_data *filled, maploc_error *error) {
    for (size_t i = 0; i < m->count; i++) {
        const extent *moved = &m->extents[i];
        const ml_buffer_data *to = &filled[moved->buffer];
        const unsigned char *copied = m->runs[moved->buffer].origin.memory;
        ml_hold *hold = &m->holds[i];
        if (to->data) hold->data = to->data + (moved->storage_start - copied);
        hold->nbytes = (uintptr_t)moved->storage_end - (uintptr_t)moved->storage_start;
        if (!ml_hold_take(hold, to->memory)) return ml_fail_memory(error);
    }
    return MAPLOC_OK;
}

static void commit(move *m) {
    for (size_t i = 0; i < m->count; i++) {
        const extent *moved = &m->extents[i];
        maploc_tensor *tensor = moved->tensor;
        size_t skipped = (uintptr_t)moved->start - (uintptr_t)moved->storage_start;
        if (m->holds[i].data)
            tensor->offset = (int64_t)(skipped / maploc_dtype_size(tensor->dtype) *
                                       ml_dtype_packing(tensor->dtype));
        else if (moved->start) /* meta keeps the offset, so the storage keeps its size */
            m->holds[i].nbytes = ((const ml_hold *)tensor->internal)->nbytes;
        tensor->storage = moved->storage;
        /* Whoever moves off a GPU wants its memory back, and waits for it anyway. */
        if (ml_is_gpu(tensor->device)) ml_input_slabs_drop(&m->model->input_slabs);
        tensor->device = m->device;
        tensor->rule = "moved";
        tensor->fallback_reason = tensor->unmapped_reason = NULL;
        tensor->mapped = false;
        ml_hold *hold = tensor->internal, before = *hold;
        *hold = m->holds[i];
        m->holds[i] = before;
        ml_tensor_attach(tensor);
    }
    m->model->storage_count += m->count;
}

static maploc_status run(move *m, const char *component, maploc_error *error) {
    ML_TRY(choose(m, component, error));
    find_storage_bounds(m);
    make_buffers(m);
    ml_allocation allocation;
    ML_TRY(ml_copy_buffers(&m->work, m->options, &m->arena, &allocation, error));
    maploc_status status = take_holds(m, allocation.buffers, error);
    if (status == MAPLOC_OK) commit(m);
    ml_holds_drop(m->holds, m->count);
    ml_allocation_free(&allocation);
    return status;
}

maploc_status ml_checkpoint_move(maploc_checkpoint *model, const char *component,
                                 maploc_device device, const maploc_options *options,
                                 maploc_error *error) {
    move m = {.model = model, .device = device, .options = options};
    maploc_status status = run(&m, component, error);
    free(m.chosen.items);
    ml_arena_free(&m.arena);
    return status;
}
