#include "pickle/literal.h"

#include "base/checked.h"
#include "base/numeral.h"
#include "base/utf8.h"

#include <stdio.h>
#include <string.h>

ml_node *ml_node_new(ml_graph *graph, ml_node_kind kind, size_t extra) {
    ml_node *node = ml_arena_array(&graph->arena, ml_add_saturating(sizeof *node, extra), 1);
    if (node) node->kind = (uint8_t)kind;
    return node;
}

static ml_node *new_number(ml_graph *graph, ml_node_kind kind, int64_t bits) {
    ml_node *node = ml_node_new(graph, kind, 0);
    if (node) node->integer = bits;
    return node;
}

static ml_node *shared(ml_graph *graph, ml_node **slot, ml_node_kind kind, int64_t integer) {
    if (!*slot) *slot = new_number(graph, kind, integer);
    return *slot;
}

static ml_node *new_int(ml_graph *graph, int64_t integer) {
    if (integer < 0 || integer > UINT8_MAX) return new_number(graph, ML_NODE_INT, integer);
    return shared(graph, &graph->small_ints[integer], ML_NODE_INT, integer);
}

static ml_node *new_bool(ml_graph *graph, bool truth) {
    return shared(graph, &graph->bools[truth], ML_NODE_BOOL, truth);
}

/* A node whose text the caller writes through `*out`. */
static ml_node *new_unwritten(ml_graph *graph, ml_node_kind kind, size_t length, char **out) {
    ml_node *node = ml_node_new(graph, kind, length);
    if (!node) return NULL;
    node->text = *out = (char *)(node + 1);
    node->length = length;
    return node;
}

ml_node *ml_literal_text(ml_graph *graph, ml_node_kind kind, const char *text, size_t length,
                         bool lasting) {
    char *out;
    ml_node *node = new_unwritten(graph, kind, lasting ? 0 : length, &out);
    if (!node) return NULL;
    node->length = length;
    if (lasting) node->text = text;
    if (!lasting) memcpy(out, text, length);
    return node;
}

static ml_node *new_bytes(ml_graph *graph, const ml_opcode *opcode) {
    ml_node *node = ml_node_new(graph, ML_NODE_BYTES, 0);
    if (!node) return NULL;
    node->text = opcode->data;
    node->length = opcode->length;
    node->position = opcode->end - opcode->length;
    return node;
}

ml_node *ml_literal_global(ml_graph *graph, const char *module, size_t module_length,
                           const char *name, size_t name_length) {
    char *out;
    ml_node *node = new_unwritten(graph, ML_NODE_GLOBAL, module_length + 1 + name_length, &out);
    if (!node) return NULL;
    memcpy(out, module, module_length);
    out[module_length] = '.';
    memcpy(out + module_length + 1, name, name_length);
    return node;
}

static ml_node *global_from_lines(ml_graph *graph, const ml_opcode *opcode) {
    const char *newline = memchr(opcode->data, '\n', opcode->length);
    size_t module_length = (size_t)(newline - opcode->data);
    return ml_literal_global(graph, opcode->data, module_length, newline + 1,
                             opcode->length - module_length - 1);
}

/* Only the program that wrote the pickle knows which global an extension code stands for. */
static ml_node *global_from_code(ml_graph *graph, int64_t code) {
    char name[32];
    int length = snprintf(name, sizeof name, "extension_%u", (unsigned)code);
    return ml_literal_global(graph, "copyreg", strlen("copyreg"), name, (size_t)length);
}

/* Without the bytes that only repeat the sign. */
static size_t significant_length(const ml_opcode *opcode) {
    const unsigned char *bytes = (const unsigned char *)opcode->data;
    size_t length = opcode->length;
    bool negative = length > 0 && bytes[length - 1] >= 0x80;
    while (length > 8 && bytes[length - 1] == (negative ? 0xff : 0) &&
           (bytes[length - 2] >= 0x80) == negative)
        length--;
    return length;
}

static bool int_from_binary(const ml_opcode *opcode, int64_t *integer) {
    const unsigned char *bytes = (const unsigned char *)opcode->data;
    size_t length = significant_length(opcode);
    if (length > 8) return false;
    uint64_t bits = length > 0 && bytes[length - 1] >= 0x80 ? UINT64_MAX : 0;
    while (length > 0) bits = bits << 8 | bytes[--length];
    *integer = (int64_t)bits;
    return true;
}

