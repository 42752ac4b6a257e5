/* .pt2 archives: check's verdicts, remap's rewrites, and damage. */
#include "remap/support.h"

#define EXPORTED FIXTURES "/exported/"
#define TWO_GPUS EXPORTED "exported-two-gpus.pt2"

#define ON_CPU "{\"type\": \"cpu\", \"index\": null}"
#define ON_GPU "{\"type\": \"cuda\", \"index\": 0}"
#define ANY_GPU "{\"type\": \"cuda\", \"index\": null}"
#define ARGUMENT(name, kind, value)                                                                \
    "{\"name\": \"" name "\", \"arg\": {\"as_" kind "\": " value "}}"
#define NODE(target, arguments)                                                                    \
    "{\"target\": \"torch.ops." target "\", \"inputs\": [" arguments "], \"outputs\": "            \
    "[{\"as_tensor\": {\"name\": \"y\"}}], \"metadata\": {\"stack_trace\": \"File "                \
    "\\\"net.py\\\", "                                                                             \
    "line 9, in forward\\n  File \\\"/lib/torch/nn.py\\\", line 4, in call\\n\"}}"
/* The input "x" is at `home`, and the node's result "y" at `result`. */
#define GRAPH(node, home, result)                                                                  \
    "{\"graph_module\": {\"graph\": {\"nodes\": [" node "], \"tensor_values\": {\"x\": "           \
    "{\"device\": " home "}, \"y\": {\"sizes\": [3], \"device\": " result "}}}, \"signature\": "   \
    "{\"input_specs\": [{\"user_input\": {\"arg\": {\"as_tensor\": {\"name\": \"x\"}}}}]}}}"
#define WEIGHT(path, dtype, size, device)                                                          \
    "{\"config\": {\"w\": {\"path_name\": \"" path "\", \"tensor_meta\": {\"dtype\": " dtype       \
    ", \"sizes\": [{\"as_int\": " size "}], \"strides\": [{\"as_int\": 1}], \"storage_offset\": "  \
    "{\"as_int\": 0}, \"layout\": 7, \"device\": " device "}}}}"
#define NO_WEIGHT "{\"config\": {}}"

static blob text(const char *string) {
    return (blob){string, strlen(string)};
}

static void write_model(const char *graph, const char *weights) {
    write_zip("in.pt2",
              (const entry[]){{"a/archive_format", BLOB("pt2"), false},
                              {"a/archive_version", BLOB("0"), false},
                              {"a/models/m.json", text(graph), true},
                              {"a/data/weights/m_weights_config.json", text(weights), false},
                              {"a/data/weights/weight_0", BLOB("abcd"), true},
                              {"a/data/weights/fake", BLOB(""), false},
                              {"a/data/constants/m_constants_config.json", BLOB(NO_WEIGHT), false},
                              {"a/extra/data.pkl", BLOB(ON_GPU), false},
                              {0}});
}

static maploc_report *check(const char *path, const char *map, maploc_device input, int32_t gpus) {
    maploc_error error;
    maploc_machine machine = {sizeof machine, gpus, 0, (const uint64_t[]){1 << 30, 1 << 30}};
    maploc_options options = {sizeof options, .machine = &machine};
    maploc_index *index = open_index(path);
    maploc_report *report = maploc_check(index, map ? maploc_map_string(map) : maploc_map_none(),
                                         input, &options, &error);
    maploc_index_close(index);
    assert_made(report, error);
    return report;
}

/* Takes the report. */
static void assert_counts(maploc_report *report, size_t problems, size_t warnings) {
    size_t counts[2] = {0};
    for (size_t i = 0; i < maploc_report_count(report); i++) {
        counts[0] += maploc_report_at(report, i)->severity == MAPLOC_PROBLEM;
        counts[1] += maploc_report_at(report, i)->severity == MAPLOC_WARNING;
    }
    maploc_report_free(report);
    assert_int_equal(counts[0], problems);
    assert_int_equal(counts[1], warnings);
}

static void assert_graph(const char *expected) {
    assert_same(read_entry("out.pt", "a/models/m.json"), text(expected));
}

static void assert_saved_on(const char *name, const char *tag) {
    maploc_error error;
    maploc_checkpoint *model = maploc_load("out.pt", maploc_map_string("cpu"), NULL, &error);
    assert_made(model, error);
    assert_string_equal(maploc_find(model, name)->saved, tag);
    maploc_close(model);
}

#define ONES(device) NODE("aten.ones.default", ARGUMENT("device", "device", device))

