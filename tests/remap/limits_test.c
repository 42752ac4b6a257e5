/* Small archives that would make a search for devices or a remap cost much. */
#include "remap/support.h"

#include <stdlib.h>

static char *repeat(const char *start, const char *text, size_t times, const char *end) {
    char *whole = malloc(strlen(start) + strlen(text) * times + strlen(end) + 1);
    assert_non_null(whole);
    char *at = stpcpy(whole, start);
    for (size_t i = 0; i < times; i++) at = stpcpy(at, text);
    stpcpy(at, end);
    return whole;
}

static blob text_blob(const char *text) {
    return (blob){text, strlen(text)};
}

/* Each of the two code entries has `code`. */
static void write_module(const char *pickle, const char *code_name, const char *code) {
    write_zip("in.pt", (entry[]){{"a/data.pkl", text_blob(pickle), true},
                                 {"a/constants.pkl", BLOB(")."), false},
                                 {code_name, text_blob(code), true},
                                 {"a/code/other.py", text_blob(code), true},
                                 {0}});
}

static void assert_both_refuse(const maploc_options *options, const char *limit) {
    maploc_error error;
    assert_null(try_remap("in.pt", "cuda:1", options, &error));
    assert_error(error, MAPLOC_ERROR_LIMIT, limit);
    maploc_index *index = open_index("in.pt");
    assert_null(maploc_find_devices(index, options, &error));
    assert_error(error, MAPLOC_ERROR_LIMIT, limit);
    maploc_index_close(index);
}

#define MODULE "c__torch__\nNet\n)R"

static void findings_count_as_values(void **state) {
    char *code = repeat("", "torch.cpu()", 20000, "");
    write_module(MODULE ".", "a/code/net.py", code);
    assert_both_refuse(NULL, "max_values");
    free(code);

    char *pickle = repeat(MODULE "(" DEVICE "(Vcpu\ntR", "2", 30000, "lb.");
    write_module(pickle, "a/code/net.py", "");
    assert_both_refuse(NULL, "too many devices");
    free(pickle);

    pickle = repeat("(ctorch.cuda\nFloatTensor\n", "2", 30000, "l.");
    write_module(pickle, "a/code/net.py", "");
    maploc_error error;
    assert_null(try_remap("in.pt", "cpu", NULL, &error));
    assert_error(error, MAPLOC_ERROR_LIMIT, "max_values");
    free(pickle);
}

static void a_finding_with_a_long_name_counts_more(void **state) {
    char *code = repeat("", "torch.cpu()", 2000, ""), *name = repeat("a/code/", "x", 8000, ".py");
    write_module(MODULE ".", "a/code/net.py", code);
    remap("in.pt", "cuda:1", 4000);
    write_module(MODULE ".", name, code);
    assert_both_refuse(NULL, "max_values");
    free(code);
    free(name);
}

static void all_code_counts_together(void **state) {
    char *code = repeat("", "pass\n", 150, "");
    write_module(MODULE ".", "a/code/net.py", code);
    assert_both_refuse(&(maploc_options){.max_pickle_bytes = 1000}, "max_pickle_bytes");
    free(code);
}

/* In each of the next three, the cost must be the sum of two large numbers, not their product. */

static void a_long_module_name_is_not_read_for_each_class(void **state) {
    char *code = repeat("", "class A:\n", 40000, ""),
         *name = repeat("a/code/", "x/", 30000, "m.py");
    write_module(MODULE ".", name, code);
    remap("in.pt", "cuda:1", 0);
    free(code);
    free(name);
}

/* Only a remap reads traced_inputs.pkl, so opening the file has set no bound on its names. */
static void a_long_class_name_is_not_read_for_each_attribute(void **state) {
    char *start = repeat("c", "x.", 500000, "x\nNet\n)R}(Vcpu\n");
    char *pickle = repeat(start, "Vcpu\n", 39999, "ub.");
    write_zip("in.pt", (entry[]){{"a/data.pkl", BLOB(MODULE "."), false},
                                 {"a/constants.pkl", BLOB(")."), false},
                                 {"a/traced_inputs.pkl", text_blob(pickle), true},
                                 {"a/code/net.py", BLOB("pass"), false},
                                 {0}});
    remap("in.pt", "cuda:1", 0);
    free(start);
    free(pickle);
}

static void exported_models_are_not_searched_for_each_tensor(void **state) {
    enum {
        MODELS = 4000
    };
    static const char start[] = "(Vw\n(" TENSOR(CPU), end[] = "ld.";
    static char pickle[sizeof start + 90000 + sizeof end], names[MODELS][3][32];
    static entry entries[3 * MODELS + 2] = {{"a/archive_format", {"pt2", 3}, false}};
    memset(pickle, '2', sizeof pickle);
    memcpy(pickle, start, sizeof start - 1);
    memcpy(pickle + sizeof pickle - sizeof end, end, sizeof end);
    write_zip("weights.pt", (entry[]){{"w/data.pkl", {pickle, sizeof pickle - 1}, false},
                                      {"w/data/0", BLOB("x"), false},
                                      {0}});
    blob graph = BLOB("{\"graph_module\": {\"graph\": {\"nodes\": [{\"arg\": {\"as_device\": "
                      "{\"type\": \"cuda\", \"index\": 0}}}]}}}");
    for (size_t i = 0; i < MODELS; i++) {
        snprintf(names[i][0], sizeof names[i][0], "a/models/%zu.json", i);
        snprintf(names[i][1], sizeof names[i][1], "a/data/weights/%zu.pt", i);
        snprintf(names[i][2], sizeof names[i][2], "a/data/constants/%zu.pt", i);
        entries[3 * i + 1] = (entry){names[i][0], graph, false};
        entries[3 * i + 2] = (entry){names[i][1], i ? BLOB("") : read_file("weights.pt"), false};
        entries[3 * i + 3] = (entry){names[i][2], BLOB(""), false};
    }
    write_zip("in.pt2", entries);
    maploc_machine machine = {sizeof machine, 1, 0, (uint64_t[]){1 << 30}};
    maploc_options options = {sizeof options, .machine = &machine, .max_tensors = 100000};
    maploc_index *index = open_index("in.pt2");
    maploc_error error;
    maploc_report *report =
        maploc_check(index, maploc_map_device(maploc_cpu()), maploc_cuda(0), &options, &error);
    maploc_index_close(index);
    assert_made(report, error);
    assert_finding(report, 0, WEIGHTS_DEVICE, PROBLEM, "\"0.w.0\"");
    maploc_report_free(report);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_FOLDER(findings_count_as_values),
        IN_FOLDER(a_finding_with_a_long_name_counts_more),
        IN_FOLDER(all_code_counts_together),
        IN_FOLDER(a_long_module_name_is_not_read_for_each_class),
        IN_FOLDER(a_long_class_name_is_not_read_for_each_attribute),
        IN_FOLDER(exported_models_are_not_searched_for_each_tensor),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
