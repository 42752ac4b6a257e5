/* maploc_remap on whole files. tests/torch gives the outputs to PyTorch. */
#include "format/index.h"
#include "remap/support.h"

#define HARDCODED MADE "traced-hardcoded-cuda.pt"
#define ROOT_TENSOR BLOB(PROTO TENSOR(CUDA0) ".")

static maploc_checkpoint *load_on_cpu(const char *path) {
    maploc_error error;
    maploc_checkpoint *model = maploc_load(path, maploc_map_string("cpu"), NULL, &error);
    assert_made(model, error);
    return model;
}

static uint32_t digest(const maploc_tensor *tensor) {
    uint32_t crc = 0;
    maploc_error error;
    assert_ok(maploc_digest(tensor, &crc, &error), error);
    return crc;
}

static void assert_same_weights(const char *path, const char *tag) {
    maploc_checkpoint *before = load_on_cpu(path), *after = load_on_cpu("out.pt");
    assert_int_equal(maploc_tensor_count(after), maploc_tensor_count(before));
    for (size_t i = 0; i < maploc_tensor_count(before); i++) {
        const maploc_tensor *old = maploc_tensor_at(before, i), *now = maploc_tensor_at(after, i);
        assert_string_equal(now->name, old->name);
        assert_string_equal(now->saved, tag);
        assert_int_equal(now->storage, old->storage);
        assert_int_equal(digest(now), digest(old));
    }
    maploc_close(before);
    maploc_close(after);
}

/* Stored, aligned, and in the order of their keys. */
static void assert_mappable(uint64_t alignment) {
    maploc_index *index = open_index("out.pt");
    uint64_t end = 0;
    for (size_t i = 0; i < index->catalog->storages.count; i++) {
        const ml_record *record = &index->catalog->storages.items[i].record;
        if (record->size == 0) continue;
        assert_false(record->compressed);
        assert_int_equal(record->offset % alignment, 0);
        assert_true(record->offset > end);
        end = record->offset + record->size;
    }
    maploc_index_close(index);
}

static void every_kind_of_file_keeps_its_weights(void **state) {
    static const char *const names[] = {"big-endian.pt",     "devices.pt",
                                        "devices-legacy.pt", "dtypes.pt",
                                        "foreign-tags.pt",   "no-crc.pt",
                                        "quantized.pt",      "scripted.pt",
                                        "sparse.pt",         "subclass.pt",
                                        "training.pt",       "training-legacy.pth.tar",
                                        "views.pt",          "views-protocol-5.pt",
                                        "whole-module.pt",   "whole-module-legacy.pt",
                                        "zipped-again.pt",   "traced-hardcoded-cuda.pt"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        char path[4096];
        snprintf(path, sizeof path, MADE "%s", names[i]);
        remap(path, "cuda:10", strstr(path, "zipped-again") ? 1 : 0); /* it has a stray entry */
        assert_same_weights(path, "cuda:10");
        if (!strstr(path, "legacy")) assert_mappable(64);
    }
}

/* The two fixtures differ in the Python module that defined their class. */
static blob without_module(blob text) {
    static const char module[] = ".make_made";
    for (char *at; (at = memmem(text.data, text.size, module, strlen(module)));) {
        text.size -= strlen(module);
        memmove(at, at + strlen(module), text.size - (size_t)(at - text.data));
    }
    return text;
}

static void the_hardcoded_model_becomes_what_pytorch_traces_on_the_cpu(void **state) {
    remap(HARDCODED, "cpu:0", 0);
    const char *const names[] = {"archive/data.pkl", "archive/constants.pkl",
                                 "archive/traced_inputs.pkl"};
    for (size_t i = 0; i < 3; i++)
        assert_same(read_entry("out.pt", names[i]),
                    without_module(read_entry(MADE "traced-cpu.pt", names[i])));
    assert_same(
        read_entry("out.pt", "archive/code/__torch__.py"),
        without_module(read_entry(MADE "traced-cpu.pt", "archive/code/__torch__/make_made.py")));
}

