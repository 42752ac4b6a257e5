#include "plan/work/expansion.h"

#include "base/checked.h"
#include "base/text.h"
#include "plan/draft.h"

#include <stdlib.h>

enum {
    READS_PER_WRITE = 16 /* so many bytes that are read again count as one that is added */
};

/* What the copies have taken of one record. */
typedef struct ml_record_use {
    uint64_t written, spanned;
} record_use;

/* Adds to `*used`, and gives how much of that lies beyond `size`. */
static uint64_t beyond(uint64_t *used, uint64_t nbytes, uint64_t size) {
    uint64_t covered = ml_min(nbytes, size - *used);
    *used += covered;
    return nbytes - covered;
}

static bool add_piece(ml_expansion *total, const ml_piece *piece, bool writes) {
    const ml_record *const *record = &piece->origin.record;
    size_t at = ml_table_add(&total->records, record, sizeof *record, total->uses.count);
    if (at == ML_NOT_FOUND || (at == total->uses.count && !ML_PUSH(&total->uses, (record_use){0})))
        return false;
    record_use *use = &total->uses.items[at];
    size_t element_size = maploc_dtype_size(piece->conversion.from);
    uint64_t nbytes = UINT64_MAX;
    if (!ml_multiply(piece->count, element_size, &nbytes)) nbytes = UINT64_MAX;
    if (writes)
        total->written =
            ml_add_saturating(total->written, beyond(&use->written, nbytes, (*record)->size));
    if (piece->rank > 0)
        total->spanned = ml_add_saturating(
            total->spanned,
            beyond(&use->spanned, ml_piece_span(piece) * element_size, (*record)->size));
    return true;
}

uint64_t ml_expansion_limit(const ml_catalog *catalog, const maploc_options *options) {
    if (options->max_expanded_bytes) return options->max_expanded_bytes;
    return 32 * ML_MIB + 4 * ml_min(catalog->file_bytes, INT64_MAX / 4);
}

bool ml_expansion_add(ml_expansion *total, ml_pieces pieces, bool writes) {
    for (size_t i = 0; i < pieces.count; i++)
        if (!add_piece(total, &pieces.items[i], writes)) return false;
    return true;
}

uint64_t ml_expansion_bytes(const ml_expansion *total) {
    return ml_add_saturating(total->written, total->spanned / READS_PER_WRITE);
}

void ml_expansion_free(ml_expansion *total) {
    ml_table_free(&total->records);
    free(total->uses.items);
}

static maploc_status add_cuts(ml_draft *draft, ml_expansion *total, bool *counted) {
    uint64_t limit = ml_expansion_limit(draft->plan->catalog, &draft->options);
    for (size_t i = 0; i < draft->count; i++) {
        size_t position = draft->tensors[i].storage;
        if (!draft->items[i].cut || draft->items[i].dropped || counted[position]) continue;
        counted[position] = true;
        const ml_buffer *buffer = &draft->plan->work.buffers[position];
        if (buffer->destination != ML_TO_SLAB && buffer->destination != ML_TO_CALLER) continue;
        if (!ml_expansion_add(total, (ml_pieces){buffer->pieces, buffer->piece_count},
                              buffer->destination == ML_TO_SLAB))
            return ml_fail_memory(draft->error);
        if (ml_expansion_bytes(total) > limit)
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
    ml_expansion total = {0};
    maploc_status status =
        counted ? add_cuts(draft, &total, counted) : ml_fail_memory(draft->error);
    ml_expansion_free(&total);
    return status;
}
