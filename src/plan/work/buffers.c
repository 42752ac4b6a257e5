/* The stage that turns the tensors of a storage into buffers. Those that agree on the device, the
 * conversion and the cut share one. Views get the whole storage if all of its tensors stay
 * together, and else the spans that they cover. */
#include "plan/draft.h"

#include "base/checked.h"
#include "base/dtype.h"
#include "base/geometry.h"

#include <stdlib.h>
#include <string.h>

/* Views that lie further apart get buffers of their own, and the bytes between are not read. */
#define LARGEST_GAP ML_KIB

typedef struct member {
    maploc_tensor *tensor;
    const ml_item *item;
    ml_conversion conversion;
    uint64_t start, end; /* the bytes of the storage that a view covers; 0 if it is empty */
} member;

bool ml_saved_on_meta(const ml_storage *storage) {
    return !storage->record.source &&
           (storage->record.size > 0 || strncmp(storage->saved, "meta", 4) == 0);
}

static member member_of(ml_draft *draft, const ml_storage *storage, size_t position) {
    const ml_item *item = &draft->items[position];
    const maploc_tensor *saved = &item->entry->tensor;
    member made = {.tensor = &draft->tensors[position], .item = item};
    made.conversion = (ml_conversion){
        .from = saved->dtype,
        .to = made.tensor->dtype,
        .swap = storage->swapped && maploc_dtype_size(saved->dtype) > 1,
        .conjugate = item->entry->conjugate && ml_dtype_kind_of(saved->dtype) == ML_KIND_COMPLEX,
        .negate = item->entry->negate};
    if (!item->cut && !ml_converts(&made.conversion)) made.conversion = ML_PLAIN_BYTES;
    return made;
}

static int compare_pieces(const ml_piece *a, const ml_piece *b) {
    int order = ml_order(a->from, b->from);
    if (!order) order = ml_order(a->to, b->to);
    if (!order) order = ml_order(a->rank, b->rank);
    return order || !a->rank ? order : memcmp(a->axes, b->axes, a->rank * sizeof *a->axes);
}

static int compare_cuts(const ml_cut *a, const ml_cut *b) {
    if (!a || !b) return ml_order(a != NULL, b != NULL);
    int order = ml_order((uintptr_t)a->address, (uintptr_t)b->address);
    if (!order) order = ml_order(a->piece_count, b->piece_count);
    for (size_t i = 0; !order && i < a->piece_count; i++)
        order = compare_pieces(&a->pieces[i], &b->pieces[i]);
    return order;
}

static uint64_t kind_of(const member *of) {
    const ml_conversion *conversion = &of->conversion;
    return (uint64_t)of->tensor->device.type << 56 | (uint64_t)of->tensor->device.index << 24 |
           (uint64_t)conversion->from << 16 | (uint64_t)conversion->to << 8 |
           (uint64_t)conversion->conjugate << 1 | conversion->negate;
}

/* 0 for members that can share a buffer. */
static int compare_kinds(const member *a, const member *b) {
    int order = ml_order(kind_of(a), kind_of(b));
    return order ? order : compare_cuts(a->item->cut, b->item->cut);
}

static int compare_members(const void *left, const void *right) {
    const member *a = left, *b = right;
    int order = compare_kinds(a, b);
    if (!order) order = ml_order(a->end > 0, b->end > 0);
    if (!order) order = ml_order(a->start, b->start);
    return order ? order : ml_order((uintptr_t)a->item, (uintptr_t)b->item);
}

static const char *why_unmapped(const ml_buffer *buffer, size_t alignment) {
    const ml_record *record = buffer->pieces->origin.record;
    const ml_source *source = record->source;
    if (buffer->address) return "it is bound to the caller's memory";
    if (source->descriptor < 0 && !source->borrowed) return "its source cannot be mapped";
    if (record->deflated) return "it is compressed in the file";
    if (ml_converts(&buffer->pieces->conversion))
        return "its values are converted as they are read";
    if (buffer->pieces->rank) return "it is sliced or rearranged as it is read";
    uint64_t address = (uintptr_t)source->memory + record->offset + buffer->pieces->from;
    return address % alignment ? "it is misaligned in the file" : NULL;
}

static void select_bytes(ml_buffer *buffer, ml_piece *run, uint64_t start, uint64_t end) {
    if (!ml_converts(&run->conversion)) run->conversion = ML_PLAIN_BYTES;
    size_t from_size = maploc_dtype_size(run->conversion.from);
    run->from = start / from_size;
    run->count = (end - start) / from_size;
    if (!ml_multiply(run->count, maploc_dtype_size(run->conversion.to), &buffer->nbytes))
        buffer->nbytes = UINT64_MAX;
}

static void select_cut(ml_buffer *buffer, ml_piece *common, const member *first) {
    const ml_cut *cut = first->item->cut;
    buffer->address = cut->address;
    if (cut->is_run) {
        maploc_tensor run = first->item->entry->tensor;
        uint64_t nbytes;
        run.offset = (int64_t)cut->pieces->from;
        ml_dtype_bytes(run.dtype, first->tensor->numel, &nbytes);
        select_bytes(buffer, common, ml_tensor_offset_bytes(&run),
                     ml_tensor_offset_bytes(&run) + nbytes);
        return;
    }
    for (size_t i = 0; i < cut->piece_count; i++) {
        cut->pieces[i].origin = common->origin;
        cut->pieces[i].conversion = common->conversion;
    }
    buffer->pieces = cut->pieces;
    buffer->piece_count = cut->piece_count;
    buffer->nbytes = ml_tensor_span_bytes(first->tensor);
}

