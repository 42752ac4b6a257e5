/* Records are read in batches: as many as fit in the window, or one that takes several windows. A
 * fill stops at the first damage, so a batch that fails is read again, one record at a time. */
#include "cursor/proof.h"

#include "base/checked.h"
#include "base/pages.h"
#include "base/report.h"
#include "cursor/inventory.h"
#include "cursor/progress.h"
#include "transfer/chunks.h"
#include "transfer/transfer.h"

#include <string.h>

#define WINDOW_BYTES (64 * ML_MIB)

enum {
    LARGEST_BATCH = 4096
};

/* From best to worst. */
typedef enum soundness {
    NOTHING_TO_READ,
    VERIFIED,
    UNVERIFIED,
    DAMAGED
} soundness;

typedef struct prover {
    ml_inventory inventory;
    ml_progress progress;
    unsigned char *window;
    size_t window_bytes;
    ml_piece *pieces; /* these three have an item for each record of a batch */
    ml_buffer *buffers;
    ml_buffer_data *data;
    maploc_error *error;
} prover;

static soundness soundness_of(const ml_listed_record *listed) {
    return listed->damage ? DAMAGED : listed->record.crc ? VERIFIED : UNVERIFIED;
}

/* Lists the records of the pieces, where they are new, and raises `worst` to theirs. */
static bool visit(prover *in, ml_pieces pieces, const char *name, soundness *worst) {
    for (const ml_piece *piece = pieces.items; pieces.count-- > 0; piece++) {
        const ml_record *record = piece->origin.record;
        if (!record->source || record->size == 0) continue;
        size_t at = ml_inventory_add(&in->inventory, record, piece->name ? piece->name : name);
        if (at == ML_NOT_FOUND) return false;
        soundness own = soundness_of(&in->inventory.records.items[at]);
        if (own > *worst) *worst = own;
    }
    return true;
}

static bool visit_buffers(prover *in, const ml_work *work, soundness *worst) {
    for (size_t i = 0; i < work->buffer_count; i++) {
        const ml_buffer *buffer = &work->buffers[i];
        if (!visit(in, (ml_pieces){buffer->pieces, buffer->piece_count}, buffer->name, &worst[i]))
            return false;
        const ml_scale *before = NULL;
        for (size_t j = 0; j < buffer->piece_count; j++) {
            const ml_scale *scale = buffer->pieces[j].scale;
            if (scale && scale != before && !visit(in, scale->pieces, buffer->name, &worst[i]))
                return false;
            before = scale;
        }
    }
    return true;
}

/* Each record's bytes from `start` on, as far as the window holds them. */
static maploc_status fill_window(prover *in, ml_windows *windows, const ml_listed_record *batch,
                                 size_t count, uint64_t start, bool is_retry) {
    ml_work work = {.buffers = in->buffers};
    size_t used = 0;
    for (const ml_listed_record *listed = batch; listed < batch + count; listed++) {
        if (!listed->record.source) continue;
        size_t i = work.buffer_count++, nbytes = ml_min(listed->record.size - start, WINDOW_BYTES);
        in->pieces[i] = (ml_piece){.origin.record = &listed->record,
                                   .conversion = ML_PLAIN_BYTES,
                                   .count = nbytes,
                                   .from = start};
        in->buffers[i] = (ml_buffer){.pieces = &in->pieces[i],
                                     .piece_count = 1,
                                     .destination = ML_TO_CALLER,
                                     .device = maploc_cpu(),
                                     .nbytes = nbytes,
                                     .address = in->window + used,
                                     .name = listed->tensor ? listed->tensor : listed->entry};
        in->data[i] = (ml_buffer_data){.data = in->window + used};
        used += nbytes;
    }
    maploc_options options = ml_progress_next(&in->progress, is_retry ? 0 : used);
    options.verify = MAPLOC_VERIFY_ALWAYS;
    return ml_fill_window(windows, &work, in->data, &options, in->error);
}

static maploc_status read_batch(prover *in, const ml_listed_record *batch, size_t count,
                                bool is_retry) {
    ml_windows windows = {0};
    maploc_status status;
    uint64_t start = 0;
    do {
        status = fill_window(in, &windows, batch, count, start, is_retry);
        start += WINDOW_BYTES;
    } while (status == MAPLOC_OK && start < batch->record.size);
    ml_windows_free(&windows);
    return status;
}

static bool is_damage(maploc_status status) {
    return status == MAPLOC_ERROR_CHECKSUM || status == MAPLOC_ERROR_CORRUPT;
}

/* A failed CRC gets a message of its own, since the executor's calls every record a tensor and
 * gives advice that is meant for a load. */
static maploc_status note_damage(prover *in, ml_listed_record *listed) {
    ml_arena *arena = &in->inventory.arena;
    if (in->error->code == MAPLOC_ERROR_CHECKSUM)
        listed->damage =
            ml_arena_format(arena, "%s: %s \"%.300s\" is damaged: it does not match its CRC-32",
                            listed->record.source->name, listed->tensor ? "tensor" : "record",
                            listed->tensor ? listed->tensor : listed->entry);
    else
        listed->damage = ml_arena_text(arena, in->error->message, strlen(in->error->message));
    ml_error_clear(in->error);
    return listed->damage ? MAPLOC_OK : ml_fail_memory(in->error);
}

