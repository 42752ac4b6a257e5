/* Remaps the checkpoints that a pickle holds as bytes. Each is remapped into memory while the
 * values are reviewed. Later, every literal of the pickle that spells the old bytes is written
 * again with the new ones, which leaves the memo as it is. */
#include "base/report.h"
#include "pickle/pickle.h"
#include "remap/job.h"

#include <stdio.h>
#include <stdlib.h>

/* ---- Remapping ---- */

static maploc_status note_array(const ml_visit *visit, void *user, maploc_error *error) {
    const maploc_value *value = visit->value;
    ml_held_rewrites *held = user;
    if (value->type != MAPLOC_VALUE_ARRAY || value->array->nbytes == 0) return MAPLOC_OK;
    /* By size alone: to hash a shared array at each use would cost too much. */
    size_t number =
        ml_table_add(&held->array_sizes, &value->array->nbytes, sizeof value->array->nbytes, 0);
    return number == ML_NOT_FOUND ? ml_fail_memory(error) : MAPLOC_OK;
}

maploc_status ml_held_replace(ml_held_rewrites *held, const maploc_value *old, ml_bytes *fresh,
                              maploc_error *error) {
    size_t count = held->list.count;
    if (!ML_RESERVE(&held->list, 1)) return ml_fail_memory(error);
    size_t number = ml_table_add(&held->by_old_bytes, old->text, old->length, count);
    if (number == ML_NOT_FOUND) return ml_fail_memory(error);
    if (number != count) return MAPLOC_OK;
    held->list.items[held->list.count++] = (ml_held_rewrite){*fresh, false};
    *fresh = (ml_bytes){0};
    return MAPLOC_OK;
}

maploc_status ml_remap_held(ml_remap_job *job, const ml_visit *visit, const maploc_index *inner,
                            bool *done, maploc_error *error) {
    ml_held_rewrites *held = &job->held;
    const maploc_value *value = visit->value;
    if (!held->arrays_noted)
        ML_TRY(ml_walk_values(job->index->catalog->root, note_array, held, error));
    held->arrays_noted = true;
    /* A NumPy array may share these bytes in the pickle, and its shape would no longer fit them. */
    if (ml_table_find(&held->array_sizes, &value->length, sizeof value->length) != ML_NOT_FOUND)
        return MAPLOC_OK;

    size_t findings = maploc_report_count(job->report);
    uint64_t changes = job->targets.changes;
    ml_bytes fresh = {0};
    maploc_status status = ml_remap_nested(job, inner, &fresh, error);
    *done = status == MAPLOC_OK;
    if (*done && job->targets.changes > changes)
        status = ml_held_replace(held, value, &fresh, error);
    free(fresh.items);
    /* What cannot be rewritten is named instead. */
    if (status != MAPLOC_ERROR_UNSUPPORTED && status != MAPLOC_OK) {
        ml_error_prepend(error, "in the checkpoint that \"%.200s\" holds: ", visit->name);
        return status;
    }
    ml_error_clear(error);
    char holder[300];
    snprintf(holder, sizeof holder, "\"%.200s\" holds a checkpoint, in which ", visit->name);
    return ml_report_prepend(job->report, findings, holder, error);
}

void ml_held_rewrites_free(ml_held_rewrites *held) {
    for (size_t i = 0; i < held->list.count; i++) free(held->list.items[i].bytes.items);
    free(held->list.items);
    ml_table_free(&held->by_old_bytes);
    ml_table_free(&held->array_sizes);
}

/* ---- Writing ---- */

/* Before protocol 3, bytes are pickled as a string with one character for each. Leaves `bytes`
 * empty for a string with other characters. */
static bool decode(const ml_opcode *string, ml_bytes *bytes) {
    const unsigned char *at = (const unsigned char *)string->data, *end = at + string->length;
    bytes->count = 0;
    if (!ML_RESERVE(bytes, string->length)) return false;
    for (; at < end; at++) {
        unsigned char byte = *at;
        if (byte >= 0x80 && ((byte & 0xfe) != 0xc2 || at + 1 == end)) {
            bytes->count = 0;
            break;
        }
        if (byte >= 0x80) byte = (unsigned char)(byte << 6 | (*++at & 0x3f));
        bytes->items[bytes->count++] = byte;
    }
    return true;
}

