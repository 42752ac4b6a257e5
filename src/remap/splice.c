#include "remap/splice.h"

#include "base/checked.h"
#include "base/table.h"

#include <stdlib.h>

/* A name that was replaced is written out again at each other use, so it has to be short. */
#define MAX_LITERAL_BYTES 64

/* What became of a value on the stack or in the memo. */
typedef struct value {
    ml_opcode_span literal; /* the opcode that first pushed it */
    const char *text;       /* of a string that is now another; else NULL */
    bool spliced;           /* a tuple with such a string in it */
} value;

typedef struct mark {
    uint64_t position;
    const ml_splice *splice;
} mark;

/* Marks in the order of the pickle. */
typedef struct queue {
    const mark *next;
    size_t left;
} queue;

typedef struct splicer {
    const char *pickle;
    ml_bytes *out;
    queue strings, lasts;
    const ml_splice *closing; /* whose tuple the next opcode must make */

    ml_arena slot_numbers;
    ml_table slots; /* from a slot's number to its place in `memo` */
    ML_VECTOR(value) memo;
    value top;
    bool top_unknown;
} splicer;

static maploc_status refuse(const ml_opcode *opcode, const char *reason, maploc_error *error) {
    ml_error_set(error, MAPLOC_ERROR_UNSUPPORTED,
                 "cannot rewrite the pickle faithfully: %s. Load it in PyTorch with a map_location "
                 "and save it again",
                 reason);
    error->position = (int64_t)opcode->start;
    return MAPLOC_ERROR_UNSUPPORTED;
}

static maploc_status emit(splicer *edit, const void *data, size_t nbytes, maploc_error *error) {
    return ml_bytes_append(edit->out, data, nbytes) ? MAPLOC_OK : ml_fail_memory(error);
}

static maploc_status emit_original(splicer *edit, ml_opcode_span opcode, maploc_error *error) {
    return emit(edit, edit->pickle + opcode.start, opcode.end - opcode.start, error);
}

/* BINUNICODE is the one string opcode that every reader of checkpoints takes. */
static maploc_status emit_tag(splicer *edit, const char *tag, maploc_error *error) {
    const unsigned char header[] = {ML_OP_BINUNICODE, (unsigned char)strlen(tag), 0, 0, 0};
    ML_TRY(emit(edit, header, sizeof header, error));
    return emit(edit, tag, strlen(tag), error);
}

static bool is_put(uint8_t code) {
    return code == ML_OP_PUT || code == ML_OP_BINPUT || code == ML_OP_LONG_BINPUT ||
           code == ML_OP_MEMOIZE;
}

static bool is_get(uint8_t code) {
    return code == ML_OP_GET || code == ML_OP_BINGET || code == ML_OP_LONG_BINGET;
}

static int64_t slot_number(const splicer *edit, const ml_opcode *opcode) {
    if (opcode->code == ML_OP_MEMOIZE) return (int64_t)edit->memo.count;
    if (opcode->code != ML_OP_PUT && opcode->code != ML_OP_GET) return opcode->number;
    return strtoll(opcode->data, NULL, 10); /* the line ends with a newline */
}

static maploc_status memoize(splicer *edit, const ml_opcode *opcode, maploc_error *error) {
    if (edit->top_unknown) return refuse(opcode, "it memoizes a value after a pop", error);
    int64_t number = slot_number(edit, opcode);
    const int64_t *key = ml_arena_copy(&edit->slot_numbers, &number, sizeof number);
    if (!key || !ML_RESERVE(&edit->memo, 1)) return ml_fail_memory(error);
    size_t place = ml_table_add(&edit->slots, key, sizeof *key, edit->memo.count);
    if (place == ML_NOT_FOUND) return ml_fail_memory(error);
    edit->memo.items[place] = edit->top;
    edit->memo.count = edit->slots.count;
    return emit_original(edit, (ml_opcode_span){opcode->start, opcode->end}, error);
}

static maploc_status close_tuple(splicer *edit, const ml_opcode *opcode, maploc_error *error) {
    uint8_t code = opcode->code;
    if (code != ML_OP_TUPLE && (code < ML_OP_TUPLE1 || code > ML_OP_TUPLE3))
        return refuse(opcode, "other opcodes stand between a device and its tuple", error);
    if (edit->closing->drop_last && code == ML_OP_TUPLE2) code = ML_OP_TUPLE1;
    edit->closing = NULL;
    edit->top = (value){.spliced = true};
    return emit(edit, &code, 1, error);
}

