#include "plan/work/expansion.h"

#include "base/checked.h"
#include "base/text.h"
#include "plan/draft.h"

#include <stdlib.h>

/* A strided copy reads all the bytes that it spans, however few it writes. Reading bytes again is
 * cheaper than writing new ones, so this many count as one byte of expansion. Copies in one fill
 * share their reads, and pay only for being cut into tasks. */
enum {
    READS_PER_WRITE = 16,
    SHARED_READS_PER_WRITE = 2048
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
    uint64_t nbytes, allowed;
    if (!ml_multiply((*record)->size, total->reuses + 1, &allowed)) allowed = UINT64_MAX;
    if (!ml_multiply(piece->count, element_size, &nbytes)) nbytes = UINT64_MAX;
    if (writes)
        total->written = ml_add_saturating(total->written, beyond(&use->written, nbytes, allowed));
    if (piece->axis_count > 0)
        total->spanned = ml_add_saturating(
            total->spanned, beyond(&use->spanned, ml_piece_span(piece) * element_size, allowed));
    return true;
}

/* A scale counts once, and always as written: it is read into the library's memory, even where the
 * weight goes to the caller's. */
static bool add_scale(ml_expansion *total, const ml_scale *scale) {
    size_t count = total->scales.count;
    if (ml_table_add(&total->scales, &scale->id, sizeof scale->id, 0) == ML_NOT_FOUND) return false;
    for (size_t i = 0; total->scales.count > count && i < scale->pieces.count; i++)
        if (!add_piece(total, &scale->pieces.items[i], true)) return false;
    return true;
}

/* The steps are the caller's, so no file can raise this number. */
static uint64_t count_reuses(const maploc_policy *policy) {
    uint64_t reuses = 0;
    for (size_t i = 0; policy && i < policy->steps.count; i++) {
        const ml_layout_step *step = &policy->steps.items[i];
        if (step->kind == ML_STEP_ALIAS || step->kind == ML_STEP_JOIN ||
            step->kind == ML_STEP_STACK)
            reuses += step->from_count;
    }
    return reuses;
}

uint64_t ml_expansion_limit(const ml_catalog *catalog, const maploc_options *options) {
    if (options->max_expanded_bytes) return options->max_expanded_bytes;
    return 32 * ML_MIB + 4 * ml_min(catalog->file_bytes, INT64_MAX / 4);
}

bool ml_expansion_add(ml_expansion *total, ml_pieces pieces, bool writes) {
    for (size_t i = 0; i < pieces.count; i++) {
        const ml_piece *piece = &pieces.items[i];
        if (!add_piece(total, piece, writes) || (piece->scale && !add_scale(total, piece->scale)))
            return false;
    }
    return true;
}

uint64_t ml_expansion_bytes(const ml_expansion *total) {
    uint64_t per_write = total->shares_reads ? SHARED_READS_PER_WRITE : READS_PER_WRITE;
    return ml_add_saturating(total->written, total->spanned / per_write);
}

void ml_expansion_free(ml_expansion *total) {
    ml_table_free(&total->records);
    ml_table_free(&total->scales);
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
    draft->plan->reuses = count_reuses(draft->policy);
    ml_expansion total = {.reuses = draft->plan->reuses, .shares_reads = true};
    maploc_status status =
        counted ? add_cuts(draft, &total, counted) : ml_fail_memory(draft->error);
    ml_expansion_free(&total);
    return status;
}
