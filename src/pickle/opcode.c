/* An opcode is one byte. Its argument, if any, is a little-endian number, such a number that counts
 * the payload after it, or one or two lines of text. */
#include "pickle/opcode.h"

#include "base/bytes.h"
#include "base/checked.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef enum argument_form {
    UNKNOWN,
    NOTHING,
    NUMBER,
    COUNTED,
    COUNTED_BYTES,
    LINES
} argument_form;

static const struct {
    uint8_t form;
    uint8_t width; /* of the number or the count, or how many lines */
} arguments[256] = {
    [ML_OP_MARK] = {NOTHING, 0},
    [ML_OP_EMPTY_TUPLE] = {NOTHING, 0},
    [ML_OP_STOP] = {NOTHING, 0},
    [ML_OP_POP] = {NOTHING, 0},
    [ML_OP_POP_MARK] = {NOTHING, 0},
    [ML_OP_DUP] = {NOTHING, 0},
    [ML_OP_BINBYTES] = {COUNTED_BYTES, 4},
    [ML_OP_SHORT_BINBYTES] = {COUNTED_BYTES, 1},
    [ML_OP_FLOAT] = {LINES, 1},
    [ML_OP_BINFLOAT] = {NUMBER, 8},
    [ML_OP_INT] = {LINES, 1},
    [ML_OP_BININT] = {NUMBER, 4},
    [ML_OP_BININT1] = {NUMBER, 1},
    [ML_OP_LONG] = {LINES, 1},
    [ML_OP_BININT2] = {NUMBER, 2},
    [ML_OP_NONE] = {NOTHING, 0},
    [ML_OP_PERSID] = {LINES, 1},
    [ML_OP_BINPERSID] = {NOTHING, 0},
    [ML_OP_REDUCE] = {NOTHING, 0},
    [ML_OP_STRING] = {LINES, 1},
    [ML_OP_BINSTRING] = {COUNTED, 4},
    [ML_OP_SHORT_BINSTRING] = {COUNTED, 1},
    [ML_OP_UNICODE] = {LINES, 1},
    [ML_OP_BINUNICODE] = {COUNTED, 4},
    [ML_OP_EMPTY_LIST] = {NOTHING, 0},
    [ML_OP_APPEND] = {NOTHING, 0},
    [ML_OP_BUILD] = {NOTHING, 0},
    [ML_OP_GLOBAL] = {LINES, 2},
    [ML_OP_DICT] = {NOTHING, 0},
    [ML_OP_APPENDS] = {NOTHING, 0},
    [ML_OP_GET] = {LINES, 1},
    [ML_OP_BINGET] = {NUMBER, 1},
    [ML_OP_INST] = {LINES, 2},
    [ML_OP_LONG_BINGET] = {NUMBER, 4},
    [ML_OP_LIST] = {NOTHING, 0},
    [ML_OP_OBJ] = {NOTHING, 0},
    [ML_OP_PUT] = {LINES, 1},
    [ML_OP_BINPUT] = {NUMBER, 1},
    [ML_OP_LONG_BINPUT] = {NUMBER, 4},
    [ML_OP_SETITEM] = {NOTHING, 0},
    [ML_OP_TUPLE] = {NOTHING, 0},
    [ML_OP_SETITEMS] = {NOTHING, 0},
    [ML_OP_EMPTY_DICT] = {NOTHING, 0},
    [ML_OP_PROTO] = {NUMBER, 1},
    [ML_OP_NEWOBJ] = {NOTHING, 0},
    [ML_OP_EXT1] = {NUMBER, 1},
    [ML_OP_EXT2] = {NUMBER, 2},
    [ML_OP_EXT4] = {NUMBER, 4},
    [ML_OP_TUPLE1] = {NOTHING, 0},
    [ML_OP_TUPLE2] = {NOTHING, 0},
    [ML_OP_TUPLE3] = {NOTHING, 0},
    [ML_OP_NEWTRUE] = {NOTHING, 0},
    [ML_OP_NEWFALSE] = {NOTHING, 0},
    [ML_OP_LONG1] = {COUNTED, 1},
    [ML_OP_LONG4] = {COUNTED, 4},
    [ML_OP_SHORT_BINUNICODE] = {COUNTED, 1},
    [ML_OP_BINUNICODE8] = {COUNTED, 8},
    [ML_OP_BINBYTES8] = {COUNTED_BYTES, 8},
    [ML_OP_EMPTY_SET] = {NOTHING, 0},
    [ML_OP_ADDITEMS] = {NOTHING, 0},
    [ML_OP_FROZENSET] = {NOTHING, 0},
    [ML_OP_NEWOBJ_EX] = {NOTHING, 0},
    [ML_OP_STACK_GLOBAL] = {NOTHING, 0},
    [ML_OP_MEMOIZE] = {NOTHING, 0},
    [ML_OP_FRAME] = {NUMBER, 8},
    [ML_OP_BYTEARRAY8] = {COUNTED_BYTES, 8},
    [ML_OP_NEXT_BUFFER] = {NOTHING, 0},
    [ML_OP_READONLY_BUFFER] = {NOTHING, 0},
};