/* Any opcode but a put. `wanted` is the string that it is to push, or NULL for what it did. */
static maploc_status push(splicer *edit, const ml_opcode *opcode, const char *wanted,
                          maploc_error *error) {
    ml_opcode_span here = {opcode->start, opcode->end};
    value pushed = {.literal = here};
    if (is_get(opcode->code)) {
        int64_t number = slot_number(edit, opcode);
        size_t place = ml_table_find(&edit->slots, &number, sizeof number);
        if (place < edit->memo.count) pushed = edit->memo.items[place];
    }
    if (pushed.spliced || opcode->code == ML_OP_DUP)
        return refuse(opcode, "it may use the tuple or the name of a device twice", error);
    if (wanted && pushed.literal.end - pushed.literal.start > MAX_LITERAL_BYTES)
        return refuse(opcode, "it spells the name of a device with needless escapes", error);
    edit->top = (value){pushed.literal, wanted, false};
    edit->top_unknown = opcode->code == ML_OP_POP || opcode->code == ML_OP_POP_MARK;

    if (!wanted) return emit_original(edit, pushed.text ? pushed.literal : here, error);
    if (pushed.text && strcmp(pushed.text, wanted) == 0) return emit_original(edit, here, error);
    return emit_tag(edit, wanted, error);
}

static const ml_splice *take(queue *marks, uint64_t position) {
    const ml_splice *splice = NULL;
    for (; marks->left > 0 && marks->next->position == position; marks->left--)
        splice = marks->next++->splice;
    return splice;
}

static maploc_status rewrite(splicer *edit, const ml_opcode *opcode, maploc_error *error) {
    if (opcode->code == ML_OP_FRAME) return MAPLOC_OK;
    if (is_put(opcode->code)) {
        if (edit->closing && edit->closing->drop_last)
            return refuse(opcode, "it memoizes the index of a device", error);
        return memoize(edit, opcode, error);
    }
    const ml_splice *string = take(&edit->strings, opcode->start);
    const ml_splice *last = take(&edit->lasts, opcode->start);
    if (edit->closing)
        ML_TRY(close_tuple(edit, opcode, error));
    else if (!last || !last->drop_last)
        ML_TRY(push(edit, opcode, string ? string->text.text : NULL, error));
    edit->closing = last;
    return MAPLOC_OK;
}

static int by_position(const void *a, const void *b) {
    return ml_order(((const mark *)a)->position, ((const mark *)b)->position);
}

static maploc_status run(splicer *edit, size_t nbytes, maploc_error *error) {
    ml_pickle_input input = ml_pickle_in_memory(edit->pickle, nbytes);
    ml_opcode opcode;
    do {
        ML_TRY(ml_opcode_next(&input, &opcode, error));
        ML_TRY(rewrite(edit, &opcode, error));
    } while (opcode.code != ML_OP_STOP);
    return emit_original(edit, (ml_opcode_span){opcode.end, nbytes}, error);
}

maploc_status ml_splice_pickle(const char *pickle, size_t nbytes, const ml_splice *splices,
                               size_t count, ml_bytes *out, maploc_error *error) {
    mark *strings = calloc(count, 2 * sizeof *strings);
    if (!strings) return ml_fail_memory(error);
    mark *lasts = strings + count;
    for (size_t i = 0; i < count; i++) {
        strings[i] = (mark){splices[i].string, &splices[i]};
        lasts[i] = (mark){splices[i].alone ? UINT64_MAX : splices[i].last, &splices[i]};
    }
    qsort(strings, count, sizeof *strings, by_position);
    qsort(lasts, count, sizeof *lasts, by_position);

    splicer edit = {pickle, out, .strings = {strings, count}, .lasts = {lasts, count}};
    maploc_status status = run(&edit, nbytes, error);
    free(strings);
    free(edit.memo.items);
    ml_table_free(&edit.slots);
    ml_arena_free(&edit.slot_numbers);
    return status;
}
