/* Every fault in turn, over loads. */
#include "faults/trial.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

/* Takes the model, which is NULL after an error. */
static maploc_status conclude(const scenario *self, maploc_checkpoint *model, uint32_t *print,
                              maploc_error *error) {
    if (!model) return error->code;
    fault_pause(true);
    maploc_status status = print_model(model, !self->devices_may_vary, print, error);
    fault_pause(false);
    maploc_close(model);
    return status;
}

typedef maploc_checkpoint *load_fn(const char *path, maploc_map map, const maploc_options *options,
                                   maploc_error *error);

static maploc_status load_by(load_fn *way, const scenario *self, uint32_t *print,
                             maploc_error *error) {
    maploc_options options = options_of(self);
    maploc_policy *policy = NULL;
    if (self->add_rules) {
        fault_pause(true);
        options.policy = policy = maploc_policy_new();
        fault_pause(false);
        self->add_rules(policy);
    }
    maploc_checkpoint *model = way(self->path, maploc_map_string(self->map), &options, error);
    maploc_policy_free(policy);
    return conclude(self, model, print, error);
}

static maploc_status load(const scenario *self, uint32_t *print, maploc_error *error) {
    return load_by(maploc_load, self, print, error);
}

static maploc_checkpoint *start_and_wait(const char *path, maploc_map map,
                                         const maploc_options *options, maploc_error *error) {
    maploc_index *index = maploc_open(path, options, error);
    maploc_plan *plan = index ? maploc_plan_new(index, map, options, error) : NULL;
    maploc_index_close(index);
    maploc_checkpoint *model = plan ? maploc_start(plan, error) : NULL;
    maploc_plan_free(plan);
    if (!model) return NULL;
    const maploc_tensor *last = maploc_tensor_at(model, maploc_tensor_count(model) - 1);
    if (maploc_wait_tensor(model, last->name, error) &&
        maploc_wait(model, maploc_tensor_at(model, 0)->name, error) == MAPLOC_OK &&
        maploc_finish(model, error) == MAPLOC_OK)
        return model;
    maploc_close(model);
    return NULL;
}

static maploc_status start(const scenario *self, uint32_t *print, maploc_error *error) {
    return load_by(start_and_wait, self, print, error);
}

static void every_format(void **state) {
    const char *const fixtures[] = {
        "views.pt",
        "devices-legacy.pt",
        "training.pt",
        "whole-module.pt",
        "traced-cpu.pt",
        "zipped-again.pt",
        "big-endian.pt",
        "plain-pickle.pkl",
        "quantized.pt",
        "sparse.pt",
        "dtypes.safetensors",
        "pytorch_model.bin.index.json",
        "model.safetensors.index.json",
        "../old/tar-2017.pth",
        "../old/storage-views.pth",
        "../old/model-json-1.2.pt",
        "../rare/conjugate-negative.pt",
        "../rare/lightning.ckpt",
        "../rare/single-checkpoint",
        "../rare/quantized-state-dict.pt",
    };
    for (size_t i = 0; i < sizeof fixtures / sizeof *fixtures; i++)
        survive_all_faults(&(scenario){load, fixtures[i], .map = "cpu"});
}

static maploc_status load_from_pipe(const scenario *self, uint32_t *print, maploc_error *error) {
    char bytes[4096];
    int ends[2];
    fault_pause(true);
    int file = open(self->path, O_RDONLY);
    ssize_t nbytes = read(file, bytes, sizeof bytes);
    assert_int_equal(pipe(ends), 0);
    assert_int_equal(write(ends[1], bytes, (size_t)nbytes), nbytes);
    close(ends[1]);
    close(file);
    fault_pause(false);

    maploc_options options = options_of(self);
    maploc_index *index = maploc_open_fd(ends[0], &options, error);
    close(ends[0]);
    /* A pipe that ends at once is an empty file, not one that shrank. */
    if (error->code == MAPLOC_ERROR_NOT_CHECKPOINT && strstr(error->message, "empty"))
        error->code = MAPLOC_ERROR_CORRUPT;
    if (!index) return error->code;
    maploc_checkpoint *model =
        maploc_load_index(index, maploc_map_string(self->map), &options, error);
    maploc_index_close(index);
    return conclude(self, model, print, error);
}

static void a_pipe(void **state) {
    survive_all_faults(&(scenario){load_from_pipe, "devices.pt", .map = "cpu"});
}

