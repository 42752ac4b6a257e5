/* The pickle machine against the meaning that Python's pickletools gives each opcode. */
#include "base/checked.h"
#include "pickle/pickle.h"
#include "support/testing.h"

#include <stdio.h>

typedef struct example {
    const char *pickle;
    size_t length;
    const char *expected;
} example;

#define EXAMPLE(pickle, expected)                                                                  \
    { pickle, sizeof(pickle) - 1, expected }

static void show(FILE *out, const char *pickle, const ml_node *node);

/* NOLINTNEXTLINE(misc-no-recursion): the examples are shallow */
static void show_part(FILE *out, const char *pickle, const char *label, const ml_node *node) {
    if (!node) return;
    fputs(label, out);
    show(out, pickle, node);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static void show(FILE *out, const char *pickle, const ml_node *node) {
    static const char *const kinds[] = {"none", "bool", "",      "binary", "digits", "",
                                        "str",  "old",  "bytes", "global", "tuple",  "list",
                                        "set",  "dict", "call",  "id"};
    fputs(kinds[node->kind], out);
    if (node->kind == ML_NODE_BOOL || node->kind == ML_NODE_INT) {
        fprintf(out, "%lld", (long long)node->integer);
    } else if (node->kind == ML_NODE_FLOAT) {
        fprintf(out, "%.2f", node->real);
    } else if (node->kind >= ML_NODE_BIG_BINARY && node->kind <= ML_NODE_GLOBAL) {
        fprintf(out, "'%.*s'", (int)node->length,
                node->text ? node->text : pickle + node->position);
    } else if (node->kind >= ML_NODE_TUPLE && node->kind <= ML_NODE_DICT) {
        fputc('(', out);
        for (size_t i = 0; i < node->count; i++)
            show_part(out, pickle, i ? " " : "", node->items[i]);
        fputc(')', out);
    } else if (node->kind == ML_NODE_PERSISTENT) {
        show_part(out, pickle, " ", node->id);
    } else if (node->kind == ML_NODE_CALL) {
        ml_call_more more = node->more ? *node->more : (ml_call_more){0};
        show_part(out, pickle, " ", node->callable);
        show_part(out, pickle, " ", node->arguments);
        show_part(out, pickle, " keywords ", more.keywords);
        show_part(out, pickle, " state ", more.state);
        show_part(out, pickle, " elements ", more.elements);
        show_part(out, pickle, " entries ", more.entries);
    }
}

static uint64_t bytes_read;

static maploc_status read_text(const void *text, void *buffer, size_t nbytes, uint64_t position,
                               maploc_error *error) {
    memcpy(buffer, (const char *)text + position, nbytes);
    bytes_read += nbytes;
    return MAPLOC_OK;
}

/* Gives the graph as text, or the error's message. */
static maploc_status run(const char *pickle, size_t length, bool streamed, maploc_error *error) {
    ml_graph graph = {.values_left = 10000};
    ml_pickle_input input = streamed ? ml_pickle_stream(read_text, pickle, 0, length)
                                     : ml_pickle_in_memory(pickle, length);
    ml_node *root;
    ml_error_clear(error);
    maploc_status status = ml_pickle_load(&graph, &input, &root, error);
    ml_pickle_input_free(&input);
    if (status == MAPLOC_OK) {
        FILE *out = fmemopen(error->message, sizeof error->message - 1, "w");
        show(out, pickle, root);
        fclose(out);
        assert_int_equal(input.position, length);
    }
    ml_graph_free(&graph);
    return status;
}

static const example valid[] = {
    EXAMPLE("(NI01\nI00\n\x88\x89t.", "tuple(none bool1 bool0 bool1 bool0)"),
    EXAMPLE("(I1\nI-5\nL7L\nK\xffM\x00\x01J\xfe\xff\xff\xffl.", "list(1 -5 7 255 256 -2)"),
    EXAMPLE("L-9223372036854775808\n.", "-9223372036854775808"),
    EXAMPLE("L9223372036854775808L\n.", "digits'9223372036854775808'"),
    EXAMPLE("\x8a\x00\x8a\x02\x00\xff\x8b\x01\0\0\0\x7f\x87.", "tuple(0 -256 127)"),
    EXAMPLE("\x8a\x0a\x01\0\0\0\0\0\0\0\0\0.", "1"),
    EXAMPLE("\x8a\x09ghijklmno.", "binary'ghijklmno'"),
    EXAMPLE("F-2.5e1\nG\x3f\xf8\0\0\0\0\0\0\x86.", "tuple(-25.00 1.50)"),
    EXAMPLE("S'a\\n\\x41\\101\\'\\q'\n.", "old'a\nAA'\\q'"),
    EXAMPLE("U\x01xT\x01\0\0\0y\x86.", "tuple(old'x' old'y')"),
    EXAMPLE("V\xe9\\u20ac\\U0001f600\\n\n.", "str'é€😀\\n'"),
    EXAMPLE("X\x01\0\0\0x\x8c\x01y\x8d\x01\0\0\0\0\0\0\0z\x87.", "tuple(str'x' str'y' str'z')"),
    EXAMPLE("(C\x01wB\x01\0\0\0x\x8e\x01\0\0\0\0\0\0\0y\x96\x01\0\0\0\0\0\0\0z\x98t.",
            "tuple(bytes'w' bytes'x' bytes'y' bytes'z')"),
    EXAMPLE("(K\1lK\2a(K\3K\4e(e.", "list(1 2 3 4)"),
    EXAMPLE("(K\1K\2dK\3K\4s(K\5K\6u.", "dict(1 2 3 4 5 6)"),
    EXAMPLE("\x8f(K\1\x90(K\2\x91\x86.", "tuple(set(1) set(2))"),
    EXAMPLE("K\1K\2"
            "0(K\3"
            "1(02\x86.",
            "tuple(1 1)"),
    EXAMPLE("(K\1p0\nK\2q\1K\3\x94g0\nh\1j\2\0\0\0t.", "tuple(1 2 3 1 2 3)"),
    EXAMPLE("(K\1r\xff\xff\xff\xffK\2r\xff\xff\xff\xffj\xff\xff\xff\xfft.", "tuple(1 2 2)"),
    EXAMPLE("K\7p9000000000000000000\ng9000000000000000000\n\x86.", "tuple(7 7)"),
    EXAMPLE("\x80\x05\x95\x03\0\0\0\0\0\0\0)\x85.", "tuple(tuple())"),
    EXAMPLE("cos\nsystem\nVls\n\x85R.", "call global'os.system' tuple(str'ls')"),
    EXAMPLE("Vm\nVC\n\x93)\x81K\1bK\2aK\3K\4s.",
            "call global'm.C' tuple() state 1 elements list(2) entries dict(3 4)"),
    EXAMPLE("cm\nC\n)}\x92(K\1\x90.", "call global'm.C' tuple() keywords dict() elements list(1)"),
    EXAMPLE("(K\1im\nC\n.", "call global'm.C' tuple(1)"),
    EXAMPLE("(cm\nC\nK\1o.", "call global'm.C' tuple(1)"),
    EXAMPLE("Pkey\nK\1Q\x86.", "tuple(id old'key' id 1)"),
    EXAMPLE("\x83\x01\x01.", "global'copyreg.extension_257'"),
};

static void every_opcode_has_its_meaning(void **state) {
    maploc_error error;
    for (size_t i = 0; i < 2 * ML_COUNT_OF(valid); i++) {
        assert_ok(run(valid[i / 2].pickle, valid[i / 2].length, i % 2, &error), error);
        assert_string_equal(error.message, valid[i / 2].expected);
    }
}

static void every_prefix_is_truncated(void **state) {
    maploc_error error;
    for (size_t i = 0; i < 2 * ML_COUNT_OF(valid); i++)
        for (size_t length = 0; length < valid[i / 2].length; length++) {
            run(valid[i / 2].pickle, length, i % 2, &error);
            assert_error(error, MAPLOC_ERROR_CORRUPT, "truncated");
        }
}

static void nonsense_is_refused(void **state) {
    static const example damaged[] = {
        EXAMPLE(".", "stack is empty"),
        EXAMPLE("N(\x85.", "stack is empty"),
        EXAMPLE("Nt.", "no mark"),
        EXAMPLE("\xff", "no such opcode"),
        EXAMPLE("h\0.", "memo has no"),
        EXAMPLE("Np-1\n.", "memo index"),
        EXAMPLE("(Nd.", "no value"),
        EXAMPLE("}(Nu.", "no value"),
        EXAMPLE(")Na.", "cannot take"),
        EXAMPLE("]Nb.", "no object"),
        EXAMPLE("NNR.", "no tuple"),
        EXAMPLE("N)N\x92.", "no dict"),
        EXAMPLE("(o.", "no class"),
        EXAMPLE("NN\x93.", "no string"),
        EXAMPLE("I1x\n.", "integer"),
        EXAMPLE("I-\n.", "integer"),
        EXAMPLE("F1,5\n.", "float"),
        EXAMPLE("S'a\"\n.", "quotes"),
        EXAMPLE("S'\\x4'\n.", "escape"),
        EXAMPLE("V\\U00110000\n.", "escape"),
        EXAMPLE("\x8e\xff\xff\xff\xff\xff\xff\xff\xff.", "truncated"),
        EXAMPLE("\x8d\xff\xff\xff\xff\xff\xff\xff\x7f.", "truncated"),
    };
    maploc_error error;
    for (size_t i = 0; i < 2 * ML_COUNT_OF(damaged); i++) {
        run(damaged[i / 2].pickle, damaged[i / 2].length, i % 2, &error);
        assert_error(error, MAPLOC_ERROR_CORRUPT, damaged[i / 2].expected);
    }
    run("NNN\xff", 4, false, &error);
    assert_int_equal(error.position, 3);
    run("\x80\x06N.", 4, false, &error);
    assert_error(error, MAPLOC_ERROR_UNSUPPORTED, "protocol 6");
    run("\x97.", 2, false, &error);
    assert_error(error, MAPLOC_ERROR_UNSUPPORTED, "out of band");
}

static void a_stream_passes_over_bytes_and_takes_long_lines(void **state) {
    enum {
        LONG = 1 << 20
    };
    static char pickle[5 + LONG + 3] = "B\0\0\x10\0";
    maploc_error error;
    memcpy(pickle + 5 + LONG, (char[]){'0', 'N', '.'}, 3);
    bytes_read = 0;
    assert_ok(run(pickle, sizeof pickle, true, &error), error);
    assert_in_range(bytes_read, 1, 4096);

    memset(pickle, 'V', 4 + LONG);
    pickle[4 + LONG] = '\n';
    assert_ok(run(pickle, sizeof pickle, true, &error), error);
    assert_string_equal(error.message, "none");
    assert_in_range(bytes_read, LONG, 4 * LONG);
}

static void a_trace_tells_a_literal_from_a_memo_get(void **state) {
    static const char pickle[] = "\x8c\x03"
                                 "cpu\x94h\0\x86.";
    ml_graph graph = {.values_left = 100, .trace = true};
    ml_pickle_input input = ml_pickle_in_memory(pickle, sizeof pickle - 1);
    ml_node *root;
    maploc_error error;
    assert_ok(ml_pickle_load(&graph, &input, &root, &error), error);
    assert_ptr_equal(root->items[0], root->items[1]);
    assert_int_equal(ml_node_origin(root, 0).start, 0);
    assert_int_equal(ml_node_origin(root, 0).end, 5);
    assert_int_equal(ml_node_origin(root, 1).start, 6);
    assert_int_equal(ml_node_origin(root, 1).end, 8);
    ml_graph_free(&graph);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_opcode_has_its_meaning),
        cmocka_unit_test(every_prefix_is_truncated),
        cmocka_unit_test(nonsense_is_refused),
        cmocka_unit_test(a_stream_passes_over_bytes_and_takes_long_lines),
        cmocka_unit_test(a_trace_tells_a_literal_from_a_memo_get),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
