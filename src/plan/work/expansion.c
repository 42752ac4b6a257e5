/* Keeps a small file from asking for vast work through views that repeat elements or overlap, such
 * as a stride of 0. Copies may take as many bytes from a record as it has; what they take beyond
 * that is the expansion, which has a limit. */
#include "plan/draft.h"

#include "base/checked.h"
#include "base/text.h"

#include <stdlib.h>

enum {
    READS_PER_WRITE = 16 /* so many bytes that are read again count as one that is added */
};

/* What the copies have taken of one record. */
typedef struct record_use {
    uint64_t written, spanned;
} record_use;

typedef struct expansion {
    ml_table records; /* from the address of each to its use */
    ML_VECTOR(record_use) uses;
    uint64_t written, spanned; /* beyond the records */
} expansion;

/* Adds to `*used`, and gives how much of that lies beyond `size`. */
static uint64_t beyond(uint64_t *used, uint64_t nbytes, uint64_t size) {
    uint64_t covered = ml_min(nbytes, size - *used);
    *used += covered;
    return nbytes - covered;
}

static bool add_piece(expansion *total, const ml_buffer *buffer, const ml_piece *piece) {
    const ml_record *const *record = &piece->origin.record;
    size_t at = ml_table_add(&total->records, record, sizeof *record, total->uses.count);
    if (at == ML_NOT_FOUND || (at == total->uses.count && !ML_PUSH(&total->uses, (record_use){0})))
        return false;
    record_use *use = &total->uses.items[at];
    size_t element_size = maploc_dtype_size(piece->conversion.from);
    uint64_t nbytes = UINT64_MAX;
    if (!ml_multiply(piece->count, element_size, &nbytes)) nbytes = UINT64_MAX;
    if (buffer->destination == ML_TO_SLAB)
        total->written =
            ml_add_saturating(total->written, beyond(&use->written, nbytes, (*record)->size));
    if (piece->rank > 0)
        total->spanned = ml_add_saturating(
            total->spanned,
            beyond(&use->spanned, ml_piece_span(piece) * element_size, (*record)->size));
    return true;
}

static maploc_status add_cuts(ml_draft *draft, expansion *total, bool *counted) {
    uint64_t limit = draft->options.max_expanded_bytes;
    if (!limit) limit = 32 * ML_MIB + 4 * ml_min(draft->plan->catalog->file_bytes, INT64_MAX / 4);
    for (size_t i = 0; i < draft->count; i++) {
        size_t position = draft->tensors[i].storage;
        if (!draft->items[i].cut || draft->items[i].dropped || counted[position]) continue;
        counted[position] = true;
        const ml_buffer *buffer = &draft->plan->work.buffers[position];
        if (buffer->destination != ML_TO_SLAB && buffer->destination != ML_TO_CALLER) continue;
        for (size_t j = 0; j < buffer->piece_count; j++)
            if (!add_piece(total, buffer, &buffer->pieces[j])) return ml_fail_memory(draft->error);
        if (ml_add_saturating(total->written, total->spanned / READS_PER_WRITE) > limit)
            return ml_fail(
                draft->error, MAPLOC_ERROR_LIMIT,
                "writing out views such as \"%.200s\", which repeat elements or overlap, adds "
                "more than %s; leave them as views, or raise options.max_expanded_bytes",
                buffer->name, ml_size_name(limit).text);
    }
    return MAPLOC_OK;
}

maploc_status ml_limit_expansion(ml_draft *draft) {
    bool *counted = ML_NEW(&draft->scratch, bool, draft->plan->work.buffer_count);
    expansion total = {0};
    maploc_status status =
        counted ? add_cuts(draft, &total, counted) : ml_fail_memory(draft->error);
    ml_table_free(&total.records);
    free(total.uses.items);
    return status;
}