static maploc_status write_literal(uint8_t code, const ml_bytes *bytes, ml_bytes *out,
                                   maploc_error *error) {
    bool as_text = code == ML_OP_BINUNICODE || code == ML_OP_BINUNICODE8;
    uint64_t length = bytes->count;
    for (size_t i = 0; as_text && i < bytes->count; i++) length += bytes->items[i] >> 7;
    if (code == ML_OP_SHORT_BINBYTES) code = ML_OP_BINBYTES;
    size_t length_bytes = code == ML_OP_BINBYTES || code == ML_OP_BINUNICODE ? 4 : 8;
    if (length_bytes == 4 && length > UINT32_MAX)
        return ml_fail(error, MAPLOC_ERROR_UNSUPPORTED,
                       "a checkpoint that is held as bytes would pass 4 GiB; save the file again "
                       "with pickle_protocol=5");
    if (!ML_RESERVE(out, 1 + length_bytes + (size_t)length)) return ml_fail_memory(error);
    out->items[out->count++] = code;
    for (size_t i = 0; i < length_bytes; i++)
        out->items[out->count++] = (unsigned char)(length >> 8 * i);
    for (size_t i = 0; i < bytes->count; i++) {
        unsigned char byte = bytes->items[i];
        bool paired = as_text && byte >= 0x80;
        if (paired) out->items[out->count++] = (unsigned char)(0xc0 | byte >> 6);
        out->items[out->count++] = paired ? byte & 0xbf : byte;
    }
    return MAPLOC_OK;
}

/* Leaves `*found` NULL unless the opcode spells bytes that have been remapped. */
static maploc_status find_rewrite(ml_held_rewrites *held, const ml_opcode *opcode,
                                  ml_bytes *scratch, ml_held_rewrite **found, maploc_error *error) {
    uint8_t code = opcode->code;
    size_t number = ML_NOT_FOUND;
    if (code == ML_OP_BINUNICODE || code == ML_OP_BINUNICODE8) {
        if (!decode(opcode, scratch)) return ml_fail_memory(error);
        if (scratch->count)
            number = ml_table_find(&held->by_old_bytes, scratch->items, scratch->count);
    } else if (code == ML_OP_SHORT_BINBYTES || code == ML_OP_BINBYTES || code == ML_OP_BINBYTES8 ||
               code == ML_OP_BYTEARRAY8) {
        number = ml_table_find(&held->by_old_bytes, opcode->data, opcode->length);
    }
    *found = number == ML_NOT_FOUND ? NULL : &held->list.items[number];
    return MAPLOC_OK;
}

static maploc_status write_opcodes(ml_held_rewrites *held, ml_span pickle, ml_bytes *scratch,
                                   ml_bytes *out, maploc_error *error) {
    ml_pickle_input input = ml_pickle_in_memory(pickle.start, pickle.length);
    ml_opcode opcode;
    do {
        ml_held_rewrite *rewrite;
        ML_TRY(ml_opcode_next(&input, &opcode, error));
        ML_TRY(find_rewrite(held, &opcode, scratch, &rewrite, error));
        size_t end = opcode.code == ML_OP_STOP ? pickle.length : opcode.end;
        if (rewrite) {
            rewrite->written = true;
            ML_TRY(write_literal(opcode.code, &rewrite->bytes, out, error));
        } else if (opcode.code != ML_OP_FRAME && /* optional, and its length would be wrong */
                   !ml_bytes_append(out, pickle.start + opcode.start, end - opcode.start)) {
            return ml_fail_memory(error);
        }
    } while (opcode.code != ML_OP_STOP);
    return MAPLOC_OK;
}

maploc_status ml_write_held(ml_held_rewrites *held, ml_span pickle, ml_bytes *out,
                            maploc_error *error) {
    ml_bytes scratch = {0};
    maploc_status status = write_opcodes(held, pickle, &scratch, out, error);
    free(scratch.items);
    for (size_t i = 0; status == MAPLOC_OK && i < held->list.count; i++)
        if (!held->list.items[i].written)
            status = ml_fail(error, MAPLOC_ERROR_UNSUPPORTED,
                             "cannot rewrite a checkpoint that an old pickle protocol holds as "
                             "text. Save the file again with torch.save's defaults");
    return status;
}