static maploc_status judge_batch(prover *in, ml_listed_record *batch, size_t count) {
    maploc_status status = read_batch(in, batch, count, false);
    if (!is_damage(status)) return status;
    if (count == 1) return note_damage(in, batch);
    ml_error_clear(in->error);
    for (size_t i = 0; i < count; i++) {
        status = read_batch(in, &batch[i], 1, true);
        ML_TRY(is_damage(status) ? note_damage(in, &batch[i]) : status);
    }
    return MAPLOC_OK;
}

static maploc_status read_records(prover *in) {
    ml_listed_record *records = in->inventory.records.items;
    size_t count = in->inventory.records.count, most = ml_min(count, LARGEST_BATCH);
    for (size_t i = 0; i < count; i++)
        in->progress.total = ml_add_saturating(in->progress.total, records[i].record.size);
    in->window_bytes = ml_min(ml_max(in->progress.total, 1), WINDOW_BYTES);
    in->window = ml_pages_allocate(in->window_bytes);
    in->pieces = ML_NEW(&in->inventory.arena, ml_piece, most);
    in->buffers = ML_NEW(&in->inventory.arena, ml_buffer, most);
    in->data = ML_NEW(&in->inventory.arena, ml_buffer_data, most);
    if (!in->window || !in->pieces || !in->buffers || !in->data) return ml_fail_memory(in->error);
    for (size_t first = 0, end; first < count; first = end) {
        uint64_t used = records[first].record.size;
        for (end = first + 1; end < count && end - first < most &&
                              ml_within(used, records[end].record.size, WINDOW_BYTES);
             end++)
            used += records[end].record.size;
        ML_TRY(judge_batch(in, &records[first], end - first));
    }
    return ml_progress_end(&in->progress, in->error);
}

static maploc_share *share_of(maploc_proof *proof, soundness which) {
    return which == DAMAGED    ? &proof->damaged
           : which == VERIFIED ? &proof->verified
                               : &proof->unverified;
}

static maploc_status sum_up_records(const prover *in, maploc_proof *proof, maploc_report *damage) {
    for (size_t i = 0; i < in->inventory.records.count; i++) {
        const ml_listed_record *listed = &in->inventory.records.items[i];
        maploc_share *share = share_of(proof, soundness_of(listed));
        share->records++;
        share->nbytes = ml_add_saturating(share->nbytes, listed->record.size);
        const maploc_finding finding = {.kind = MAPLOC_FINDING_DAMAGED,
                                        .severity = MAPLOC_PROBLEM,
                                        .name = listed->tensor,
                                        .record = listed->entry};
        if (listed->damage)
            ML_TRY(ml_report_add(damage, &finding, in->error, "%s", listed->damage));
    }
    return MAPLOC_OK;
}

/* `worst` has an item for each buffer. */
static void sum_up_tensors(const ml_plan *plan, soundness *worst, maploc_proof *proof) {
    for (size_t i = plan->named_count; i < plan->tensor_count; i++) {
        soundness *owners = &worst[plan->tensors[plan->links[i - plan->named_count].owner].storage];
        if (worst[plan->tensors[i].storage] > *owners) *owners = worst[plan->tensors[i].storage];
    }
    for (const maploc_tensor *tensor = plan->tensors; tensor < plan->tensors + plan->named_count;
         tensor++)
        if (tensor->numel > 0 && worst[tensor->storage] != NOTHING_TO_READ)
            share_of(proof, worst[tensor->storage])->tensors++;
}

/* The plan's buffers, those on meta too, with the records that their chunks really have. */
static maploc_status open_work(prover *in, const ml_plan *plan, ml_work *opened) {
    ml_arena *arena = &in->inventory.arena;
    ml_work work = plan->work;
    work.buffers = ml_arena_copy(arena, work.buffers, work.buffer_count * sizeof *work.buffers);
    if (!work.buffers) return ml_fail_memory(in->error);
    for (size_t i = 0; i < work.buffer_count; i++) work.buffers[i].destination = ML_TO_CALLER;
    maploc_options options = ml_progress_next(&in->progress, 0);
    options.verify = MAPLOC_VERIFY_ALWAYS;
    return ml_open_chunks(&work, &options, arena, opened, in->error);
}

static maploc_status prove(prover *in, const maploc_index *index, const ml_plan *plan,
                           bool whole_file, maploc_proof *proof, maploc_report *damage) {
    ml_work work;
    ML_TRY(open_work(in, plan, &work));
    soundness *worst = ML_NEW(&in->inventory.arena, soundness, work.buffer_count);
    if (!worst || !visit_buffers(in, &work, worst)) return ml_fail_memory(in->error);
    if (whole_file)
        ML_TRY(ml_inventory_add_archives(&in->inventory, index, in->progress.options, in->error));
    ML_TRY(read_records(in));
    /* Once more, now that the damage is known. */
    if (!visit_buffers(in, &work, worst)) return ml_fail_memory(in->error);
    sum_up_tensors(plan, worst, proof);
    return sum_up_records(in, proof, damage);
}

maploc_status ml_prove(const maploc_index *index, const ml_plan *plan, bool whole_file,
                       const maploc_options *options, maploc_proof *proof, maploc_report *damage,
                       maploc_error *error) {
    prover in = {.progress.options = options, .error = error};
    maploc_status status = prove(&in, index, plan, whole_file, proof, damage);
    ml_pages_free(in.window, in.window_bytes);
    ml_inventory_free(&in.inventory);
    return status;
}