static void add_every_rule(maploc_policy *policy) {
    static float bias[40];
    maploc_policy_rename(policy, "backbone.", "trunk.", 0);
    maploc_policy_only(policy, "*.weight", 0);
    maploc_policy_only(policy, "head", 0);
    maploc_policy_slice(policy, "embed", 1, 0);
    maploc_policy_rank(policy, 1, 2);
    maploc_policy_range(policy, "trunk.0", 0, 1, 3, 0);
    maploc_policy_range(policy, "trunk.0", 0, 8, 2, 0);
    maploc_policy_cast(policy, "trunk", MAPLOC_FLOAT16, 0);
    maploc_policy_contiguous(policy, "head", 0);
    maploc_policy_place(policy, "class:BatchNorm1d", maploc_meta(), 0);
    maploc_policy_max_memory(policy, maploc_cpu(), 1 << 30);
    maploc_binding binding = {sizeof binding, .data = bias, .capacity = sizeof bias};
    maploc_policy_bind(policy, "head.bias", &binding, 0);
}

static void add_fallback(maploc_policy *policy) {
    maploc_policy_fallback(policy, maploc_cpu());
}

static void add_device_map(maploc_policy *policy) {
    const char json[] = "{\"embed\": \"cpu\", \"backbone.0\": \"meta\", \"head\": \"cpu\"}";
    maploc_policy_read_json(policy, json, sizeof json - 1);
}

static void add_every_step(maploc_policy *policy) {
    const char json[] =
        "{\"rank\": 1, \"world\": 2, \"exclude\": [\"bool\"], \"layout\": ["
        "{\"split\": \"float16\", \"to\": [\"scale\", \"rest\"], \"sizes\": [2, 1]},"
        "{\"dequantize\": \"float8_e4m3fn\", \"scale\": \"scale\", \"block\": [2, 1]},"
        "{\"rename\": \"float8_e4m3fn\", \"to\": \"e.0\"},"
        "{\"alias\": \"float32\", \"to\": \"e.1\"},"
        "{\"stack\": \"e.{#}\", \"to\": \"e\"},"
        "{\"rearrange\": \"e\", \"as\": \"e r (a b) -> (b r) (a e)\", \"sizes\": {\"a\": 2}},"
        "{\"join\": [\"e\", \"rest\"], \"to\": \"all\"},"
        "{\"shard\": \"all\"}]}";
    maploc_policy_read_json(policy, json, sizeof json - 1);
}

static void policies_and_options(void **state) {
    const scenario scenarios[] = {
        {load, "whole-module.pt", "cuda:*=cpu", .add_rules = add_every_rule},
        {load, "state-dict-cuda.pt", "cpu", .add_rules = add_device_map},
        {load, "dtypes.pt", "cpu", .add_rules = add_every_step},
        {load, "../exported/exported-several.pt2", .map = "cpu"},
        {load, "../exported/exported-v23.pt2", .map = "cpu"},
        {load, "../exported/compiled.pt2", .map = "cpu"},
        {load, "devices.pt", "cuda:7", .add_rules = add_fallback},
        {load, "views.pt", "cpu", .options = {.mmap = true, .verify = MAPLOC_VERIFY_ALWAYS}},
    };
    for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; i++)
        survive_all_faults(&scenarios[i]);
}

static void add_conversion(maploc_policy *policy) {
    maploc_policy_cast(policy, "layers.0", MAPLOC_BFLOAT16, 0);
    maploc_policy_contiguous(policy, "layers.1", 0);
}

static void on_several_threads(void **state) {
    sample file = {SAMPLE_ZIP, .count = 3, .rows = 1024, .columns = 1024};
    sample_make(&file);
    survive_all_faults(&(scenario){load, file.path, "cpu", .options = {.threads = 3}});
    survive_all_faults(&(scenario){load, file.path, "cpu",
                                   .options = {.threads = 2, .read_mode = MAPLOC_READ_DIRECT}});
    sample_close(&file);
}

static void add_product(maploc_policy *policy) {
    maploc_layout_dequantize(policy, "float8_e4m3fn", "float32", NULL, 0, MAPLOC_BFLOAT16, 0);
}

static void add_shared_reads(maploc_policy *policy) {
    maploc_layout_alias(policy, "layers.0.weight", "narrow", 0);
    maploc_layout_alias(policy, "layers.0.weight", "turned", 0);
    maploc_layout_shard(policy, "layers.1.weight", 1, 0, 0);
    maploc_layout_rearrange(policy, "layers.1.weight", "o i -> i o", NULL, 0, 0);
    maploc_layout_rearrange(policy, "turned", "o i -> i o", NULL, 0, 0);
    maploc_policy_rank(policy, 1, 8);
    maploc_policy_cast(policy, "narrow", MAPLOC_BFLOAT16, 0);
}

