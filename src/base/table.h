/* A hash map from bytes to a number. A zeroed ml_table is empty. It borrows its keys.
 * Each table has a random hash key, so a file cannot choose names that collide. */
#ifndef ML_BASE_TABLE_H
#define ML_BASE_TABLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct ml_table {
    struct ml_table_slot *slots;
    size_t count, capacity;
    uint64_t secret[2];
} ml_table;

#define ML_NOT_FOUND SIZE_MAX

/* Reserves space for `count` keys in all. False when out of memory. */
bool ml_table_reserve(ml_table *table, size_t count);

/* Adds the key with `value` unless it is there, and gives the value that it then has:
 * ML_NOT_FOUND when out of memory. `key` is not NULL. */
size_t ml_table_add(ml_table *table, const void *key, size_t length, size_t value);

size_t ml_table_find(const ml_table *table, const void *key, size_t length);
/* The secret hash of a table that has reserved space. */
uint64_t ml_table_hash(const ml_table *table, const void *key, size_t length);

void ml_table_free(ml_table *table);

#endif
