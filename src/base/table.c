#include "base/table.h"

#include "base/pages.h"

#include <string.h>
#include <sys/random.h>

/* Slots are reached at random, so they are kept small enough to stay in the cache. The pairs lie
 * after them, in the order in which they came. */
struct ml_table_slot {
    uint32_t hash;
    uint32_t pair; /* counted from 1; 0 in a free slot */
};

typedef struct pair {
    const void *key;
    size_t length;
    size_t value;
} pair;

static size_t most_pairs(size_t capacity) {
    return capacity / 4 * 3;
}

static size_t bytes_of(size_t capacity) {
    return capacity * sizeof(struct ml_table_slot) + most_pairs(capacity) * sizeof(pair);
}

static pair *pairs_of(const ml_table *table) {
    return (pair *)(table->slots + table->capacity);
}

static uint64_t rotate(uint64_t x, unsigned by) {
    return x << by | x >> (64 - by);
}

static inline void sip_round(uint64_t v[4]) {
    v[0] += v[1];
    v[2] += v[3];
    v[1] = rotate(v[1], 13) ^ v[0];
    v[3] = rotate(v[3], 16) ^ v[2];
    v[0] = rotate(v[0], 32) + v[3];
    v[2] += v[1];
    v[1] = rotate(v[1], 17) ^ v[2];
    v[3] = rotate(v[3], 21) ^ v[0];
    v[2] = rotate(v[2], 32);
}

static inline void absorb(uint64_t v[4], uint64_t word) {
    v[3] ^= word;
    sip_round(v);
    v[0] ^= word;
}

/* SipHash-1-3, on words in the host's byte order. */
uint64_t ml_table_hash(const ml_table *table, const void *bytes, size_t length) {
    const unsigned char *key = bytes;
    uint64_t v[4] = {table->secret[0] ^ 0x736f6d6570736575, table->secret[1] ^ 0x646f72616e646f6d,
                     table->secret[0] ^ 0x6c7967656e657261, table->secret[1] ^ 0x7465646279746573};
    size_t at = 0;
    for (uint64_t word; length - at >= 8; at += 8) {
        memcpy(&word, key + at, 8);
        absorb(v, word);
    }
    uint64_t last = (uint64_t)length << 56;
    for (unsigned shift = 0; at < length; at++, shift += 8) last |= (uint64_t)key[at] << shift;
    absorb(v, last);
    v[2] ^= 0xff;
    for (int i = 0; i < 3; i++) sip_round(v);
    return v[0] ^ v[1] ^ v[2] ^ v[3];
}

static struct ml_table_slot *slot_for(const ml_table *table, const void *key, size_t length,
                                      uint32_t hash) {
    for (size_t at = hash;; at++) {
        struct ml_table_slot *slot = &table->slots[at & (table->capacity - 1)];
        if (!slot->pair) return slot;
        if (slot->hash != hash) continue;
        const pair *found = &pairs_of(table)[slot->pair - 1];
        if (found->length == length && memcmp(found->key, key, length) == 0) return slot;
    }
}

static void move_into(ml_table *grown, const ml_table *table) {
    memcpy(pairs_of(grown), pairs_of(table), table->count * sizeof(pair));
    for (size_t i = 0; i < table->capacity; i++) {
        size_t at = table->slots[i].hash;
        if (!table->slots[i].pair) continue;
        while (grown->slots[at & (grown->capacity - 1)].pair) at++;
        grown->slots[at & (grown->capacity - 1)] = table->slots[i];
    }
}

bool ml_table_reserve(ml_table *table, size_t count) {
    if (count <= most_pairs(table->capacity)) return true;
    if (count > most_pairs((size_t)UINT32_MAX + 1)) return false;
    ml_table grown = *table;
    grown.capacity = 16;
    while (count > most_pairs(grown.capacity)) grown.capacity *= 2;
    grown.slots = ml_zeroed_allocate(bytes_of(grown.capacity));
    if (!grown.slots) return false;
    if (table->slots) {
        move_into(&grown, table);
    } else if (getentropy(grown.secret, sizeof grown.secret) != 0) {
        grown.secret[0] = (uintptr_t)grown.slots; /* address randomisation is the next best */
        grown.secret[1] = (uintptr_t)&grown;
    }
    ml_table_free(table);
    *table = grown;
    return true;
}

size_t ml_table_add(ml_table *table, const void *key, size_t length, size_t value) {
    if (!ml_table_reserve(table, table->count + 1)) return ML_NOT_FOUND;
    uint32_t hash = (uint32_t)ml_table_hash(table, key, length);
    struct ml_table_slot *slot = slot_for(table, key, length, hash);
    if (slot->pair) return pairs_of(table)[slot->pair - 1].value;
    pairs_of(table)[table->count++] = (pair){key, length, value};
    *slot = (struct ml_table_slot){hash, (uint32_t)table->count};
    return value;
}

size_t ml_table_find(const ml_table *table, const void *key, size_t length) {
    if (table->count == 0) return ML_NOT_FOUND;
    const struct ml_table_slot *slot =
        slot_for(table, key, length, (uint32_t)ml_table_hash(table, key, length));
    return slot->pair ? pairs_of(table)[slot->pair - 1].value : ML_NOT_FOUND;
}

void ml_table_free(ml_table *table) {
    ml_zeroed_free(table->slots, bytes_of(table->capacity));
    *table = (ml_table){0};
}