static void scales_and_shared_reads(void **state) {
    survive_all_faults(&(scenario){load, "dtypes.safetensors", "cpu", .add_rules = add_product});
    sample file = {SAMPLE_ZIP, .count = 2, .rows = 6, .columns = 50000};
    sample_make(&file);
    survive_all_faults(&(scenario){load, file.path, "cpu", .add_rules = add_shared_reads});
    sample_close(&file);
}

static void to_gpus(void **state) {
    need_gpus();
    const scenario scenarios[] = {
        {load, "devices.pt", .map = "cuda:0=cuda:2"},
        {load, "devices.pt", .map = "cuda"},
        {load, "dtypes.pt", "cuda:1", .add_rules = add_every_step},
        {load, "devices.pt", "cpu", .options = {.pinned = true}},
        {load, "devices.pt", "cuda:1", .add_rules = add_fallback, .devices_may_vary = true},
        {load, "whole-module.pt", "balanced", .add_rules = add_every_rule,
         .devices_may_vary = true},
    };
    for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; i++)
        survive_all_faults(&scenarios[i]);
}

static void in_the_background(void **state) {
    survive_all_faults(&(scenario){start, "quantized.pt", .map = "cpu"});
    survive_all_faults(&(scenario){start, "pytorch_model.bin.index.json", .map = "cpu"});
    survive_all_faults(&(scenario){start, "dtypes.pt", "cpu", .add_rules = add_every_step});
    survive_all_faults(&(scenario){start, "views.pt", "cpu", .options = {.mmap = true}});
    sample file = {SAMPLE_ZIP, .count = 3, .rows = 1024, .columns = 1024};
    sample_make(&file);
    survive_all_faults(&(scenario){start, file.path, "cpu", .options = {.threads = 3}});
    sample_close(&file);
    need_gpus();
    survive_all_faults(&(scenario){start, "devices.pt", .map = "cuda:0=cuda:2"});
}

static void round_the_staging_ring(void **state) {
    need_gpus();
    for (sample_format format = SAMPLE_ZIP; format <= SAMPLE_DEFLATED; format++) {
        sample file = {format, .count = 3, .rows = 200, .columns = 300, .transposed = true};
        sample_make(&file);
        survive_all_faults(&(scenario){load, file.path, "round-robin", .add_rules = add_conversion,
                                       .options = {.threads = 3, .staging_bytes = 256 << 10},
                                       .devices_may_vary = true});
        sample_close(&file);
    }
}

static void a_file_that_is_cut_after_opening(void **state) {
    for (sample_format format = SAMPLE_SAFETENSORS; format <= SAMPLE_DEFLATED; format++) {
        maploc_error error;
        sample file = {format, .count = 4, .rows = 256, .columns = 1024};
        sample_make(&file);
        maploc_index *index = maploc_open(file.path, NULL, &error);
        assert_made(index, error);
        assert_int_equal(ftruncate(file.descriptor, (off_t)file.nbytes / 2), 0);
        assert_null(maploc_load_index(index, maploc_map_none(), NULL, &error));
        assert_true(error.code == MAPLOC_ERROR_CORRUPT || error.code == MAPLOC_ERROR_IO);
        assert_non_null(strstr(error.message, file.path));
        maploc_index_close(index);
        sample_close(&file);
    }
}

/* The ledger must be able to fail. */
static void the_ledger_sees_what_is_left(void **state) {
    maploc_error error;
    maploc_options options = {sizeof options, .mmap = true};
    fault_begin(FAULT_NONE, 0, false);
    maploc_index *index = maploc_open("linear.pt", NULL, &error);
    maploc_checkpoint *model = maploc_load_index(index, maploc_map_none(), &options, &error);
    fault_outcome outcome = fault_end();
    assert_true(outcome.heap_blocks > 0 && outcome.mapped_bytes > 0 && outcome.descriptors > 0);
    maploc_close(model);
    maploc_index_close(index);

    fault_begin(FAULT_READ, 0, true);
    assert_null(maploc_open("linear.pt", NULL, &error));
    assert_true(fault_end().struck);
    assert_int_equal(error.system_error, EIO);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_ledger_sees_what_is_left),
        cmocka_unit_test(every_format),
        cmocka_unit_test(a_pipe),
        cmocka_unit_test(policies_and_options),
        cmocka_unit_test(on_several_threads),
        cmocka_unit_test(scales_and_shared_reads),
        cmocka_unit_test(to_gpus),
        cmocka_unit_test(in_the_background),
        cmocka_unit_test(round_the_staging_ring),
        cmocka_unit_test(a_file_that_is_cut_after_opening),
    };
    return cmocka_run_group_tests(tests, trials_begin, trials_end);
}
