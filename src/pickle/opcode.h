/* A pickle as a run of opcodes with their arguments, in protocols 0 to 5. */
#ifndef ML_PICKLE_OPCODE_H
#define ML_PICKLE_OPCODE_H

#include "base/error.h"

/* By the names that Python's pickletools gives them. */
enum {
    ML_OP_MARK = '(',
    ML_OP_EMPTY_TUPLE = ')',
    ML_OP_STOP = '.',
    ML_OP_POP = '0',
    ML_OP_POP_MARK = '1',
    ML_OP_DUP = '2',
    ML_OP_BINBYTES = 'B',
    ML_OP_SHORT_BINBYTES = 'C',
    ML_OP_FLOAT = 'F',
    ML_OP_BINFLOAT = 'G',
    ML_OP_INT = 'I',
    ML_OP_BININT = 'J',
    ML_OP_BININT1 = 'K',
    ML_OP_LONG = 'L',
    ML_OP_BININT2 = 'M',
    ML_OP_NONE = 'N',
    ML_OP_PERSID = 'P',
    ML_OP_BINPERSID = 'Q',
    ML_OP_REDUCE = 'R',
    ML_OP_STRING = 'S',
    ML_OP_BINSTRING = 'T',
    ML_OP_SHORT_BINSTRING = 'U',
    ML_OP_UNICODE = 'V',
    ML_OP_BINUNICODE = 'X',
    ML_OP_EMPTY_LIST = ']',
    ML_OP_APPEND = 'a',
    ML_OP_BUILD = 'b',
    ML_OP_GLOBAL = 'c',
    ML_OP_DICT = 'd',
    ML_OP_APPENDS = 'e',
    ML_OP_GET = 'g',
    ML_OP_BINGET = 'h',
    ML_OP_INST = 'i',
    ML_OP_LONG_BINGET = 'j',
    ML_OP_LIST = 'l',
    ML_OP_OBJ = 'o',
    ML_OP_PUT = 'p',
    ML_OP_BINPUT = 'q',
    ML_OP_LONG_BINPUT = 'r',
    ML_OP_SETITEM = 's',
    ML_OP_TUPLE = 't',
    ML_OP_SETITEMS = 'u',
    ML_OP_EMPTY_DICT = '}',
    ML_OP_PROTO = 0x80,
    ML_OP_NEWOBJ = 0x81,
    ML_OP_EXT1 = 0x82,
    ML_OP_EXT2 = 0x83,
    ML_OP_EXT4 = 0x84,
    ML_OP_TUPLE1 = 0x85,
    ML_OP_TUPLE2 = 0x86,
    ML_OP_TUPLE3 = 0x87,
    ML_OP_NEWTRUE = 0x88,
    ML_OP_NEWFALSE = 0x89,
    ML_OP_LONG1 = 0x8a,
    ML_OP_LONG4 = 0x8b,
    ML_OP_SHORT_BINUNICODE = 0x8c,
    ML_OP_BINUNICODE8 = 0x8d,
    ML_OP_BINBYTES8 = 0x8e,
    ML_OP_EMPTY_SET = 0x8f,
    ML_OP_ADDITEMS = 0x90,
    ML_OP_FROZENSET = 0x91,
    ML_OP_NEWOBJ_EX = 0x92,
    ML_OP_STACK_GLOBAL = 0x93,
    ML_OP_MEMOIZE = 0x94,
    ML_OP_FRAME = 0x95,
    ML_OP_BYTEARRAY8 = 0x96,
    ML_OP_NEXT_BUFFER = 0x97,
    ML_OP_READONLY_BUFFER = 0x98
};

/* Reads exactly `nbytes` at a position. */
typedef maploc_status (*ml_pickle_read_fn)(const void *user, void *buffer, size_t nbytes,
                                           uint64_t position, maploc_error *error);

/* Where a pickle's bytes come from. Make one with either function below. */
typedef struct ml_pickle_input {
    uint64_t position; /* of the next opcode; may be set between opcodes, up to `end` */
    uint64_t end;
    /* Reading a stream past here is MAPLOC_ERROR_LIMIT. Payloads that are passed over move it. */
    uint64_t limit;

    const unsigned char *window; /* holds the bytes from `window_start` to `window_end` */
    uint64_t window_start, window_end;
    ml_pickle_read_fn read; /* NULL for memory */
    const void *user;
    unsigned char *buffer;
    size_t capacity;
} ml_pickle_input;

/* Borrows the caller's memory. Positions count from its start. It needs no ml_pickle_input_free. */
ml_pickle_input ml_pickle_in_memory(const void *data, size_t nbytes);

/* Reads ahead a little at a time, and passes over the payload of each bytes object. */
ml_pickle_input ml_pickle_stream(ml_pickle_read_fn read, const void *user, uint64_t start,
                                 uint64_t end);
void ml_pickle_input_free(ml_pickle_input *input);

/* Shows `*held` bytes from the position on, without moving it: at least `wanted`, unless the end or
 * the limit comes first. They last until the input is used again. */
maploc_status ml_pickle_peek(ml_pickle_input *input, uint64_t wanted, const unsigned char **bytes,
                             size_t *held, maploc_error *error);

typedef struct ml_opcode {
    uint8_t code;
    uint64_t start, end; /* its bytes, with the argument */

    /* A binary argument: an integer, a memo index, a frame's length, the bits of a float. */
    int64_t number;

    /* Any other argument, undecoded: a counted payload, or a line without its newline (GLOBAL and
     * INST: two lines with the newline between them). From a stream it lasts until the next opcode,
     * and is NULL for a bytes object, whose payload is the last `length` bytes before `end`. */
    const char *data;
    size_t length;
} ml_opcode;

maploc_status ml_opcode_next(ml_pickle_input *input, ml_opcode *opcode, maploc_error *error);

/* The MAPLOC_ERROR_CORRUPT for an opcode that makes no sense. */
void ml_opcode_refuse(const ml_opcode *opcode, const char *why, maploc_error *error);
#define ml_fail_opcode(error, opcode, why)                                                         \
    (ml_opcode_refuse(opcode, why, error), MAPLOC_ERROR_CORRUPT)

#endif
