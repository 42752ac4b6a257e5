/* safetensors headers that the safetensors package does not write. */
#include "scratch.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

static const char bytes[] = "\1\2\3\4\5\6\7\10";

#define ONE(dtype, shape, offsets)                                                                 \
    "{'w':{'dtype':" dtype ",'shape':" shape ",'data_offsets':" offsets "}}"
#define BYTES(name, begin, end)                                                                    \
    "'" name "':{'dtype':'U8','shape':[4],'data_offsets':[" #begin "," #end "]}"

static void tensors_may_lie_in_any_order_and_unaligned(void **state) {
    put_safetensors(
        "x",
        "{ '__metadata__': null,\n'b' : {'dtype':'I16','shape':[2],'data_offsets':[1,5]} , "
        "'a':{'dtype':'U8','shape':[],'data_offsets':[0,1]}}   ",
        bytes, 5);
    maploc_checkpoint *model = must_load("x");
    assert_string_equal(maploc_tensor_at(model, 0)->name, "b");
    assert_int_equal(((const int16_t *)maploc_find(model, "b")->data)[1], 0x0504);
    assert_int_equal(scalar(model, "a"), 1);
    assert_null(maploc_metadata(model));
    maploc_close(model);
}

static void metadata_is_a_value(void **state) {
    put_safetensors("x", "{'__metadata__':{'a':'b\\u0000c','n':[1,0.5,true,null,{'k':false}]}}", "",
                    0);
    maploc_checkpoint *model = must_load("x");
    const maploc_value *metadata = maploc_metadata(model);
    size_t length = 0;
    double half = 0;
    bool truth = false;
    assert_int_equal(maploc_tensor_count(model), 0);
    assert_memory_equal(maploc_value_text(maploc_value_find(metadata, "a"), &length), "b\0c", 4);
    assert_int_equal(length, 3);
    assert_int_equal(maploc_value_type_of(maploc_value_find(metadata, "n.0")), MAPLOC_VALUE_INT);
    assert_true(maploc_value_float(maploc_value_find(metadata, "n.1"), &half) && half == 0.5);
    assert_true(maploc_value_bool(maploc_value_find(metadata, "n.2"), &truth) && truth);
    assert_int_equal(maploc_value_type_of(maploc_value_find(metadata, "n.3")), MAPLOC_VALUE_NONE);
    assert_true(maploc_value_bool(maploc_value_find(metadata, "n.4.k"), &truth) && !truth);
    maploc_close(model);
}

static void faults_in_the_header_are_named(void **state) {
    static const struct {
        const char *header;
        maploc_status code;
        const char *words;
    } cases[] = {
        {"{'w':3}", MAPLOC_ERROR_CORRUPT, "tensor 'w': it has no dtype"},
        {ONE("'F6_E2M3'", "[8]", "[0,6]"), MAPLOC_ERROR_UNSUPPORTED, "F6_E2M3"},
        {ONE("'F4'", "[16,1]", "[0,8]"), MAPLOC_ERROR_UNSUPPORTED, "pairs"},
        {ONE("'U8'", "8", "[0,8]"), MAPLOC_ERROR_CORRUPT, "no shape"},
        {ONE("'U8'", "[-8]", "[0,8]"), MAPLOC_ERROR_CORRUPT, "shape is malformed"},
        {ONE("'U8'", "[8.0]", "[0,8]"), MAPLOC_ERROR_CORRUPT, "shape is malformed"},
        {ONE("'F64'", "[2305843009213693953]", "[0,8]"), MAPLOC_ERROR_CORRUPT, "impossibly large"},
        {ONE("'U8'", "[8]", "[8,0]"), MAPLOC_ERROR_CORRUPT, "data_offsets are malformed"},
        {ONE("'U8'", "[8]", "[-4,4]"), MAPLOC_ERROR_CORRUPT, "data_offsets are malformed"},
        {ONE("'U8'", "[8]", "[0,8,9]"), MAPLOC_ERROR_CORRUPT, "data_offsets are malformed"},
        {ONE("'F32'", "[3]", "[0,8]"), MAPLOC_ERROR_CORRUPT, "do not fit"},
        {ONE("'U8'", "[8]", "[9223372036854775799,9223372036854775807]"), MAPLOC_ERROR_CORRUPT,
         "truncated"},
        {ONE("'U8'", "[5]", "[0,5]"), MAPLOC_ERROR_CORRUPT, "3 bytes"},
        {"{" BYTES("a", 0, 4) "," BYTES("a", 4, 8) "}", MAPLOC_ERROR_CORRUPT, "duplicate"},
        {"{" BYTES("a", 0, 4) "," BYTES("b", 3, 7) "}", MAPLOC_ERROR_CORRUPT, "overlap"},
        {"{" BYTES("a", 0, 4) ",}", MAPLOC_ERROR_CORRUPT, "a name is expected"},
        {"{'w' 3}", MAPLOC_ERROR_CORRUPT, "header is damaged at byte 13: ':'"},
        {"{'w':[1,]}", MAPLOC_ERROR_CORRUPT, "header is damaged at byte 17"},
        {"{'w':", MAPLOC_ERROR_CORRUPT, "end of file"},
        {"{" BYTES("a", 0, 4) BYTES("b", 4, 8) "}", MAPLOC_ERROR_CORRUPT, "a comma or a brace"},
        {"{" BYTES("a", 0, 4), MAPLOC_ERROR_CORRUPT, "a comma or a brace"},
        {ONE("'U8'", "[8]", "[0,8]") "}", MAPLOC_ERROR_CORRUPT, "its end is expected"},
        {"{ }", MAPLOC_ERROR_CORRUPT, "8 bytes"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        put_safetensors("x.safetensors", cases[i].header, bytes, 8);
        assert_refused("x.safetensors", cases[i].code, "x.safetensors", cases[i].words);
    }
}

/* The safetensors package takes these too. */
static void the_header_may_start_with_any_white_space(void **state) {
    static const int lengths[] = {1, 499, 500, 501, 700};
    for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++) {
        char header[1024];
        snprintf(header, sizeof header, " \r\n\t%*s{" BYTES("a", 0, 4) "}", lengths[i], "");
        put_safetensors("x", header, bytes, 4);
        maploc_close(must_load("x"));
    }
}