static void a_map_that_changes_nothing_says_so(void **state) {
    maploc_error error;
    maploc_report *report = try_remap(MADE "devices-legacy.pt", "cuda=cpu", NULL, &error);
    assert_finding(report, 0, WEIGHTS_DEVICE, WARNING, "no device was changed", "cuda:0");
    maploc_report_free(report);
    assert_same(read_file("out.pt"), read_file(MADE "devices-legacy.pt"));
}

static void assert_tags(const char *a, const char *b, const char *c) {
    maploc_index *index = open_index("out.pt");
    assert_string_equal(maploc_index_find(index, "a")->saved, a);
    assert_string_equal(maploc_index_find(index, "b")->saved, b);
    assert_string_equal(maploc_index_find(index, "c")->saved, c);
    maploc_index_close(index);
}

static void remap_devices(maploc_map map, const maploc_options *options, maploc_error *error) {
    maploc_index *index = open_index(MADE "devices.pt");
    maploc_report_free(maploc_remap(index, "out.pt", map, options, error));
    maploc_index_close(index);
}

static void each_form_of_map_is_taken(void **state) {
    remap(MADE "devices.pt", "cuda:0=cuda:1,cuda:1=cuda:0", 0);
    assert_tags("cuda:1", "cuda:0", "cpu");
    remap(MADE "devices.pt", "cuda:*=mps,cuda:1=xpu:2", 0);
    assert_tags("mps", "xpu:2", "cpu");
    maploc_error error;
    remap_devices(maploc_map_device(maploc_cuda(MAPLOC_CURRENT_GPU)), NULL, &error);
    assert_tags("cuda", "cuda", "cuda");
    remap_devices(maploc_map_dict(&(maploc_map_entry){"cpu", "cuda:3"}, 1), NULL, &error);
    assert_tags("cuda:0", "cuda:1", "cuda:3");

    maploc_policy *policy = maploc_policy_new();
    maploc_policy_map_location(policy, "cuda:*=cuda:*");
    maploc_machine machine = {sizeof machine, 1, 0, (uint64_t[]){1}};
    maploc_options options = {sizeof options, .policy = policy, .machine = &machine};
    remap_devices(maploc_map_none(), &options, &error);
    assert_tags("cuda:0", "cuda:0", "cpu");
    machine.gpu_count = 0;
    remap_devices(maploc_map_none(), &options, &error);
    assert_tags("cuda:0", "cuda:1", "cpu");
    maploc_policy_free(policy);
}

static maploc_status as_saved(const maploc_storage *storage, maploc_placement *to, void *user) {
    return MAPLOC_OK;
}

static void maps_that_need_a_plan_are_refused(void **state) {
    maploc_error error;
    remap_devices(maploc_map_callback(as_saved, NULL), NULL, &error);
    assert_error(error, MAPLOC_ERROR_UNSUPPORTED, "callback");
    remap_devices(maploc_map_string("balanced"), NULL, &error);
    assert_error(error, MAPLOC_ERROR_UNSUPPORTED, "balanced");
    remap_devices(maploc_map_none(), NULL, &error);
    assert_error(error, MAPLOC_ERROR_ARGUMENT, "map_location");
    const char *const wrong[] = {"cuda:", "gpu", "cuda:0=cdua:1", "cuda:128"};
    for (size_t i = 0; i < 4; i++) {
        remap_devices(maploc_map_string(wrong[i]), NULL, &error);
        assert_int_equal(error.code, MAPLOC_ERROR_ARGUMENT);
    }
    maploc_policy *policy = maploc_policy_new();
    maploc_policy_cast(policy, "*", MAPLOC_FLOAT16, 0);
    remap_devices(maploc_map_string("cpu"),
                  &(maploc_options){sizeof(maploc_options), .policy = policy}, &error);
    assert_error(error, MAPLOC_ERROR_UNSUPPORTED, "rules");
    maploc_policy_free(policy);

    assert_null(maploc_remap(NULL, "out.pt", maploc_map_string("cpu"), NULL, NULL));
    maploc_index *index = open_index(HARDCODED);
    assert_null(maploc_remap(index, NULL, maploc_map_string("cpu"), NULL, &error));
    assert_error(error, MAPLOC_ERROR_ARGUMENT, "NULL");
    maploc_index_close(index);
    assert_int_equal(count_files(), 0);
}