bool ml_literal_scalar(const ml_opcode *opcode, ml_node *node) {
    *node = (ml_node){.kind = ML_NODE_INT, .integer = opcode->number};
    switch (opcode->code) {
    case ML_OP_BININT:
    case ML_OP_BININT1:
    case ML_OP_BININT2: return true;
    case ML_OP_LONG1:
    case ML_OP_LONG4: return int_from_binary(opcode, &node->integer);
    case ML_OP_BINFLOAT: node->kind = ML_NODE_FLOAT; return true; /* `number` has its bits */
    case ML_OP_NONE: node->kind = ML_NODE_NONE; return true;
    case ML_OP_NEWTRUE:
    case ML_OP_NEWFALSE:
        node->kind = ML_NODE_BOOL;
        node->integer = opcode->code == ML_OP_NEWTRUE;
        return true;
    default: return false;
    }
}

static ml_node *new_long(ml_graph *graph, const ml_opcode *opcode, bool lasting) {
    int64_t integer;
    if (int_from_binary(opcode, &integer)) return new_int(graph, integer);
    return ml_literal_text(graph, ML_NODE_BIG_BINARY, opcode->data, significant_length(opcode),
                           lasting);
}

maploc_status ml_literal_index(const ml_opcode *opcode, int64_t *index, maploc_error *error) {
    if (ml_parse_integer(opcode->data, opcode->length, index) != ML_NUMERAL_FITS || *index < 0)
        return ml_fail_opcode(error, opcode, "a malformed memo index");
    return MAPLOC_OK;
}

static maploc_status int_from_line(ml_graph *graph, const ml_opcode *opcode, ml_node **node,
                                   maploc_error *error) {
    const char *text = opcode->data;
    size_t length = opcode->length;
    if (length > 0 && text[length - 1] == 'L') length--;
    int64_t integer;
    ml_numeral found = ml_parse_integer(text, length, &integer);
    if (found == ML_NUMERAL_MALFORMED) return ml_fail_opcode(error, opcode, "a malformed integer");
    if (found == ML_NUMERAL_TOO_BIG)
        *node = ml_literal_text(graph, ML_NODE_BIG_DIGITS, text, length, false);
    else if (opcode->code == ML_OP_INT && length == 2 && text[0] == '0' && integer <= 1)
        *node = new_bool(graph, integer);
    else
        *node = new_int(graph, integer);
    return MAPLOC_OK;
}

static maploc_status float_from_line(ml_graph *graph, const ml_opcode *opcode, ml_node **node,
                                     maploc_error *error) {
    double real;
    ml_numeral found = ml_parse_real(opcode->data, opcode->length, &real);
    if (found == ML_NUMERAL_NO_MEMORY) return ml_fail_memory(error);
    if (found != ML_NUMERAL_FITS) return ml_fail_opcode(error, opcode, "a malformed float");
    *node = new_number(graph, ML_NODE_FLOAT, 0);
    if (*node) (*node)->real = real;
    return MAPLOC_OK;
}

/* Takes up to `most` digits, and says whether there were that many. */
static bool take_digits(const char **at, const char *end, unsigned base, unsigned most,
                        uint32_t *number) {
    for (*number = 0; most > 0 && *at < end; most--, ++*at) {
        unsigned digit = ml_hex_digit(**at);
        if (digit >= base) break;
        *number = *number * base + digit;
    }
    return most == 0;
}

/* The byte that the text after a backslash stands for in Python 2's repr of a str. */
static bool take_escape(const char **at, const char *end, char *byte) {
    static const char letters[] = "abfnrtv\\'\"", meanings[] = "\a\b\f\n\r\t\v\\'\"";
    if (*at == end) return false;
    const char *letter = memchr(letters, **at, sizeof letters - 1);
    uint32_t number = '\\'; /* an unknown escape stays as it is */
    if (letter) {
        number = (uint32_t)meanings[letter - letters];
        ++*at;
    } else if (**at == 'x') {
        ++*at;
        if (!take_digits(at, end, 16, 2, &number)) return false;
    } else if (**at >= '0' && **at <= '7') {
        take_digits(at, end, 8, 3, &number);
    }
    *byte = (char)number;
    return true;
}

