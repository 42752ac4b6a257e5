#include "transfer/memory.h"

#include "base/dtype.h"
#include "base/error.h"
#include "base/text.h"
#include "device/device.h"
#include "source/mapping.h"
#include "transfer/work.h"

#include <stdlib.h>

static void free_data(const ml_memory *memory) {
    const ml_backend *backend = ml_backend_of(memory->owner);
    switch (memory->kind) {
    case ML_MEMORY_OWN: backend->release(memory->data, memory->nbytes); break;
    case ML_MEMORY_PINNED: backend->copier->unpin(memory->data); break;
    case ML_MEMORY_MAPPED: ml_source_unmap(memory->data, memory->nbytes); break;
    case ML_MEMORY_CALLERS:
        if (memory->release)
            memory->release(memory->owner, memory->data, memory->nbytes, memory->user);
    }
}

/* The device that a thread must have entered to allocate or free it. */
static maploc_device device_to_enter(const ml_memory *memory) {
    return memory->kind == ML_MEMORY_CALLERS ? maploc_cpu() : memory->owner;
}

/* Frees the data of all in the list that need the same device as its first. */
static maploc_status free_on_device(void *list, maploc_error *error) {
    (void)error;
    maploc_device device = device_to_enter(list);
    for (ml_memory *memory = list; memory; memory = memory->next) {
        if (!memory->data || !maploc_device_equal(device_to_enter(memory), device)) continue;
        free_data(memory);
        memory->data = NULL;
    }
    return MAPLOC_OK;
}

void ml_memory_drop(ml_memory *memory, ml_memory **unused) {
    if (!memory || !ml_release(&memory->shared)) return;
    memory->next = *unused;
    *unused = memory;
}

void ml_memory_free_list(ml_memory *unused) {
    while (unused) {
        ml_memory *memory = unused;
        if (memory->data)
            ml_on_device_always(ml_workspace_pool(memory->workspace), device_to_enter(memory),
                                free_on_device, memory);
        unused = memory->next;
        ml_workspace_release(memory->workspace);
        free(memory);
    }
}

void ml_allocation_free(ml_allocation *allocation) {
    ml_memory *unused = NULL;
    for (size_t i = 0; allocation->memories && i < allocation->memory_count; i++)
        ml_memory_drop(allocation->memories[i], &unused);
    ml_memory_free_list(unused);
    free(allocation->memories);
    free(allocation->buffers);
    allocation->memories = NULL;
    allocation->buffers = NULL;
    allocation->memory_count = 0;
}

static maploc_status add_memory(ml_allocation *allocation, ml_memory_kind kind, maploc_device owner,
                                size_t nbytes, ml_memory **memory, maploc_error *error) {
    *memory = calloc(1, sizeof **memory);
    if (!*memory) return ml_fail_memory(error);
    (*memory)->kind = kind;
    (*memory)->owner = owner;
    (*memory)->nbytes = nbytes;
    allocation->memories[allocation->memory_count++] = *memory;
    return MAPLOC_OK;
}

static maploc_status ask_caller(const maploc_options *options, ml_memory *memory,
                                maploc_error *error) {
    size_t alignment = ml_backend_of(memory->owner)->granularity.alignment;
    memory->release = options->release;
    memory->user = options->allocator_user;
    memory->data = options->allocate(memory->owner, memory->nbytes, alignment, memory->user);
    if (!memory->data)
        return ml_fail(error, MAPLOC_ERROR_OUT_OF_MEMORY, "the caller's allocator gave NULL");
    if ((uintptr_t)memory->data % alignment != 0)
        return ml_fail(error, MAPLOC_ERROR_ARGUMENT,
                       "the caller's allocator must give memory on a multiple of %zu bytes",
                       alignment);
    return MAPLOC_OK;
}

/* The slabs of one device, from the first of them on. */
struct request {
    const ml_work *work;
    const maploc_options *options;
    ml_allocation *allocation;
    size_t first;
};

