/* Any text as JSON. Each value's span parses to that value again, and taking an object member by
 * member agrees with taking it whole. */
#include "base/json.h"
#include "fuzz/exercise.h"

#include <string.h>

static ml_json_input input_of(const char *text, size_t length) {
    return (ml_json_input){text, length, .most_depth = 32, .most_values = UINT64_MAX};
}

static void require_alike(const ml_json *a, const ml_json *b) {
    REQUIRE(a->kind == b->kind && a->end - a->start == b->end - b->start);
    if (a->kind == ML_JSON_STRING || a->kind == ML_JSON_BIG_INT)
        REQUIRE(a->length == b->length && memcmp(a->text, b->text, a->length + 1) == 0);
    else if (a->kind == ML_JSON_LIST || a->kind == ML_JSON_OBJECT)
        REQUIRE(a->count == b->count);
    else
        REQUIRE(a->integer == b->integer);
}

/* NOLINTNEXTLINE(misc-no-recursion): the depth is limited */
static void require_spans(const char *text, const ml_json *json) {
    ml_json_input input = input_of(text + json->start, json->end - json->start);
    ml_arena arena = {0};
    const ml_json *again;
    maploc_error error;
    REQUIRE(ml_json_parse(&input, &arena, &again, &error) == MAPLOC_OK);
    require_alike(json, again);
    ml_arena_free(&arena);
    for (size_t i = 0; i < ml_json_item_count(json) + ml_json_member_count(json); i++)
        require_spans(text, &json->items[i]);
}

typedef struct comparison {
    const ml_json *whole;
    size_t taken;
} comparison;

static maploc_status compare_member(const ml_json *member, void *user, maploc_error *error) {
    comparison *with = user;
    if (!with->whole) return MAPLOC_OK;
    REQUIRE(with->taken < ml_json_member_count(with->whole));
    require_alike(member, &with->whole->items[with->taken++]);
    return MAPLOC_OK;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    ml_json_input input = input_of((const char *)data, size);
    ml_arena arena = {0};
    comparison with = {0};
    maploc_error error;
    ml_error_clear(&error);
    ml_json_parse(&input, &arena, &with.whole, &error);
    require_outcome(with.whole, &error);
    if (with.whole)
        require_spans(input.text, with.whole);
    else
        REQUIRE(error.position >= 0 && (size_t)error.position <= size);
    bool taken = ml_json_parse_members(&input, compare_member, &with, &error) == MAPLOC_OK;
    REQUIRE(taken == ml_json_is(with.whole, ML_JSON_OBJECT));
    REQUIRE(with.taken == ml_json_member_count(with.whole));
    ml_arena_free(&arena);
    return 0;
}
