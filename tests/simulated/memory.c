/* Device memory and page-locked memory. A device block is two mappings: the program gets an address
 * in one that allows no access, and the contents stand in the other. */
#include "simulated/machine.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define MIB ((size_t)1 << 20)

enum {
    ALIGNMENT = 256, /* all that cudaMalloc promises, so all that it gives */
    RUBBISH = 0xCD
};

static sim_block *blocks;

static size_t rounded(size_t nbytes) {
    size_t unit = nbytes > MIB ? 2 * MIB : 512;
    return (nbytes + unit - 1) / unit * unit;
}

static char *map(size_t nbytes, int access) {
    char *start =
        mmap(NULL, ALIGNMENT + nbytes, access, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) abort();
    return start + ALIGNMENT;
}

static void count_bytes(uint64_t *used, uint64_t *peak, size_t nbytes) {
    *used += nbytes;
    if (*used > *peak) *peak = *used;
}

static sim_block *add_block(int gpu, size_t nbytes) {
    sim_block *block = sim_zeroed(sizeof *block);
    *block = (sim_block){.next = blocks, .nbytes = nbytes, .gpu = gpu};
    block->bytes = map(nbytes, PROT_READ | PROT_WRITE);
    block->address = gpu == SIM_HOST ? block->bytes : map(nbytes, PROT_NONE);
    /* New memory is not zero. Only its start is spoilt, so that vast blocks cost nothing. */
    memset(block->bytes, RUBBISH, nbytes < 16384 ? nbytes : 16384);
    sim_state.blocks++;
    return blocks = block;
}

static void remove_block(sim_block *block) {
    sim_block **link = &blocks;
    while (*link != block) link = &(*link)->next;
    *link = block->next;
    munmap(block->bytes - ALIGNMENT, ALIGNMENT + block->nbytes);
    if (block->gpu == SIM_HOST) {
        sim_state.pinned_bytes -= block->nbytes;
    } else {
        munmap(block->address - ALIGNMENT, ALIGNMENT + block->nbytes);
        sim_state.gpus[block->gpu].used_bytes -= rounded(block->nbytes);
    }
    sim_state.blocks--;
    free(block);
}

void sim_forget_blocks(void) {
    while (blocks) remove_block(blocks);
}

sim_block *sim_block_at(const void *address) {
    sim_block *block = blocks;
    while (block && (uintptr_t)address - (uintptr_t)block->address >= block->nbytes)
        block = block->next;
    return block;
}

bool sim_is_pinned(const void *address) {
    sim_lock();
    const sim_block *block = sim_block_at(address);
    bool pinned = block && block->gpu == SIM_HOST;
    sim_unlock();
    return pinned;
}

static cudaError_t begin_allocation(const char *name, size_t nbytes) {
    cudaError_t result = sim_begin_unsafe(name);
    return nbytes == 0 ? sim_misuse(cudaErrorInvalidValue, "asks for zero bytes") : result;
}

static cudaError_t allocate(void **data, size_t nbytes) {
    sim_gpu *gpu = &sim_state.gpus[sim_current_gpu()];
    uint64_t room = gpu->total_bytes - gpu->used_bytes;
    if (nbytes > room || rounded(nbytes) > room) return cudaErrorMemoryAllocation;
    sim_block *block = add_block(sim_current_gpu(), nbytes);
    *data = block->address;
    gpu->asked_bytes += nbytes;
    count_bytes(&gpu->used_bytes, &gpu->peak_bytes, rounded(nbytes));
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **data, size_t nbytes) {
    cudaError_t result = begin_allocation("cudaMalloc", nbytes);
    return sim_end(result == cudaSuccess ? allocate(data, nbytes) : result);
}

cudaError_t cudaHostAlloc(void **data, size_t nbytes, unsigned flags) {
    cudaError_t result = begin_allocation("cudaHostAlloc", nbytes);
    if (result != cudaSuccess) return sim_end(result);
    sim_block *block = add_block(SIM_HOST, nbytes);
    block->portable = flags & cudaHostAllocPortable;
    block->pinned_by = sim_current_gpu();
    sim_state.pinnings++;
    *data = block->address;
    count_bytes(&sim_state.pinned_bytes, &sim_state.peak_pinned_bytes, nbytes);
    return sim_end(cudaSuccess);
}

static cudaError_t free_block(const char *name, void *data, bool on_host) {
    cudaError_t result = sim_begin_unsafe(name);
    if (!data || result == cudaErrorStreamCaptureUnsupported) return sim_end(result);
    sim_block *block = sim_block_at(data);
    if (!block || block->address != data || (block->gpu == SIM_HOST) != on_host)
        return sim_end(sim_misuse(cudaErrorInvalidValue, "not the start of such an allocation"));
    if (block->pending) sim_misuse(result, "copies are pending on this memory");
    sim_finish_work_of(block->pending ? SIM_HOST : block->gpu);
    remove_block(block);
    return sim_end(result);
}

cudaError_t cudaFree(void *data) {
    return free_block("cudaFree", data, false);
}

cudaError_t cudaFreeHost(void *data) {
    return free_block("cudaFreeHost", data, true);
}

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
    cudaError_t result = sim_begin_in_context("cudaMemGetInfo");
    if (result != cudaSuccess) return sim_end(result);
    const sim_gpu *gpu = &sim_state.gpus[sim_current_gpu()];
    *free_bytes = sim_machine.integrated ? 0 : gpu->total_bytes - gpu->used_bytes;
    *total_bytes = gpu->total_bytes;
    return sim_end(cudaSuccess);
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *data) {
    cudaError_t result = sim_begin_in_context("cudaPointerGetAttributes");
    if (result != cudaSuccess) return sim_end(result);
    const sim_block *block = sim_block_at(data);
    *attributes = (struct cudaPointerAttributes){.type = cudaMemoryTypeUnregistered,
                                                 .device = cudaInvalidDeviceId};
    if (block) {
        attributes->type = block->gpu == SIM_HOST ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
        attributes->device = block->gpu == SIM_HOST ? block->pinned_by : block->gpu;
    }
    return sim_end(cudaSuccess);
}
