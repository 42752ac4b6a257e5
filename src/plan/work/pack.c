#include "plan/work/pack.h"

#include "base/checked.h"
#include "base/table.h"
#include "base/vector.h"

#include <stdlib.h>

#define SLAB_BYTES (64 * ML_MIB)
#define ALONE_FROM (16 * ML_MIB)

/* Where a buffer's bytes come from. Sources count from 1 in order of appearance, so that the
 * layout does not depend on addresses; loaded memory is source 0. */
typedef struct origin_key {
    size_t source;
    uint64_t position;
    size_t buffer;
} origin_key;

typedef struct packer {
    const maploc_options *options;
    const ml_granularities *granularities;
    ML_VECTOR(origin_key) order;
    ml_table sources;
    ML_VECTOR(ml_slab) slabs;
    ML_VECTOR(size_t) open; /* for each device, the slab that takes its next small buffer */
} packer;

static bool stands_alone(uint64_t nbytes, const maploc_options *options) {
    return options->separate_storages || nbytes >= ALONE_FROM;
}

/* Rounds up as the device's allocator does. With separate_storages, the caller's allocator gets
 * many small requests and pools them in its own way, so those are only aligned. */
static uint64_t slab_bytes(uint64_t nbytes, const maploc_options *options,
                           const ml_granularity *granularity) {
    bool paged = granularity->page_bytes && nbytes > granularity->small_bytes &&
                 !(options->separate_storages && options->allocate);
    return ml_round_up(nbytes, paged ? granularity->page_bytes : granularity->alignment);
}

uint64_t ml_footprint(uint64_t nbytes, const maploc_options *options,
                      const ml_granularity *granularity) {
    return stands_alone(nbytes, options) ? slab_bytes(nbytes, options, granularity)
                                         : ml_round_up(nbytes, granularity->alignment);
}

uint64_t ml_full_slabs_below(uint64_t nbytes, const ml_granularity *granularity) {
    uint64_t page = granularity->page_bytes;
    if (!page || nbytes <= granularity->small_bytes) return nbytes - 1;
    return ml_max((nbytes - 1) / page * page, granularity->small_bytes);
}

static int compare_origins(const void *left, const void *right) {
    const origin_key *a = left, *b = right;
    if (a->source != b->source) return ml_order(a->source, b->source);
    return a->position != b->position ? ml_order(a->position, b->position)
                                      : ml_order(a->buffer, b->buffer);
}

static uint64_t position_of(const ml_piece *piece) {
    const ml_record *record = piece->origin.record;
    uint64_t skipped = piece->from * maploc_dtype_size(piece->conversion.from);
    if (!record) return (uintptr_t)piece->origin.memory + skipped;
    return record->offset + ml_min(skipped, record->stored_size);
}

static bool order_buffers(packer *pack, const ml_work *work) {
    if (!ML_RESERVE(&pack->order, work->buffer_count)) return false;
    const ml_source *source = NULL;
    size_t number = 0;
    bool sorted = true;
    for (size_t i = 0; i < work->buffer_count; i++) {
        if (work->buffers[i].destination != ML_TO_SLAB) continue;
        const ml_piece *first = work->buffers[i].pieces;
        const ml_record *record = first->origin.record;
        if (record && record->source != source) {
            source = record->source;
            number = ml_table_add(&pack->sources, &record->source, sizeof record->source,
                                  pack->sources.count + 1);
            if (number == ML_NOT_FOUND) return false;
        }
        origin_key *key = &pack->order.items[pack->order.count++];
        *key = (origin_key){record ? number : 0, position_of(first), i};
        sorted &= key == pack->order.items || compare_origins(key - 1, key) < 0;
    }
    if (!sorted) qsort(pack->order.items, pack->order.count, sizeof(origin_key), compare_origins);
    return true;
}

static size_t *open_slab_of(packer *pack, maploc_device device) {
    for (size_t i = 0; i < pack->open.count; i++)
        if (maploc_device_equal(pack->slabs.items[pack->open.items[i]].device, device))
            return &pack->open.items[i];
    return NULL;
}

static bool pack_buffer(packer *pack, ml_buffer *buffer) {
    bool in_slabs = ml_is_gpu(buffer->device) || pack->options->pinned || pack->options->allocate;
    bool alone = in_slabs && stands_alone(buffer->nbytes, pack->options);
    uint64_t nbytes = ml_round_up(
        buffer->nbytes, ml_granularity_of(pack->granularities, buffer->device)->alignment);
    size_t *open = alone ? NULL : open_slab_of(pack, buffer->device);
    if (open && (!in_slabs || pack->slabs.items[*open].nbytes + nbytes <= SLAB_BYTES)) {
        buffer->slab = *open;
    } else {
        buffer->slab = pack->slabs.count;
        if (!ML_PUSH(&pack->slabs, (ml_slab){buffer->device, 0})) return false;
        if (open)
            *open = buffer->slab;
        else if (!alone && !ML_PUSH(&pack->open, buffer->slab))
            return false;
    }
    ml_slab *slab = &pack->slabs.items[buffer->slab];
    buffer->slab_offset = slab->nbytes;
    slab->nbytes = ml_add_saturating(slab->nbytes, nbytes);
    return true;
}

static bool pack_all(packer *pack, ml_work *work, ml_arena *arena) {
    if (!order_buffers(pack, work)) return false;
    for (size_t i = 0; i < pack->order.count; i++)
        if (!pack_buffer(pack, &work->buffers[pack->order.items[i].buffer])) return false;
    work->slabs = ML_NEW(arena, ml_slab, pack->slabs.count);
    work->slab_count = work->slabs ? pack->slabs.count : 0;
    for (size_t i = 0; i < work->slab_count; i++) {
        ml_slab slab = pack->slabs.items[i];
        slab.nbytes = slab_bytes(slab.nbytes, pack->options,
                                 ml_granularity_of(pack->granularities, slab.device));
        work->slabs[i] = slab;
    }
    return work->slabs != NULL;
}

maploc_status ml_pack(ml_work *work, const maploc_options *options,
                      const ml_granularities *granularities, ml_arena *arena, maploc_error *error) {
    packer pack = {.options = options, .granularities = granularities};
    bool packed = pack_all(&pack, work, arena);
    free(pack.order.items);
    free(pack.slabs.items);
    free(pack.open.items);
    ml_table_free(&pack.sources);
    return packed ? MAPLOC_OK : ml_fail_memory(error);
}
