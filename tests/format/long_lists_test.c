/* Lists that are long enough to be packed give what short ones give, wherever they stand. */
#include "format/forge.h"

#include <stdlib.h>

enum {
    KINDS = 9
};

/* The item at a position: each opcode that can be packed, in turn. */
static void add_item(bytes *pickle, size_t position) {
    switch (position % KINDS) {
    case 0: ADD(pickle, "G\xbf\xf8\0\0\0\0\0\0"); break;
    case 1: bytes_add(pickle, (char[]){'K', (char)(position % 100)}, 2); break;
    case 2: ADD(pickle, "M\x34\x12"); break;
    case 3: ADD(pickle, "J\xfe\xff\xff\xff"); break;
    case 4: ADD(pickle, "\x8a\x08\0\0\0\0\0\0\0\x80"); break;
    case 5: ADD(pickle, "\x8a\0"); break;
    case 6: ADD(pickle, "N"); break;
    case 7: ADD(pickle, "\x88"); break;
    default: ADD(pickle, "\x89\x95\0\0\0\0\0\0\0\0"); break; /* and a FRAME */
    }
}

static void assert_item(const maploc_value *value, size_t position) {
    const int64_t integers[] = {0, (int64_t)position % 100, 0x1234, -2, INT64_MIN, 0};
    size_t kind = position % KINDS;
    double real;
    int64_t integer;
    bool truth;
    if (kind == 0)
        assert_true(maploc_value_float(value, &real) && real == -1.5);
    else if (kind < 6)
        assert_true(maploc_value_int(value, &integer) && integer == integers[kind]);
    else if (kind == 6)
        assert_int_equal(maploc_value_type_of(value), MAPLOC_VALUE_NONE);
    else
        assert_true(maploc_value_bool(value, &truth) && truth == (kind == 7));
}

static void add_batches(bytes *pickle, size_t count, size_t batch) {
    for (size_t i = 0; i < count; i++) {
        if (i % batch == 0) ADD(pickle, "(");
        add_item(pickle, i);
        if ((i + 1) % batch == 0 || i + 1 == count) ADD(pickle, "e");
    }
}

/* A plain pickle is read as a stream, and a checkpoint's as a whole. */
static void assert_list(const char *before, size_t count, size_t batch, const char *after,
                        size_t further) {
    bytes pickle = {0};
    ADD(&pickle, "\x80\x04(");
    ADD(&pickle, CALL("torch", "ByteStorage", "]")); /* a plain pickle needs a tensor */
    bytes_repeat(&pickle, before, 1);
    add_batches(&pickle, count, batch);
    bytes_repeat(&pickle, after, 1);
    ADD(&pickle, "t.");
    bytes files[] = {pickle, forge_checkpoint(pickle.data, pickle.size)};
    for (size_t file = 0; file < 2; file++) {
        maploc_error error;
        maploc_options options = {.size = sizeof options, .max_values = 1000000};
        maploc_index *index =
            maploc_open_memory(files[file].data, files[file].size, &options, &error);
        if (!index) fail_msg("%s", error.message);
        const maploc_value *list = maploc_index_get(index, "1");
        assert_int_equal(maploc_value_count(list), count + further);
        for (size_t i = 0; i < count; i++) assert_item(maploc_value_at(list, i), i);
        assert_null(maploc_value_at(list, count + further));
        assert_ptr_equal(maploc_value_find(list, "30"), maploc_value_at(list, 30));
        assert_null(maploc_value_find(list, "030"));
        assert_null(maploc_value_find(list, "30.0"));
        if (maploc_value_type_of(list) != MAPLOC_VALUE_OBJECT) {
            assert_null(maploc_value_key(list, 30));
            assert_null(maploc_value_find(list, "#30:key"));
        }
        maploc_index_close(index);
        free(files[file].data);
    }
}

static void batches_of_any_length_keep_their_items(void **state) {
    assert_list("]", 31, 1000, "", 0);
    assert_list("]", 36, 1000, "", 0);
    assert_list("]", 2005, 1000, "", 0);
    assert_list("]", 50000, 50000, "", 0); /* as TorchScript writes; past a stream's window */
}

static void other_items_and_other_containers_keep_them_too(void **state) {
    assert_list("]", 2000, 1000, "Vend\na", 1);
    assert_list(CALL("collections", "deque", ""), 2000, 1000, "", 0);
    assert_list("cbuiltins\ntuple\n(]", 2000, 1000, "tR", 0);
    assert_list(CALL("model", "History", ""), 2000, 1000, "", 0);
}

static void a_storage_may_be_a_long_list(void **state) {
    bytes pickle = {0};
    ADD(&pickle, "\x80\x02"
                 "ctorch\nByteStorage\n(](");
    for (char i = 0; i < 100; i++) bytes_add(&pickle, (char[]){'K', i}, 2);
    ADD(&pickle, "etR.");
    maploc_index *index = maploc_open_memory(pickle.data, pickle.size, NULL, NULL);
    maploc_checkpoint *model = maploc_load_index(index, maploc_map_none(), NULL, NULL);
    assert_non_null(model);
    const maploc_tensor *tensor = maploc_tensor_at(model, 0);
    assert_int_equal(tensor->numel, 100);
    for (size_t i = 0; i < 100; i++) assert_int_equal(((const char *)tensor->data)[i], i);
    maploc_close(model);
    maploc_index_close(index);
    free(pickle.data);
}

static void assert_refused(const char *end, maploc_options options, maploc_status code,
                           const char *words) {
    bytes pickle = {0};
    ADD(&pickle, "\x80\x02](");
    bytes_repeat(&pickle, "K\1", 5000);
    bytes_repeat(&pickle, end, 1);
    options.size = sizeof options;
    maploc_error error = refusal_of(pickle, &options);
    assert_error(error, code, words);
}

static void limits_and_damage_are_seen_in_a_batch(void **state) {
    assert_refused("e.", (maploc_options){.max_values = 4000}, MAPLOC_ERROR_LIMIT, "max_values");
    assert_refused("e.", (maploc_options){.max_pickle_bytes = 4000}, MAPLOC_ERROR_LIMIT,
                   "max_pickle_bytes");
    assert_refused("G\1\2", (maploc_options){0}, MAPLOC_ERROR_CORRUPT, "truncated");
    assert_refused("", (maploc_options){0}, MAPLOC_ERROR_CORRUPT, "truncated");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(batches_of_any_length_keep_their_items),
        cmocka_unit_test(other_items_and_other_containers_keep_them_too),
        cmocka_unit_test(a_storage_may_be_a_long_list),
        cmocka_unit_test(limits_and_damage_are_seen_in_a_batch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