static void explain_refusal(const struct request *request, maploc_error *error) {
    const ml_work *work = request->work;
    ml_allocation *allocation = request->allocation;
    allocation->full = work->slabs[request->first].device;
    uint64_t needed = 0;
    for (size_t i = request->first; i < work->slab_count; i++) {
        if (!maploc_device_equal(work->slabs[i].device, allocation->full)) continue;
        needed += work->slabs[i].nbytes;
        if (allocation->memories[i]->data) allocation->granted += work->slabs[i].nbytes;
    }
    ml_error_prepend(error, "%s gave %s of the %s needed (",
                     maploc_device_name(allocation->full).text,
                     ml_size_name(allocation->granted).text, ml_size_name(needed).text);
    ml_error_append(error, "); free memory there, load a part or a smaller dtype, or %s",
                    ml_is_gpu(allocation->full) ? "use map_location \"auto\" or a fallback device"
                                                : "map the file");
    error->device = allocation->full;
}

static maploc_status allocate_on_device(void *context, maploc_error *error) {
    const struct request *request = context;
    const ml_work *work = request->work;
    for (size_t i = request->first; i < work->slab_count; i++) {
        if (!maploc_device_equal(work->slabs[i].device, work->slabs[request->first].device))
            continue;
        ml_memory *memory = request->allocation->memories[i];
        const ml_backend *backend = ml_backend_of(memory->owner);
        void *data = NULL;
        maploc_status status =
            memory->kind == ML_MEMORY_CALLERS  ? ask_caller(request->options, memory, error)
            : memory->kind == ML_MEMORY_PINNED ? backend->copier->pin(memory->nbytes, &data, error)
                                               : backend->allocate(memory->nbytes, &data, error);
        if (status != MAPLOC_OK) return status;
        if (data) memory->data = data;
    }
    return MAPLOC_OK;
}

/* Pinning takes a context, so it uses a GPU that gets one anyway where there is such. */
static maploc_status choose_pinning_gpu(const ml_work *work, maploc_device *gpu,
                                        maploc_error *error) {
    *gpu = ml_work_gpu(work);
    if (ml_is_gpu(*gpu)) return MAPLOC_OK;
    *gpu = ml_gpu(MAPLOC_CURRENT_GPU);
    maploc_status status = ml_device_resolve(gpu, error);
    if (status != MAPLOC_OK) ml_error_prepend(error, "pinned memory needs a GPU, and ");
    return status;
}

static maploc_status allocate_slabs(const ml_work *work, const maploc_options *options,
                                    ml_allocation *allocation, maploc_error *error) {
    maploc_workspace *workspace = options->workspace;
    maploc_device pinning_gpu = {MAPLOC_DEVICE_UNSET, 0};
    for (size_t i = 0; i < work->slab_count; i++) {
        const ml_slab *slab = &work->slabs[i];
        bool pinned = options->pinned && slab->device.type == MAPLOC_DEVICE_CPU;
        if (pinned && pinning_gpu.type == MAPLOC_DEVICE_UNSET)
            ML_TRY(choose_pinning_gpu(work, &pinning_gpu, error));
        ml_memory_kind kind = options->allocate ? ML_MEMORY_CALLERS
                              : pinned          ? ML_MEMORY_PINNED
                                                : ML_MEMORY_OWN;
        ml_memory *memory;
        ML_TRY(add_memory(allocation, kind, pinned ? pinning_gpu : slab->device, slab->nbytes,
                          &memory, error));
        if (!workspace || workspace->kind != ML_WORKSPACE_KEPT) continue;
        ml_retain(&workspace->shared);
        memory->workspace = workspace;
    }
    for (size_t i = 0; i < work->slab_count; i++) {
        if (allocation->memories[i]->data) continue;
        struct request request = {work, options, allocation, i};
        maploc_device runner = device_to_enter(allocation->memories[i]);
        maploc_status status =
            ml_on_device(ml_workspace_pool(workspace), runner, allocate_on_device, &request, error);
        if (status == MAPLOC_OK) continue;
        /* A GPU can refuse even a context. No thread to ask it is another matter. */
        if (ml_is_gpu(runner) ? ml_device_refused(error) : status == MAPLOC_ERROR_OUT_OF_MEMORY)
            explain_refusal(&request, error);
        return status;
    }
    return MAPLOC_OK;
}