ml_pickle_input ml_pickle_in_memory(const void *data, size_t nbytes) {
    return (ml_pickle_input){
        .end = nbytes, .limit = UINT64_MAX, .window = data, .window_end = nbytes};
}

ml_pickle_input ml_pickle_stream(ml_pickle_read_fn read, const void *user, uint64_t start,
                                 uint64_t end) {
    return (ml_pickle_input){
        .position = start, .end = end, .limit = UINT64_MAX, .read = read, .user = user};
}

void ml_pickle_input_free(ml_pickle_input *input) {
    free(input->buffer);
    input->buffer = NULL;
}

void ml_opcode_refuse(const ml_opcode *opcode, const char *why, maploc_error *error) {
    ml_error_set(error, MAPLOC_ERROR_CORRUPT,
                 "the pickle is damaged at byte %" PRIu64
                 " (opcode 0x%02x): %s; download or copy the file again",
                 opcode->start, opcode->code, why);
    error->position = (int64_t)opcode->start;
}

static maploc_status check_present(const ml_pickle_input *input, uint64_t nbytes,
                                   maploc_error *error) {
    if (ml_within(input->position, nbytes, input->end)) return MAPLOC_OK;
    ml_error_set(error, MAPLOC_ERROR_CORRUPT,
                 "the pickle is truncated: there are %" PRIu64
                 " bytes and it needs at least %" PRIu64 "; download or copy the file again",
                 input->end, ml_add_saturating(input->position, nbytes));
    error->position = (int64_t)ml_min(input->position, input->end);
    return MAPLOC_ERROR_CORRUPT;
}

/* Reads further ahead as long as the pickle goes on, and starts small again after a jump. */
static maploc_status refill(ml_pickle_input *input, uint64_t nbytes, maploc_error *error) {
    ML_TRY(check_present(input, nbytes, error));
    if (!ml_within(input->position, nbytes, input->limit))
        return ml_fail(error, MAPLOC_ERROR_LIMIT, "the pickle is too long");
    uint64_t held =
        input->position <= input->window_end ? input->window_end - input->window_start : 0;
    uint64_t ahead = ml_min(ml_max(2 * held, ML_KIB), 128 * ML_KIB);
    uint64_t wanted =
        ml_min(ml_max(nbytes, ahead), ml_min(input->end, input->limit) - input->position);
    input->window_start = input->window_end = input->position;
    if (wanted > input->capacity) {
        free(input->buffer);
        input->window = input->buffer = malloc(wanted);
        input->capacity = input->buffer ? wanted : 0;
        if (!input->buffer) return ml_fail_memory(error);
    }
    ML_TRY(input->read(input->user, input->buffer, wanted, input->position, error));
    input->window_end += wanted;
    return MAPLOC_OK;
}

/* Brings the next bytes into the window. */
static inline maploc_status need(ml_pickle_input *input, uint64_t nbytes, maploc_error *error) {
    bool held = input->position >= input->window_start &&
                ml_within(input->position, nbytes, input->window_end);
    return held ? MAPLOC_OK : refill(input, nbytes, error);
}

static inline const unsigned char *here(const ml_pickle_input *input) {
    return input->window + (input->position - input->window_start);
}

