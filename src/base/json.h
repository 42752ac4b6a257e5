/* Parses JSON as Python's json module writes it: RFC 8259 with NaN, Infinity and -Infinity,
 * integers of any size, and strings with \u0000 or half of a surrogate pair. Unlike Python it
 * refuses an object that has a key twice. It does not recurse, and takes linear time.
 *
 *     ml_arena arena = {0};
 *     ml_json_input input = {text, length, .most_depth = 100, .most_values = 1000};
 *     const ml_json *root;
 *     if (ml_json_parse(&input, &arena, &root, error) == MAPLOC_OK)
 *         name = ml_json_string(ml_json_get(ml_json_at(root, 0), "name"));
 *     ml_arena_free(&arena);
 */
#ifndef ML_BASE_JSON_H
#define ML_BASE_JSON_H

#include "base/arena.h"

typedef enum ml_json_kind {
    ML_JSON_NULL,
    ML_JSON_BOOL,
    ML_JSON_INT,
    ML_JSON_BIG_INT, /* past 64 bits: `text` has the sign and the digits */
    ML_JSON_FLOAT,
    ML_JSON_STRING,
    ML_JSON_LIST,
    ML_JSON_OBJECT
} ml_json_kind;

/* Keys and strings are UTF-8 in the arena, and are followed by a NUL. Half of a surrogate pair
 * takes three bytes, as it does in a pickle. */
typedef struct ml_json {
    ml_json_kind kind;
    size_t start, end; /* the value's bytes in the input, with its quotes or brackets */
    const char *key;   /* of an object's member, else NULL */
    size_t key_length;
    union {
        int64_t integer; /* of a bool too */
        double real;
        struct {
            const char *text;
            size_t length;
        };
        struct {
            const struct ml_json *items; /* of a list, or an object's members, in their order */
            size_t count;
        };
    };
} ml_json;

/* Told apart, since the advice to the user differs. */
typedef enum ml_json_fault {
    ML_JSON_MALFORMED,
    ML_JSON_TRUNCATED,
    ML_JSON_DUPLICATE
} ml_json_fault;

typedef struct ml_json_input {
    const char *text; /* needs no NUL after it */
    size_t length;
    uint64_t most_depth;  /* lists and objects within each other */
    uint64_t most_values; /* keys do not count */
    bool refuse_nul;      /* for callers that use keys and strings without their length */

    /* Set by the parser. */
    uint64_t depth, values; /* the most that it met */
    ml_json_fault fault;    /* with MAPLOC_ERROR_CORRUPT */
} ml_json_input;

/* Malformed text is MAPLOC_ERROR_CORRUPT, and too much of it MAPLOC_ERROR_LIMIT. The message then
 * says only what is wrong, for the caller to add a place and a way out. The error's position is the
 * byte after the token at fault. */
maploc_status ml_json_parse(ml_json_input *input, ml_arena *arena, const ml_json **root,
                            maploc_error *error);

/* `member` is valid during the call. */
typedef maploc_status (*ml_json_member_fn)(const ml_json *member, void *user, maploc_error *error);

/* Parses an object, and hands each member to `take` instead of keeping it, which for a large object
 * saves most of the memory. A failure of `take` ends it. A fault between the members has the
 * position of its token's first byte. */
maploc_status ml_json_parse_members(ml_json_input *input, ml_json_member_fn take, void *user,
                                    maploc_error *error);

typedef struct ml_json_place {
    size_t line;   /* from 1 */
    size_t column; /* the characters of the line that come before the position */
} ml_json_place;

ml_json_place ml_json_place_of(const char *text, size_t position);

/* The length of the byte-order mark that starts the text, or 0. The parser takes none. */
size_t ml_json_mark_length(const char *text, size_t length);

/* The rest take NULL or a value of another kind too, and then give false, 0 or NULL. */

static inline bool ml_json_is(const ml_json *json, ml_json_kind kind) {
    return json && json->kind == kind;
}

static inline bool ml_json_is_true(const ml_json *json) {
    return ml_json_is(json, ML_JSON_BOOL) && json->integer;
}

static inline const char *ml_json_string(const ml_json *json) {
    return ml_json_is(json, ML_JSON_STRING) ? json->text : NULL;
}

/* Of an integer within 64 bits or a float. */
static inline double ml_json_number(const ml_json *json) {
    if (ml_json_is(json, ML_JSON_INT)) return (double)json->integer;
    return ml_json_is(json, ML_JSON_FLOAT) ? json->real : 0;
}

static inline size_t ml_json_item_count(const ml_json *list) {
    return ml_json_is(list, ML_JSON_LIST) ? list->count : 0;
}

static inline size_t ml_json_member_count(const ml_json *object) {
    return ml_json_is(object, ML_JSON_OBJECT) ? object->count : 0;
}

static inline const ml_json *ml_json_at(const ml_json *list, size_t position) {
    return position < ml_json_item_count(list) ? &list->items[position] : NULL;
}

/* Looks through all members: to visit many, go through `items` instead. */
const ml_json *ml_json_get(const ml_json *object, const char *key);

#endif
