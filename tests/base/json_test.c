/* What json_against_python.py cannot see: the places of faults, and the limits. */
#include "base/json.h"
#include "support/testing.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

static maploc_error parse(ml_json_input input) {
    ml_arena arena = {0};
    const ml_json *root;
    maploc_error error;
    ml_error_clear(&error);
    ml_json_parse(&input, &arena, &root, &error);
    ml_arena_free(&arena);
    return error;
}

static void assert_as_jansson(const char *text, size_t length) {
    json_error_t fault;
    json_t *json = json_loadb(text, length, JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, &fault);
    maploc_error error = parse((ml_json_input){text, length, 99, 99, .refuse_nul = true});
    assert_int_equal(error.code == MAPLOC_OK, json != NULL);
    json_decref(json);
    if (error.code == MAPLOC_OK) return;
    if (error.position != fault.position)
        fail_msg("%.*s: %s at %d", (int)length, text, fault.text, fault.position);
    ml_json_place place = ml_json_place_of(text, (size_t)error.position);
    assert_int_equal(place.line, fault.line);
    assert_int_equal(place.column, fault.column);
}

/* Release 1.0 gave Jansson's positions, lines and columns, and callers may rely on them. */
static void faults_lie_where_jansson_puts_them(void **state) {
    static const char policy[] = "{\"größe\": [-10, 2.5e+3, true, null],\r\n"
                                 " \"a\": {\"x\": \"\\n\\u1234\", \"\": []}}\n";
    static const char bytes[] = "{}[],:\"\\ \n-+.e0x'/\xff";
    char text[sizeof policy];
    for (size_t at = 0; at < sizeof policy - 1; at++) {
        assert_as_jansson(policy, at);
        for (const char *byte = bytes; *byte; byte++) {
            memcpy(text, policy, sizeof policy);
            text[at] = *byte;
            assert_as_jansson(text, sizeof policy - 1);
        }
        memcpy(text + at, policy + at + 1, sizeof policy - at - 1);
        assert_as_jansson(text, sizeof policy - 2);
    }
}

static void limits_are_exact(void **state) {
    static const char text[] = "[[1, {\"a\": \"[,,{\"}]]";
    assert_int_equal(parse((ml_json_input){text, sizeof text - 1, 3, .most_values = 5}).code,
                     MAPLOC_OK);
    assert_int_equal(parse((ml_json_input){text, sizeof text - 1, 2, .most_values = 5}).code,
                     MAPLOC_ERROR_LIMIT);
    assert_int_equal(parse((ml_json_input){text, sizeof text - 1, 3, .most_values = 4}).code,
                     MAPLOC_ERROR_LIMIT);
}

static void depth_takes_no_stack(void **state) {
    const size_t depth = 200000;
    char *text = malloc(2 * depth);
    assert_non_null(text);
    memset(text, '[', depth);
    memset(text + depth, ']', depth);
    assert_int_equal(parse((ml_json_input){text, 2 * depth, depth, .most_values = depth}).code,
                     MAPLOC_OK);
    free(text);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(faults_lie_where_jansson_puts_them),
        cmocka_unit_test(limits_are_exact),
        cmocka_unit_test(depth_takes_no_stack),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