static void a_device_has_its_node_and_line(void **state) {
    write_model(GRAPH(ONES(ON_GPU), ON_GPU, ON_GPU), WEIGHT("weight_0", "1", "4", ON_GPU));
    maploc_report *report = check("in.pt2", "cpu", maploc_cpu(), 0);
    const maploc_finding *found = assert_finding(report, 0, CODE_DEVICE, PROBLEM, "aten.ones",
                                                 "net.py, line 9", "cuda:0", "maploc remap");
    assert_string_equal(found->name, "y");
    assert_string_equal(found->method, "forward");
    assert_string_equal(found->record, "a/models/m.json");
    assert_int_equal(found->line, 9);
    found = assert_finding(report, 1, ATTRIBUTE_DEVICE, PROBLEM, "\"x\" and 1 more on cuda:0",
                           "node \"y\"", "net.py, line 9");
    assert_int_equal(found->line, 9);
    assert_finding(report, 2, ATTRIBUTE_DEVICE, PROBLEM, "m_weights_config.json", "\"w\"");
    assert_counts(report, 3, 0);
    assert_counts(check("in.pt2", NULL, maploc_cuda(0), 1), 0, 0);
    assert_counts(check("in.pt2", "cuda:1", maploc_cuda(1), 2), 1, 2);

    remap("in.pt2", "cpu", 0);
    assert_graph(GRAPH(ONES(ON_CPU), ON_CPU, ON_CPU));
    assert_same(read_entry("out.pt", "a/extra/data.pkl"), BLOB(ON_GPU));
    assert_counts(check("out.pt", NULL, maploc_cpu(), 0), 0, 0);
}

static void values_take_the_line_of_a_node_that_has_one(void **state) {
    write_model(
        GRAPH("{\"outputs\": [{\"as_tensor\": {\"name\": \"x\"}}]}," NODE("aten.relu.default", ""),
              ON_GPU, ON_GPU),
        NO_WEIGHT);
    maploc_report *report = check("in.pt2", "cpu", maploc_cpu(), 0);
    assert_finding(report, 0, ATTRIBUTE_DEVICE, PROBLEM, "aten.relu", "net.py, line 9");
    assert_counts(report, 1, 0);
}

static void a_model_on_the_cpu_moves_whole(void **state) {
    write_model(GRAPH(ONES(ON_CPU), ON_CPU, ON_CPU), WEIGHT("weight_0", "1", "4", ON_CPU));
    assert_counts(check("in.pt2", "cuda:0", maploc_cuda(0), 1), 1, 0);
    remap("in.pt2", "cuda:0", 0);
    assert_graph(GRAPH(ONES(ON_GPU), ON_GPU, ON_GPU));
    assert_saved_on("w", "cuda:0");
}

static void cpu_beside_a_gpu_is_meant(void **state) {
    write_model(GRAPH(ONES(ON_CPU), ON_GPU, ON_CPU), WEIGHT("weight_0", "1", "4", ON_CPU));
    assert_counts(check("in.pt2", NULL, maploc_cuda(0), 1), 0, 0);
    remap("in.pt2", "cuda", 1);
    assert_graph(GRAPH(ONES(ON_CPU), ANY_GPU, ON_CPU));
    assert_saved_on("w", "cpu");
    remap("in.pt2", "cpu=cuda:0", 0);
    assert_graph(GRAPH(ONES(ON_GPU), ON_GPU, ON_GPU));

    /* Not so where the trace says otherwise. */
    write_model(GRAPH(ONES(ON_CPU), ON_GPU, ON_GPU), NO_WEIGHT);
    assert_counts(check("in.pt2", NULL, maploc_cuda(0), 1), 1, 0);
}

#define AUTOCAST(type)                                                                             \
    NODE("higher_order.wrap_with_autocast", ARGUMENT("", "string", "\"" type "\""))
#define CUSTOM(name) NODE("mine.op.default", ARGUMENT(name, "string", "\"cuda:0\""))