maploc_status ml_pickle_peek(ml_pickle_input *input, uint64_t wanted, const unsigned char **bytes,
                             size_t *held, maploc_error *error) {
    uint64_t last = ml_min(input->end, input->limit);
    ML_TRY(need(input, ml_min(wanted, last - ml_min(last, input->position)), error));
    *bytes = here(input);
    *held = input->window_end - input->position;
    return MAPLOC_OK;
}

static inline maploc_status take_number(ml_pickle_input *input, unsigned width, uint64_t *number,
                                        maploc_error *error) {
    ML_TRY(need(input, width, error));
    *number = ml_little_endian(here(input), width);
    input->position += width;
    return MAPLOC_OK;
}

static maploc_status take_payload(ml_pickle_input *input, bool pass_over, ml_opcode *opcode,
                                  maploc_error *error) {
    if (pass_over) {
        ML_TRY(check_present(input, opcode->length, error));
        input->limit = ml_add_saturating(input->limit, opcode->length);
    } else {
        ML_TRY(need(input, opcode->length, error));
        opcode->data = (const char *)here(input);
    }
    input->position += opcode->length;
    return MAPLOC_OK;
}

static maploc_status take_lines(ml_pickle_input *input, unsigned lines, ml_opcode *opcode,
                                maploc_error *error) {
    size_t scanned = 0;
    while (lines > 0) {
        if (input->position + scanned == input->window_end) {
            uint64_t left = ml_min(input->end, input->limit) - input->position;
            ML_TRY(refill(input, ml_max(scanned + 1, ml_min(2 * scanned, left)), error));
        }
        size_t held = input->window_end - input->position;
        const unsigned char *newline = memchr(here(input) + scanned, '\n', held - scanned);
        scanned = newline ? (size_t)(newline - here(input)) + 1 : held;
        lines -= newline != NULL;
    }
    opcode->data = (const char *)here(input);
    opcode->length = scanned - 1;
    input->position += scanned;
    return MAPLOC_OK;
}

static maploc_status __attribute__((noinline))
take_opcode(ml_pickle_input *input, ml_opcode *opcode, maploc_error *error) {
    ML_TRY(need(input, 1, error));
    *opcode = (ml_opcode){.code = *here(input), .start = input->position};
    input->position++;
    unsigned form = arguments[opcode->code].form, width = arguments[opcode->code].width;
    uint64_t number;
    if (form == NUMBER) {
        ML_TRY(take_number(input, width, &number, error));
        if (opcode->code == ML_OP_BINFLOAT) number = __builtin_bswap64(number);
        opcode->number = opcode->code == ML_OP_BININT ? (int32_t)number : (int64_t)number;
    } else if (form == COUNTED || form == COUNTED_BYTES) {
        ML_TRY(take_number(input, width, &number, error));
        opcode->length = number;
        ML_TRY(take_payload(input, form == COUNTED_BYTES && input->read, opcode, error));
    } else if (form == LINES) {
        ML_TRY(take_lines(input, width, opcode, error));
    } else if (form == UNKNOWN) {
        return ml_fail_opcode(error, opcode, "there is no such opcode");
    }
    opcode->end = input->position;
    return MAPLOC_OK;
}

/* Most opcodes lie well inside the window, and have no argument or a small number. */
maploc_status ml_opcode_next(ml_pickle_input *input, ml_opcode *opcode, maploc_error *error) {
    uint64_t start = input->position;
    if (start < input->window_start || start + 5 > input->window_end)
        return take_opcode(input, opcode, error);
    const unsigned char *at = here(input);
    unsigned form = arguments[*at].form, width = arguments[*at].width;
    if ((form != NOTHING && form != NUMBER) || width > 4 || *at == ML_OP_BININT)
        return take_opcode(input, opcode, error);
    uint32_t word = at[1] | (uint32_t)at[2] << 8 | (uint32_t)at[3] << 16 | (uint32_t)at[4] << 24;
    input->position += 1 + width;
    *opcode = (ml_opcode){.code = *at,
                          .start = start,
                          .end = start + 1 + width,
                          .number = word & (((int64_t)1 << 8 * width) - 1)};
    return MAPLOC_OK;
}
