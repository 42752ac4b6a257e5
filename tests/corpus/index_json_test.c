/* An index of shards may hold whatever Python's json.dump writes. */
#include "scratch.h"

#include <math.h>

static double real_at(const maploc_value *metadata, const char *path) {
    double real = 0;
    assert_true(maploc_value_float(maploc_value_find(metadata, path), &real));
    return real;
}

static void what_only_python_writes_arrives_as_values(void **state) {
    put_scalars("one", "a", 1);
    put_json("index", "{'metadata': {'loss': NaN, 'range': [-Infinity, Infinity], "
                      "'seed': 18446744073709551616, 'k\\u0000': '\\udc80'}, "
                      "'weight_map': {'a': 'one'}}");
    maploc_checkpoint *model = must_load("index");
    const maploc_value *metadata = maploc_metadata(model);
    assert_true(isnan(real_at(metadata, "loss")));
    assert_true(real_at(metadata, "range.0") == -INFINITY);
    assert_true(real_at(metadata, "range.1") == INFINITY);
    const maploc_value *seed = maploc_value_find(metadata, "seed");
    assert_int_equal(maploc_value_type_of(seed), MAPLOC_VALUE_BIG_INT);
    assert_string_equal(maploc_value_text(seed, NULL), "18446744073709551616");
    size_t length;
    maploc_value_text(maploc_value_key(metadata, 3), &length);
    assert_int_equal(length, 2);
    assert_string_equal(maploc_value_text(maploc_value_at(metadata, 3), NULL), "\xed\xb2\x80");
    maploc_close(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {scratch_test(what_only_python_writes_arrives_as_values)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