static void strings_and_plain_types(void **state) {
    write_model(GRAPH(ONES(ANY_GPU) "," AUTOCAST("cuda"), ON_GPU, ON_GPU), NO_WEIGHT);
    remap("in.pt2", "cuda:0=cpu", 0);
    assert_graph(GRAPH(ONES(ON_CPU) "," AUTOCAST("cpu"), ON_CPU, ON_CPU));

    write_model(GRAPH(AUTOCAST("cuda"), ON_CPU, ON_CPU), NO_WEIGHT);
    assert_counts(check("in.pt2", NULL, maploc_cpu(), 0), 0, 0);
    remap("in.pt2", "cpu", 0);
    assert_graph(GRAPH(AUTOCAST("cuda"), ON_CPU, ON_CPU));

    write_model(GRAPH(CUSTOM("label") "," CUSTOM("device"), ON_GPU, ON_GPU), NO_WEIGHT);
    remap("in.pt2", "cpu", 1);
    assert_graph(GRAPH(CUSTOM("label") "," CUSTOM("device"), ON_CPU, ON_CPU));
    assert_counts(check("out.pt", NULL, maploc_cpu(), 0), 0, 1);
}

static void calls_that_need_a_device(void **state) {
    write_model(GRAPH(NODE("aten.cudnn_batch_norm.default", ""), ON_GPU, ON_GPU), NO_WEIGHT);
    remap("in.pt2", "cuda:1", 0);
    remap("in.pt2", "cpu", 1);
    assert_counts(check("out.pt", NULL, maploc_cpu(), 0), 1, 0);

    write_model(GRAPH(NODE("aten.ones.default", ""), ON_CPU, ON_CPU), NO_WEIGHT);
    assert_counts(check("in.pt2", NULL, maploc_cpu(), 0), 0, 0);
    remap("in.pt2", "cuda:0", 1);
    assert_counts(check("out.pt", NULL, maploc_cuda(0), 1), 1, 0);
}

static void two_gpus(void **state) {
    maploc_report *report = check(TWO_GPUS, NULL, maploc_cuda(0), 2);
    assert_finding(report, 1, CODE_DEVICE, WARNING, "cuda:1", "several devices");
    assert_true(maploc_report_ok(report));
    maploc_report_free(report);
    report = check(TWO_GPUS, "cuda:0", maploc_cuda(0), 1);
    assert_finding(report, 2, CODE_DEVICE, PROBLEM, "true_graph_0", "cuda:1");
    maploc_report_free(report);

    remap(TWO_GPUS, "cuda:0=cuda:1,cuda:1=cuda:0", 0);
    assert_saved_on("first.weight", "cuda:1");
    assert_saved_on("second.weight", "cuda:0");
    assert_int_equal(rename("out.pt", "swapped.pt2"), 0);
    remap("swapped.pt2", "cuda:0=cuda:1,cuda:1=cuda:0", 0);
    assert_same(read_entry("out.pt", "archive/models/model.json"),
                read_entry(TWO_GPUS, "archive/models/model.json"));
    remap(TWO_GPUS, "cuda:0", 0);
    assert_counts(check("out.pt", NULL, maploc_cuda(0), 1), 0, 0);
}

static void early_layouts_keep_their_shape(void **state) {
    const char *const paths[] = {EXPORTED "exported-v28-cuda.pt2", EXPORTED "exported-v21-cuda.pt2",
                                 EXPORTED "exported-v23.pt2", EXPORTED "exported-v25-cuda.pt2"};
    for (size_t i = 0; i < sizeof paths / sizeof *paths; i++) {
        remap(paths[i], "cuda:0", 0);
        assert_counts(check("out.pt", NULL, maploc_cuda(0), 1), 0, 0);
        remap(paths[i], "cpu", 0);
        assert_counts(check("out.pt", NULL, maploc_cpu(), 0), 0, 0);
    }
    assert_same(read_entry("out.pt", "extra_files/notes.txt"),
                BLOB("trained on cpu, served on cuda:0"));
}

static void compiled_models(void **state) {
    maploc_error error;
    write_zip("in.pt2", (const entry[]){{"a/archive_format", BLOB("pt2"), false},
                                        {"a/data/aotinductor/m/x.so", BLOB("\177ELF"), false},
                                        {"a/data/aotinductor/m/x_metadata.json",
                                         BLOB("{\"AOTI_DEVICE_KEY\": \"cuda\"}"), false},
                                        {0}});
    assert_null(maploc_load("in.pt2", maploc_map_string("cpu"), NULL, &error));
    assert_error(error, MAPLOC_ERROR_NOT_CHECKPOINT, "compiled library", "package_constants_in_so");
    maploc_report *report = check("in.pt2", NULL, maploc_cuda(1), 2);
    assert_finding(report, 0, CODE_DEVICE, NOTE, "\"m\" for cuda");
    assert_counts(report, 0, 0);
    assert_counts(check("in.pt2", NULL, maploc_cpu(), 0), 1, 0);

    const char *const others[] = {"cpu", "cuda:0=cpu", "cuda:*=cpu", "cuda:0=cuda:1,cuda:1=xpu"};
    for (size_t i = 0; i < sizeof others / sizeof *others; i++) {
        assert_null(try_remap("in.pt2", others[i], NULL, &error));
        assert_error(error, MAPLOC_ERROR_UNSUPPORTED, "for cuda", "compile it again");
    }
    remap("in.pt2", "cuda:1", 1);
    assert_null(try_remap(EXPORTED "compiled.pt2", "cuda:0", NULL, &error));
    assert_error(error, MAPLOC_ERROR_UNSUPPORTED, "for cpu");
}

