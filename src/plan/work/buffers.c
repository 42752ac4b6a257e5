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

static member member_of(ml_draft *draft, const ml_storage *storage, size_t position) {
    const ml_item *item = &draft->items[position];
    member made = {.tensor = &draft->tensors[position], .item = item};
    made.conversion = ml_view_conversion(item->entry, storage);
    made.conversion.to = made.tensor->dtype;
    if (!item->cut && !ml_converts(&made.conversion)) made.conversion = ML_PLAIN_BYTES;
    return made;
}

static uint64_t conversion_key(const ml_conversion *conversion) {
    return (uint64_t)conversion->from << 16 | (uint64_t)conversion->to << 8 |
           (uint64_t)conversion->conjugate << 1 | conversion->negate;
}

static int compare_pieces(const ml_piece *a, const ml_piece *b) {
    int order = ml_order(a->from, b->from);
    if (!order) order = ml_order((uintptr_t)a->origin.record, (uintptr_t)b->origin.record);
    if (!order) order = ml_order(conversion_key(&a->conversion), conversion_key(&b->conversion));
    if (!order) order = ml_order(a->scale ? a->scale->id : 0, b->scale ? b->scale->id : 0);
    if (!order) order = ml_order(a->scale_at, b->scale_at);
    if (!order) order = ml_order(a->to, b->to);
    if (!order) order = ml_order(a->count, b->count);
    if (!order) order = ml_order(a->axis_count, b->axis_count);
    return order || !a->axis_count ? order
                                   : memcmp(a->axes, b->axes, a->axis_count * sizeof *a->axes);
}

static int compare_cuts(const ml_item *a, const ml_item *b) {
    if (!a->cut || !b->cut) return ml_order(a->cut, b->cut);
    int order = ml_order((uintptr_t)a->address, (uintptr_t)b->address);
    if (!order) order = ml_order(a->pieces.count, b->pieces.count);
    for (size_t i = 0; !order && a->pieces.items != b->pieces.items && i < a->pieces.count; i++)
        order = compare_pieces(&a->pieces.items[i], &b->pieces.items[i]);
    return order;
}

static uint64_t kind_of(const member *of) {
    return (uint64_t)of->tensor->device.type << 56 | (uint64_t)of->tensor->device.index << 24 |
           conversion_key(&of->conversion);
}

/* 0 for members that can share a buffer. */
static int compare_kinds(const member *a, const member *b) {
    int order = ml_order(kind_of(a), kind_of(b));
    return order ? order : compare_cuts(a->item, b->item);
}

static int compare_members(const void *left, const void *right) {
    const member *a = left, *b = right;
    int order = compare_kinds(a, b);
    if (!order) order = ml_order(a->end > 0, b->end > 0);
    if (!order) order = ml_order(a->start, b->start);
    return order ? order : ml_order((uintptr_t)a->item, (uintptr_t)b->item);
}

static const char *why_unmapped(const ml_buffer *buffer, size_t alignment) {
    const ml_piece *piece = buffer->pieces;
    const ml_record *record = piece->origin.record;
    const ml_source *source = record->source;
    if (buffer->address) return "it is bound to the caller's memory";
    if (!source->has_descriptor && !source->borrowed) return "its source cannot be mapped";
    if (record->chunk) return "it lies in chunks of a distributed checkpoint";
    if (record->compressed) return "it is compressed in the file";
    if (ml_converts(&piece->conversion)) return "its values are converted as they are read";
    if (buffer->piece_count > 1 || piece->axis_count)
        return "it is sliced or rearranged as it is read";
    uint64_t address = (uintptr_t)source->memory + record->offset +
                       piece->from * maploc_dtype_size(piece->conversion.from);
    return address % alignment ? "it is misaligned in the file" : NULL;
}

/* Views are filled by one run, of the storage's bytes from `start` to `end`. */
static void fill_by_run(ml_buffer *buffer, ml_piece *run, const ml_storage *storage,
                        ml_conversion conversion, uint64_t start, uint64_t end) {
    size_t from_size = maploc_dtype_size(conversion.from);
    *run = (ml_piece){.origin.record = &storage->record,
                      .conversion = conversion,
                      .count = (end - start) / from_size,
                      .from = start / from_size};
    buffer->pieces = run;
    buffer->piece_count = 1;
    if (!ml_multiply(run->count, maploc_dtype_size(conversion.to), &buffer->nbytes))
        buffer->nbytes = UINT64_MAX;
}

static void fill_by_cut(ml_buffer *buffer, const member *cut) {
    buffer->pieces = cut->item->pieces.items;
    buffer->piece_count = cut->item->pieces.count;
    buffer->nbytes = ml_tensor_span_bytes(cut->tensor);
    buffer->address = cut->item->address;
}

/* Where the mmap option applies to the buffer and cannot be followed, gives the reason; else
 * NULL. */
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
    *buffer = (ml_buffer){.device = members->tensor->device,
                          .name = draft->tensors[members->item->owner].name};
    if (members->item->cut)
        fill_by_cut(buffer, members);
    else
        fill_by_run(buffer, &draft->plan->runs[work->buffer_count], storage, members->conversion,
                    start, whole ? storage->record.size : end);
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

static void add_members(ml_draft *draft, const ml_storage *storage, member *members, size_t count,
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

maploc_status ml_add_buffers(ml_draft *draft, size_t first) {
    const ml_storage *storage = ml_storage_of(draft, &draft->items[first]);
    size_t all = 0, count = 0;
    for (size_t i = first; i != ML_NOT_FOUND; i = draft->items[i].next) all++;
    member few[8], *members = all <= ML_COUNT_OF(few) ? few : calloc(all, sizeof *members);
    if (!members) return ml_fail_memory(draft->error);

    const bool *lost_a_tensor = draft->listing.lost_a_tensor;
    bool whole = !draft->partial && !storage->assembled &&
                 !(lost_a_tensor && lost_a_tensor[draft->items[first].entry->tensor.storage]);
    for (size_t i = first; i != ML_NOT_FOUND; i = draft->items[i].next) {
        if (draft->items[i].dropped) continue;
        member *added = &members[count++];
        *added = member_of(draft, storage, i);
        whole &= !added->item->cut && cast_of(added) == cast_of(members) &&
                 maploc_device_equal(added->tensor->device, members->tensor->device);
    }
    add_members(draft, storage, members, count, whole && count == all);
    if (members != few) free(members);
    return MAPLOC_OK;
}
