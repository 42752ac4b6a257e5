/* Strings, big integers and bytes. A pickle can have one long payload decoded again and again, so
 * decoded bytes count towards max_pickle_bytes. */
#include "base/text.h"
#include "base/utf8.h"
#include "format/rebuild/rules.h"

#include <stdlib.h>

/* Python writes a lone surrogate as if it were a character, which UTF-8 does not allow. */
static bool is_surrogate(const char *text, size_t available) {
    return available >= 3 && text[0] == '\xed' && (text[1] & 0xe0) == 0xa0 &&
           (text[2] & 0xc0) == 0x80;
}

static bool is_utf8(const char *text, size_t length, bool *has_surrogates) {
    for (size_t at = 0, step; at < length; at += step) {
        step = (unsigned char)text[at] < 0x80 ? 1 : ml_utf8_length(text + at, length - at);
        if (step > 0) continue;
        if (!is_surrogate(text + at, length - at)) return false;
        *has_surrogates = true;
        step = 3;
    }
    return true;
}

maploc_status ml_rebuild_text(ml_rebuild *rebuild, maploc_value_type type, const char *text,
                              size_t length, maploc_value **value) {
    ml_arena *arena = rebuild->reading->arena;
    bool has_surrogates = false;
    if (is_utf8(text, length, &has_surrogates)) {
        *value = ml_value_new_text(arena, type, text, length);
        for (size_t at = 0; *value && has_surrogates && at < length; at++)
            if (is_surrogate(text + at, length - at))
                ml_utf8_write((char *)(*value)->text + at, 0xfffd);
        return ml_rebuild_made(rebuild, *value);
    }
    char *wide = ml_arena_array(arena, 2 * length + 1, 1);
    *value = ml_value_new(arena, type);
    if (!wide || !*value) return ml_fail_memory(rebuild->error);
    (*value)->text = wide;
    for (size_t i = 0; i < length; i++)
        (*value)->length += ml_utf8_write(wide + (*value)->length, (unsigned char)text[i]);
    return MAPLOC_OK;
}

/* Divides the number in place, and gives the remainder. */
static uint32_t divide(uint32_t *limbs, size_t count, uint32_t divisor) {
    uint64_t rest = 0;
    while (count-- > 0) {
        rest = rest << 32 | limbs[count];
        limbs[count] = (uint32_t)(rest / divisor);
        rest %= divisor;
    }
    return (uint32_t)rest;
}

maploc_status ml_rebuild_big_int(ml_rebuild *rebuild, const ml_node *node, maploc_value **value) {
    if (node->kind == ML_NODE_BIG_DIGITS)
        return ml_rebuild_text(rebuild, MAPLOC_VALUE_BIG_INT, node->text, node->length, value);
    size_t count = node->length / 4 + 1, capacity = 10 * count + 10;
    /* The time grows with the square of the length, and so does the price. */
    ML_TRY(ml_rebuild_spend(rebuild, ML_LIMIT_VALUES, count * count / 64));
    uint32_t *limbs = ML_NEW(&rebuild->graph.arena, uint32_t, count);
    char *digits = ML_NEW(&rebuild->graph.arena, char, capacity);
    if (!limbs || !digits) return ml_fail_memory(rebuild->error);
    bool negative = (unsigned char)node->text[node->length - 1] >= 0x80;
    unsigned carry = negative;
    for (size_t i = 0; i < node->length; i++, carry >>= 8) {
        carry += (unsigned char)(negative ? ~node->text[i] : node->text[i]);
        limbs[i / 4] |= (carry & 0xff) << 8 * (i % 4);
    }
    char *first = digits + capacity;
    while (count > 0) {
        uint32_t nine = divide(limbs, count, 1000000000);
        while (count > 0 && limbs[count - 1] == 0) count--;
        for (int i = 0; i < 9 && (nine || count); i++, nine /= 10)
            *--first = (char)('0' + nine % 10);
    }
    if (negative) *--first = '-';
    return ml_rebuild_text(rebuild, MAPLOC_VALUE_BIG_INT, first,
                           (size_t)(digits + capacity - first), value);
}