static void cutting_off_trailing_bytes_as_told_mends_the_file(void **state) {
    maploc_error error;
    char advice[32];
    put_safetensors("x", "{" BYTES("a", 0, 4) "}", bytes, 8);
    assert_null(maploc_open("x", NULL, &error));
    snprintf(advice, sizeof advice, "head -c %d ", (int)error.position);
    assert_error(error, MAPLOC_ERROR_CORRUPT, "4 bytes after its last tensor", advice);
    assert_null(strstr(error.message, "again"));
    assert_int_equal(truncate("x", error.position), 0);
    maploc_close(must_load("x"));

    put_safetensors("x", "{" BYTES("a", 4, 8) "}", bytes, 8); /* no cut closes a gap */
    assert_refused("x", MAPLOC_ERROR_CORRUPT, "belong to no tensor");
}

static void limits_apply_to_the_header(void **state) {
    put_safetensors("x",
                    "{'__metadata__':{'a':[[[[0]]]]},'w':{'dtype':'U8','shape':[2,2,2],"
                    "'data_offsets':[0,8]}}",
                    bytes, 8);
    static const struct {
        maploc_options options;
        const char *name;
    } cases[] = {
        {{.size = sizeof(maploc_options), .max_pickle_bytes = 20}, "max_pickle_bytes"},
        {{.size = sizeof(maploc_options), .max_values = 5}, "max_values"},
        {{.size = sizeof(maploc_options), .max_depth = 3}, "max_depth"},
        {{.size = sizeof(maploc_options), .max_dims = 2}, "max_dims"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        maploc_error error;
        assert_null(maploc_open("x", &cases[i].options, &error));
        assert_error(error, MAPLOC_ERROR_LIMIT, cases[i].name);
    }
}

static void fifty_thousand_tensors_are_within_the_limits(void **state) {
    enum {
        COUNT = 50000
    };
    static char header[COUNT * 80];
    static unsigned char data[COUNT];
    char *end = header;
    for (int i = 0; i < COUNT; i++) {
        data[i] = (unsigned char)(i % 251);
        end += sprintf(end, "%c'%d':{'dtype':'U8','shape':[1],'data_offsets':[%d,%d]}",
                       i ? ',' : '{', i, i, i + 1);
    }
    *end = '}';
    put_safetensors("x", header, data, COUNT);
    maploc_checkpoint *model = must_load("x");
    assert_int_equal(maploc_tensor_count(model), COUNT);
    assert_int_equal(scalar(model, "49999"), 49999 % 251);
    maploc_close(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(tensors_may_lie_in_any_order_and_unaligned),
        scratch_test(metadata_is_a_value),
        scratch_test(faults_in_the_header_are_named),
        scratch_test(the_header_may_start_with_any_white_space),
        scratch_test(cutting_off_trailing_bytes_as_told_mends_the_file),
        scratch_test(limits_apply_to_the_header),
        scratch_test(fifty_thousand_tensors_are_within_the_limits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