/* Gives the reason why a buffer that could be wanted mapped is not. */
static const char *choose_destination(const ml_draft *draft, ml_buffer *buffer, size_t alignment) {
    if (buffer->nbytes == 0 || buffer->device.type == MAPLOC_DEVICE_META) return NULL;
    buffer->destination = buffer->address ? ML_TO_CALLER : ML_TO_SLAB;
    if (!draft->options.mmap || buffer->device.type != MAPLOC_DEVICE_CPU) return NULL;
    const char *reason = why_unmapped(buffer, alignment);
    if (!reason) buffer->destination = ML_TO_MAPPING;
    return reason;
}

static int64_t offset_from(const member *of, uint64_t start, bool whole) {
    const maploc_tensor *saved = &of->item->entry->tensor;
    if (whole) return saved->offset;
    if (of->end == 0) return 0;
    uint64_t skipped = start / maploc_dtype_size(saved->dtype) * ml_dtype_packing(saved->dtype);
    return saved->offset - (int64_t)skipped;
}

/* `end` is where the members' bytes end, unless they take the `whole` storage. */
static void add_buffer(ml_draft *draft, const ml_storage *storage, const member *members,
                       size_t count, uint64_t end, bool whole) {
    ml_work *work = &draft->plan->work;
    size_t alignment = 1;
    for (size_t i = 0; i < count; i++)
        alignment = ml_max(alignment, maploc_dtype_size(members[i].item->entry->tensor.dtype));
    uint64_t start = members->start - members->start % alignment;

    ml_buffer *buffer = &work->buffers[work->buffer_count];
    ml_piece *run = &draft->plan->runs[work->buffer_count];
    *run = (ml_piece){.origin.record = &storage->record, .conversion = members->conversion};
    *buffer = (ml_buffer){.pieces = run,
                          .piece_count = 1,
                          .device = members->tensor->device,
                          .name = draft->tensors[members->item->owner].name};
    if (members->item->cut)
        select_cut(buffer, run, members);
    else
        select_bytes(buffer, run, start, whole ? storage->record.size : end);
    const char *unmapped_reason = choose_destination(draft, buffer, alignment);
    for (size_t i = 0; i < count; i++) {
        maploc_tensor *tensor = members[i].tensor;
        tensor->storage = work->buffer_count;
        tensor->offset = offset_from(&members[i], start, whole);
        tensor->mapped = buffer->destination == ML_TO_MAPPING;
        tensor->unmapped_reason = unmapped_reason;
    }
    work->buffer_count++;
}

/* Meta reads nothing, so there a gap separates nothing. */
static bool joins(const member *first, const member *next, uint64_t end) {
    if (compare_kinds(first, next) != 0) return false;
    if (first->tensor->device.type == MAPLOC_DEVICE_META) return true;
    return (end == 0) == (next->end == 0) && next->start <= end + LARGEST_GAP;
}

static void add_groups(ml_draft *draft, const ml_storage *storage, member *members, size_t count,
                       bool whole) {
    for (size_t i = 0; i < count && !whole; i++) {
        const maploc_tensor *saved = &members[i].item->entry->tensor;
        if (members[i].item->cut || saved->numel == 0) continue;
        members[i].start = ml_tensor_offset_bytes(saved);
        members[i].end = members[i].start + ml_tensor_span_bytes(saved);
    }
    if (count > 1) qsort(members, count, sizeof *members, compare_members);
    for (size_t first = 0, next; first < count; first = next) {
        uint64_t end = members[first].end;
        for (next = first + 1; next < count && joins(&members[first], &members[next], end); next++)
            end = ml_max(end, members[next].end);
        add_buffer(draft, storage, &members[first], next - first, end, whole);
    }
}

static maploc_dtype cast_of(const member *of) {
    return of->conversion.from == of->conversion.to ? MAPLOC_DTYPE_UNSET : of->conversion.to;
}

maploc_status ml_add_buffers(ml_draft *draft, size_t storage_id) {
    const ml_storage *storage = &draft->catalog->storages.items[storage_id];
    size_t first = draft->first_on[storage_id], all = 0, count = 0;
    for (size_t i = first; i != ML_NOT_FOUND; i = draft->items[i].next) all++;
    member few[8], *members = all <= ML_COUNT_OF(few) ? few : calloc(all, sizeof *members);
    if (!members) return ml_fail_memory(draft->error);

    bool whole = !draft->partial;
    for (size_t i = first; i != ML_NOT_FOUND; i = draft->items[i].next) {
        if (draft->items[i].dropped) continue;
        member *added = &members[count++];
        *added = member_of(draft, storage, i);
        whole &= !added->item->cut && cast_of(added) == cast_of(members) &&
                 maploc_device_equal(added->tensor->device, members->tensor->device);
    }
    add_groups(draft, storage, members, count, whole && count == all);
    if (members != few) free(members);
    return MAPLOC_OK;
}