/* Before protocol 3, bytes are a string that is to be encoded as Latin-1. */
static const ml_node *encoded_string(const ml_node *node) {
    if (!ml_node_calls(node, "_codecs.encode") && !ml_node_calls(node, "builtins.bytearray"))
        return NULL;
    const ml_node *text = ml_node_item(node->arguments, 0),
                  *codec = ml_node_item(node->arguments, 1);
    bool latin1 = ml_node_spells(codec, "latin1") || ml_node_spells(codec, "latin-1");
    return latin1 && ml_node_is(text, ML_NODE_STRING) ? text : NULL;
}

/* False if a character is past U+00FF. */
static bool count_characters(const ml_node *string, size_t *count) {
    const unsigned char *at = (const unsigned char *)string->text, *end = at + string->length;
    size_t leads = 0, malformed = at < end && (*at & 0xc0) == 0x80;
    for (; at + 1 < end; at++) {
        bool leads_pair = (at[0] & 0xfe) == 0xc2;
        leads += leads_pair;
        malformed |= (at[0] >= 0xc0 && !leads_pair) | (leads_pair != ((at[1] & 0xc0) == 0x80));
    }
    *count = string->length - leads;
    return !malformed && (at == end || *at < 0xc0);
}

maploc_status ml_payload_of(ml_rebuild *rebuild, const ml_node *node, ml_payload *payload) {
    static const ml_node empty = {.kind = ML_NODE_BYTES, .text = ""};
    *payload = (ml_payload){0};
    if (ml_node_calls(node, "builtins.bytes") || ml_node_calls(node, "builtins.bytearray")) {
        if (node->arguments->count < 2)
            node = node->arguments->count ? node->arguments->items[0] : &empty;
    }
    const ml_node *string = encoded_string(node);
    if (string) node = string;
    if (!string && !ml_node_is(node, ML_NODE_BYTES) && !ml_node_is(node, ML_NODE_OLD_STRING))
        return MAPLOC_OK;
    if (node->text) ML_TRY(ml_rebuild_spend(rebuild, ML_LIMIT_PICKLE_BYTES, node->length));
    size_t size = node->length;
    if (!string || count_characters(string, &size)) *payload = (ml_payload){node, string, size};
    return MAPLOC_OK;
}

static void decode(const ml_payload *payload, unsigned char *out) {
    const unsigned char *at = (const unsigned char *)payload->node->text;
    if (!payload->encoded) memcpy(out, at, payload->size);
    for (size_t i = 0; payload->encoded && i < payload->size; i++) {
        unsigned paired = *at >> 7;
        out[i] = (unsigned char)(at[paired] | (*at & paired) << 6);
        at += 1 + paired;
    }
}

maploc_status ml_payload_copy(ml_rebuild *rebuild, const ml_payload *payload, ml_arena *arena,
                              unsigned char **bytes) {
    const ml_node *node = payload->node;
    if (!node->text) ML_TRY(ml_rebuild_spend(rebuild, ML_LIMIT_PICKLE_BYTES, node->length));
    *bytes = ml_arena_array(arena, payload->size + 1, 1);
    if (!*bytes) return ml_fail_memory(rebuild->error);
    if (!node->text)
        return ml_source_read(rebuild->source, *bytes, node->length, node->position,
                              rebuild->error);
    decode(payload, *bytes);
    return MAPLOC_OK;
}

maploc_status ml_payload_record(ml_rebuild *rebuild, const ml_payload *payload, ml_record *record) {
    if (!payload->node->text) {
        *record = (ml_record){.source = rebuild->source,
                              .offset = payload->node->position,
                              .size = payload->size,
                              .stored_size = payload->size};
        return MAPLOC_OK;
    }
    unsigned char *memory = malloc(payload->size + 1);
    if (!memory) return ml_fail_memory(rebuild->error);
    decode(payload, memory);
    return ml_reading_add_memory(rebuild->reading, memory, payload->size, record, rebuild->error);
}

maploc_status ml_payload_value(ml_rebuild *rebuild, const ml_node *node, maploc_value **value) {
    ml_payload payload;
    ML_TRY(ml_payload_of(rebuild, node, &payload));
    if (!payload.node) return MAPLOC_OK;
    unsigned char *bytes;
    ML_TRY(ml_payload_copy(rebuild, &payload, rebuild->reading->arena, &bytes));
    *value = ml_value_new(rebuild->reading->arena, MAPLOC_VALUE_BYTES);
    if (!*value) return ml_fail_memory(rebuild->error);
    (*value)->text = (const char *)bytes;
    (*value)->length = payload.size;
    return MAPLOC_OK;
}