static maploc_status old_string_from_line(ml_graph *graph, const ml_opcode *opcode, ml_node **node,
                                          maploc_error *error) {
    const char *at = opcode->data, *end = at + opcode->length;
    if (opcode->length < 2 || (*at != '\'' && *at != '"') || *at++ != *--end)
        return ml_fail_opcode(error, opcode, "a string without quotes");
    char *out;
    *node = new_unwritten(graph, ML_NODE_OLD_STRING, opcode->length, &out);
    if (!*node) return ml_fail_memory(error);
    for (; at < end; out++) {
        *out = *at++;
        if (*out == '\\' && !take_escape(&at, end, out))
            return ml_fail_opcode(error, opcode, "a malformed escape");
    }
    (*node)->length = (size_t)(out - (*node)->text);
    return MAPLOC_OK;
}

/* Latin-1, but for \uXXXX and \UXXXXXXXX. */
static maploc_status string_from_line(ml_graph *graph, const ml_opcode *opcode, ml_node **node,
                                      maploc_error *error) {
    char *out;
    *node = new_unwritten(graph, ML_NODE_STRING, 2 * opcode->length, &out);
    if (!*node) return ml_fail_memory(error);
    for (const char *at = opcode->data, *end = at + opcode->length; at < end;) {
        uint32_t point = (unsigned char)*at++;
        if (point == '\\' && at < end && (*at == 'u' || *at == 'U')) {
            unsigned digits = *at++ == 'u' ? 4 : 8;
            if (!take_digits(&at, end, 16, digits, &point) || point > 0x10ffff)
                return ml_fail_opcode(error, opcode, "a malformed escape");
        }
        out += ml_utf8_write(out, point);
    }
    (*node)->length = (size_t)(out - (*node)->text);
    return MAPLOC_OK;
}

maploc_status ml_literal(ml_graph *graph, const ml_opcode *opcode, bool lasting, ml_node **node,
                         maploc_error *error) {
    switch (opcode->code) {
    case ML_OP_NONE: *node = shared(graph, &graph->none, ML_NODE_NONE, 0); break;
    case ML_OP_NEWTRUE:
    case ML_OP_NEWFALSE: *node = new_bool(graph, opcode->code == ML_OP_NEWTRUE); break;
    case ML_OP_BININT:
    case ML_OP_BININT1:
    case ML_OP_BININT2: *node = new_int(graph, opcode->number); break;
    case ML_OP_BINFLOAT: *node = new_number(graph, ML_NODE_FLOAT, opcode->number); break;
    case ML_OP_LONG1:
    case ML_OP_LONG4: *node = new_long(graph, opcode, lasting); break;
    case ML_OP_INT:
    case ML_OP_LONG: ML_TRY(int_from_line(graph, opcode, node, error)); break;
    case ML_OP_FLOAT: ML_TRY(float_from_line(graph, opcode, node, error)); break;
    case ML_OP_STRING: ML_TRY(old_string_from_line(graph, opcode, node, error)); break;
    case ML_OP_UNICODE: ML_TRY(string_from_line(graph, opcode, node, error)); break;
    case ML_OP_PERSID:
    case ML_OP_BINSTRING:
    case ML_OP_SHORT_BINSTRING:
        *node = ml_literal_text(graph, ML_NODE_OLD_STRING, opcode->data, opcode->length, lasting);
        break;
    case ML_OP_BINUNICODE:
    case ML_OP_SHORT_BINUNICODE:
    case ML_OP_BINUNICODE8:
        *node = ml_literal_text(graph, ML_NODE_STRING, opcode->data, opcode->length, lasting);
        break;
    case ML_OP_GLOBAL:
    case ML_OP_INST: *node = global_from_lines(graph, opcode); break;
    case ML_OP_EXT1:
    case ML_OP_EXT2:
    case ML_OP_EXT4: *node = global_from_code(graph, opcode->number); break;
    default: *node = new_bytes(graph, opcode); break;
    }
    return *node ? MAPLOC_OK : ml_fail_memory(error);
}