static maploc_status check_address(ml_pool *pool, const ml_buffer *buffer, maploc_error *error) {
    if (!ml_is_gpu(buffer->device)) return MAPLOC_OK;
    maploc_device found;
    ML_TRY(ml_device_of_pointer(pool, buffer->address, buffer->device, &found, error));
    if (maploc_device_equal(found, buffer->device)) return MAPLOC_OK;
    return ml_fail(
        error, MAPLOC_ERROR_MISMATCH,
        "the binding of \"%.300s\" says %s, and its pointer is on %s; correct its device",
        buffer->name, maploc_device_name(buffer->device).text, maploc_device_name(found).text);
}

/* `mapped` has the source of each of the allocation's mappings. */
static maploc_status locate_in_mapping(const ml_buffer *buffer, size_t first_mapping,
                                       const ml_source **mapped, ml_allocation *allocation,
                                       ml_buffer_data *place, maploc_error *error) {
    const ml_record *record = buffer->pieces->origin.record;
    const ml_source *source = record->source;
    place->data = (unsigned char *)source->memory;
    if (!place->data) {
        size_t at = allocation->memory_count;
        while (at > first_mapping && mapped[at - 1] != source) at--;
        if (at > first_mapping) {
            place->memory = allocation->memories[at - 1];
        } else {
            mapped[allocation->memory_count] = source;
            ML_TRY(add_memory(allocation, ML_MEMORY_MAPPED, maploc_cpu(), source->size,
                              &place->memory, error));
            ML_TRY(ml_source_map(source, &place->memory->data, error));
        }
        place->data = place->memory->data;
    }
    place->data +=
        record->offset + buffer->pieces->from * maploc_dtype_size(buffer->pieces->conversion.from);
    return MAPLOC_OK;
}

static maploc_status locate_buffers(ml_pool *pool, const ml_work *work, const ml_source **mapped,
                                    ml_allocation *allocation, maploc_error *error) {
    for (size_t i = 0; i < work->buffer_count; i++) {
        const ml_buffer *buffer = &work->buffers[i];
        ml_buffer_data *place = &allocation->buffers[i];
        if (buffer->destination == ML_TO_SLAB) {
            place->memory = allocation->memories[buffer->slab];
            place->data = (unsigned char *)place->memory->data + buffer->slab_offset;
        } else if (buffer->destination == ML_TO_CALLER) {
            ML_TRY(check_address(pool, buffer, error));
            place->data = buffer->address;
        } else if (buffer->destination == ML_TO_MAPPING) {
            ML_TRY(locate_in_mapping(buffer, work->slab_count, mapped, allocation, place, error));
        }
    }
    return MAPLOC_OK;
}

maploc_status ml_allocate(const ml_work *work, const maploc_options *options,
                          ml_allocation *allocation, maploc_error *error) {
    size_t most_memories = work->slab_count + (options->mmap ? work->buffer_count : 0) + 1;
    const ml_source **mapped = calloc(most_memories, sizeof *mapped);
    *allocation = (ml_allocation){.buffers = calloc(work->buffer_count + 1, sizeof(ml_buffer_data)),
                                  .memories = calloc(most_memories, sizeof(ml_memory *))};
    maploc_status status = mapped && allocation->buffers && allocation->memories
                               ? allocate_slabs(work, options, allocation, error)
                               : ml_fail_memory(error);
    if (status == MAPLOC_OK)
        status =
            locate_buffers(ml_workspace_pool(options->workspace), work, mapped, allocation, error);
    free(mapped);
    if (status != MAPLOC_OK) ml_allocation_free(allocation);
    return status;
}