static void other_formats_are_refused_by_name(void **state) {
    const char *const cases[][2] = {{MADE "dtypes.safetensors", "the safetensors format"},
                                    {MADE "pytorch_model.bin.index.json", "each shard"},
                                    {MADE "plain-pickle.pkl", "the pickle format"}};
    for (size_t i = 0; i < 3; i++) {
        maploc_error error;
        assert_null(try_remap(cases[i][0], "cpu", NULL, &error));
        assert_error(error, MAPLOC_ERROR_UNSUPPORTED, cases[i][1]);
    }
    assert_int_equal(count_files(), 0);
}

#define CODE(first, second)                                                                        \
    "def f(x):\n  torch.device(" first "), \"cuda:1\", torch.device(" second ")\n"                 \
    "  torch.cuda(x), torch.cpu(x)\n"

static void code_is_rewritten_and_what_stays_is_reported(void **state) {
    write_script(CODE("\"cuda\", 1", "\"cpu\""), BLOB(""), BLOB(""));
    maploc_error error;
    maploc_report *report = try_remap("script.pt", "cuda:10", NULL, &error);
    assert_finding(report, 0, CODE_DEVICE, WARNING, "line 2", "cpu=cuda:10");
    assert_finding(report, 1, DEVICE_CALL, WARNING, "line 3", "torch.cuda()");
    assert_finding(report, 2, DEVICE_CALL, WARNING, "torch.cpu()");
    maploc_report_free(report);
    const char *name = "net/code/__torch__.py";
    assert_same(read_entry("out.pt", name), BLOB(CODE("\"cuda:10\"", "\"cpu\"")));
    remap("script.pt", "cpu", 1);
    assert_same(read_entry("out.pt", name), BLOB(CODE("\"cpu\"", "\"cpu\"")));
    remap("script.pt", "cpu=mps", 2);
    assert_same(read_entry("out.pt", name), BLOB(CODE("\"cuda\", 1", "\"mps\"")));
}

static void deflated_debug_records_are_copied_as_they_are(void **state) {
    remap(MADE "scripted.pt", "cuda:0", 0);
    const char *name = "archive/code/__torch__/torch/nn/functional.py.debug_pkl";
    blob debug = read_entry(MADE "scripted.pt", name), file = read_file("out.pt");
    assert_same(read_entry("out.pt", name), debug);
    assert_null(memmem(file.data, file.size, debug.data, debug.size));
}

static void write_damaged(const char *path, const char *word) {
    blob file = read_file(path);
    char *found = memmem(file.data, file.size, word, strlen(word));
    assert_non_null(found);
    *found ^= 1;
    write_file("in.pt", file);
}

static void damage_is_refused_or_carried_over(void **state) {
    maploc_options trusting = {sizeof trusting, .verify = MAPLOC_VERIFY_OFF};
    maploc_error error;
    assert_null(try_remap(MADE "bad-6.pt", "cuda:0", NULL, &error));
    assert_error(error, MAPLOC_ERROR_CHECKSUM, "fc.weight");
    assert_int_equal(count_files(), 0);
    maploc_report_free(try_remap(MADE "bad-6.pt", "cuda:0", &trusting, &error));
    assert_null(maploc_load("out.pt", maploc_map_string("cpu"), NULL, &error));
    assert_error(error, MAPLOC_ERROR_CHECKSUM, "fc.weight");

    write_damaged(MADE "linear.pt", "fc.bias");
    maploc_report_free(try_remap("in.pt", "cuda:0", &trusting, &error));
    assert_int_equal(error.code, MAPLOC_OK);
    assert_null(maploc_open("out.pt", NULL, &error));
    assert_error(error, MAPLOC_ERROR_CHECKSUM, "data.pkl");

    write_zip("in.pt", (entry[]){{"a/data.pkl", BLOB(PROTO "N."), false},
                                 {"a/extra/notes", BLOB("sound"), false},
                                 {0}});
    write_damaged("in.pt", "sound");
    assert_null(try_remap("in.pt", "cpu", NULL, &error));
    assert_error(error, MAPLOC_ERROR_CHECKSUM, "extra/notes");

    write_damaged(HARDCODED, "def forward");
    assert_null(try_remap("in.pt", "cpu", NULL, &error));
    assert_error(error, MAPLOC_ERROR_CHECKSUM, "code/__torch__.py");
}