static void a_model_whose_weights_stay_in_its_library_is_warned_of(void **state) {
    write_zip("in.pt2",
              (const entry[]){{"a/archive_format", BLOB("pt2"), false},
                              {"a/models/m.json", BLOB("{}"), false},
                              {"a/data/weights/m_weights_config.json",
                               BLOB(WEIGHT("weight_0", "1", "4", ON_CPU)), false},
                              {"a/data/weights/weight_0", BLOB("abcd"), false},
                              {"a/data/constants/m_constants_config.json", BLOB(NO_WEIGHT), false},
                              {"a/data/aotinductor/head/x.so", BLOB("\177ELF"), false},
                              {0}});
    maploc_error error;
    maploc_checkpoint *model = maploc_load("in.pt2", maploc_map_string("cpu"), NULL, &error);
    assert_made(model, error);
    assert_non_null(maploc_find(model, "m.w"));
    assert_finding(maploc_warnings(model), 0, LEFT_OUT, WARNING, "\"head\"",
                   "package_constants_in_so");
    maploc_close(model);
}

static void damage_names_the_tensor(void **state) {
    const struct {
        const char *config, *words;
        maploc_status code;
    } cases[] = {
        {WEIGHT("weight_1", "1", "4", ON_CPU), "missing", MAPLOC_ERROR_CORRUPT},
        {WEIGHT("weight_0", "1", "5", ON_CPU), "outside its storage", MAPLOC_ERROR_CORRUPT},
        {WEIGHT("weight_0", "1", "-1", ON_CPU), "negative", MAPLOC_ERROR_CORRUPT},
        {WEIGHT("weight_0", "1", "null", ON_CPU), "sizes", MAPLOC_ERROR_CORRUPT},
        {WEIGHT("weight_0", "1", "4", "\"cpu\""), "device", MAPLOC_ERROR_CORRUPT},
        {WEIGHT("weight_0", "-7", "4", ON_CPU), "dtype", MAPLOC_ERROR_UNSUPPORTED},
    };
    maploc_error error;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        write_model("{}", cases[i].config);
        assert_null(maploc_open("in.pt2", NULL, &error));
        assert_error(error, cases[i].code, "tensor \"w\"", cases[i].words);
    }
    write_model("{}", NO_WEIGHT);
    assert_null(try_remap("in.pt2", "cpu", NULL, &error));
    assert_error(error, MAPLOC_ERROR_CORRUPT, "no graph");
}

static void limits(void **state) {
    maploc_error error;
    write_model("{}", WEIGHT("fake", "7", "1000000000000", ON_CPU));
    assert_null(maploc_open("in.pt2", NULL, &error));
    assert_error(error, MAPLOC_ERROR_LIMIT, "fake", "max_inflated_bytes");
    write_model(GRAPH(ONES(ON_GPU), ON_GPU, ON_GPU), NO_WEIGHT);
    maploc_options options = {sizeof options, .max_values = 20};
    assert_null(try_remap("in.pt2", "cpu", &options, &error));
    assert_error(error, MAPLOC_ERROR_LIMIT, "max_values");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_FOLDER(a_device_has_its_node_and_line),
        IN_FOLDER(a_model_on_the_cpu_moves_whole),
        IN_FOLDER(cpu_beside_a_gpu_is_meant),
        IN_FOLDER(strings_and_plain_types),
        IN_FOLDER(calls_that_need_a_device),
        IN_FOLDER(two_gpus),
        IN_FOLDER(early_layouts_keep_their_shape),
        IN_FOLDER(compiled_models),
        IN_FOLDER(a_model_whose_weights_stay_in_its_library_is_warned_of),
        IN_FOLDER(values_take_the_line_of_a_node_that_has_one),
        IN_FOLDER(damage_names_the_tensor),
        IN_FOLDER(limits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