static void an_archive_that_was_zipped_again_gets_its_layout_back(void **state) {
    blob pickle = BLOB(PROTO "(" TENSOR(CUDA0) SHAPED(STORAGE("1", CUDA0), ")") "t.");
    write_zip("in.pt", (entry[]){{"__MACOSX/._model", BLOB("x"), false},
                                 {"run/model/data/1", BLOB("b"), true},
                                 {"run/model/data.pkl", pickle, true},
                                 {"run/model/data/", BLOB(""), false},
                                 {"run/model/data/0", BLOB("a"), true},
                                 {0}});
    maploc_error error;
    maploc_report *report = try_remap("in.pt", "cpu", NULL, &error);
    assert_finding(report, 0, UNEXPECTED, WARNING, "__MACOSX/._model", "left out");
    maploc_report_free(report);
    assert_mappable(64);
    assert_same(read_entry("out.pt", "run/data/1"), BLOB("b"));

    write_zip("in.pt",
              (entry[]){{"data.pkl", ROOT_TENSOR, true}, {"data/0", BLOB("a"), true}, {0}});
    remap("in.pt", "cpu", 0);
    assert_same(read_entry("out.pt", "archive/data/0"), BLOB("a"));
}

static void backslashes_become_slashes(void **state) {
    write_zip(
        "in.pt",
        (entry[]){{"a\\data.pkl", ROOT_TENSOR, false}, {"a\\data\\0", BLOB("a"), false}, {0}});
    remap("in.pt", "cpu", 0);
    assert_same_weights("in.pt", "cpu");
    assert_same(read_entry("out.pt", "a/data/0"), BLOB("a"));
}

static void only_names_in_utf8_are_flagged_so(void **state) {
    static const char *const names[] = {"a/größe", "a/gr\366\337e", "a/\001"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        write_zip("in.pt", (entry[]){{names[i], BLOB("x"), false},
                                     {"a/data.pkl", ROOT_TENSOR, false},
                                     {"a/data/0", BLOB("a"), false},
                                     {0}});
        remap("in.pt", "cpu", 0);
        assert_same_weights("in.pt", "cpu");
        assert_int_equal(read_file("out.pt").data[7] >> 3 & 1, i == 0);
    }
}

static maploc_status remap_aligned(blob alignment, maploc_error *error) {
    write_zip("in.pt", (entry[]){{"a/data.pkl", ROOT_TENSOR, false},
                                 {"a/.storage_alignment", alignment, false},
                                 {"a/data/0", BLOB("a"), false},
                                 {0}});
    maploc_report_free(try_remap("in.pt", "cpu", NULL, error));
    return error->code;
}

static void the_alignment_is_the_one_that_the_file_declares(void **state) {
    maploc_error error;
    assert_ok(remap_aligned(BLOB("4096"), &error), error);
    assert_mappable(4096);
    remap_aligned(BLOB("1048576"), &error);
    assert_error(error, MAPLOC_ERROR_UNSUPPORTED, "1048576");
    remap_aligned(BLOB("0"), &error);
    assert_error(error, MAPLOC_ERROR_CORRUPT, ".storage_alignment");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_FOLDER(every_kind_of_file_keeps_its_weights),
        IN_FOLDER(the_hardcoded_model_becomes_what_pytorch_traces_on_the_cpu),
        IN_FOLDER(a_map_that_changes_nothing_says_so),
        IN_FOLDER(each_form_of_map_is_taken),
        IN_FOLDER(maps_that_need_a_plan_are_refused),
        IN_FOLDER(other_formats_are_refused_by_name),
        IN_FOLDER(code_is_rewritten_and_what_stays_is_reported),
        IN_FOLDER(deflated_debug_records_are_copied_as_they_are),
        IN_FOLDER(damage_is_refused_or_carried_over),
        IN_FOLDER(an_archive_that_was_zipped_again_gets_its_layout_back),
        IN_FOLDER(backslashes_become_slashes),
        IN_FOLDER(only_names_in_utf8_are_flagged_so),
        IN_FOLDER(the_alignment_is_the_one_that_the_file_declares),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
