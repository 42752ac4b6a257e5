/* Layout steps on made-up checkpoints, in which each element's value is its position in the file.
 * The expected values are those of the PyTorch line that each step stands for. */
#include "scene.h"

static void layout(scene *s, const char *steps) {
    char json[2048];
    snprintf(json, sizeof json, "{\"layout\": [%s]}", steps);
    for (char *at = json; (at = strchr(at, '\'')) != NULL;) *at = '"';
    maploc_policy_read_json(new_policy(s), json, strlen(json));
}

static void assert_names(const scene *s, const char *expected) {
    char names[1024] = "";
    for (size_t i = 0; i < maploc_plan_tensor_count(s->plan); i++)
        snprintf(strchr(names, '\0'), 100, "%s%s", i ? " " : "",
                 maploc_plan_tensor_at(s->plan, i)->name);
    assert_string_equal(names, expected);
}

#define assert_shape(s, name, ...)                                                                 \
    do {                                                                                           \
        assert_int_equal(tensor(s, name)->ndim, ML_COUNT_OF(DIMS(__VA_ARGS__)));                   \
        assert_memory_equal(tensor(s, name)->shape, DIMS(__VA_ARGS__), sizeof(DIMS(__VA_ARGS__))); \
    } while (0)

static void templates_match_as_a_lazy_regular_expression_does(void **state) {
    const char *cases[][4] = {
        {"a.b.c.d", "{x}.{y}", "{y}|{x}", "b.c.d|a"},
        {"layers.12.experts.3.w", "layers.{#}.experts.{#}.{p}", "{p}{#}_{#}", "w12_3"},
        {"a.x.1.y.22.z", "{m}.{#}.z", "{m}/{#}{#}", "a.x.1.y/2222"},
        {"h105", "{m}{#}", "{#}{m}", "105h"},
        {"größe", "{a}{b}{c}{d}", "{d}.{c}", "ße.ö"},
        {"{a}", "{{{x}}}", "}}{x}", "}a"},
        {"ab", "{x}ab", "", NULL},
        {"a.b", "a", "", NULL},
        {"a.1b", "a.{#}", "", NULL}};
    for (size_t i = 0; i < ML_COUNT_OF(cases); i++) {
        scene *s;
        scene_begin((void **)&s);
        add_bytes(s, cases[i][0], 4);
        maploc_layout_rename(s->policy, cases[i][1], cases[i][2], 0);
        if (cases[i][3]) {
            plan(s, "cpu");
            assert_names(s, cases[i][3]);
        } else {
            assert_refused(s, "cpu", MAPLOC_ERROR_NOT_FOUND, "layout[0], rename", "nearest",
                           "optional");
        }
        scene_end((void **)&s);
    }
}

/* Plain backtracking would try some 10^40 ways. */
static void a_long_name_cannot_stall_a_template(void **state) {
    scene *s = *state;
    static char name[100000];
    memset(name, '.', sizeof name - 1);
    add_bytes(s, name, 4);
    maploc_layout_rename(s->policy, "{a}.{b}.{c}.{d}.{e}.{f}.{g}.{h}x{i}", "{a}", MAPLOC_OPTIONAL);
    plan(s, "cpu");
    assert_int_equal(maploc_plan_tensor_at(s->plan, 0)->name_length, sizeof name - 1);
}

static void malformed_steps_are_refused_when_given(void **state) {
    scene *s = *state;
    const char *cases[][2] = {
        {"{'rename': '{a', 'to': 'b'}", "stray brace"},
        {"{'rename': '{a}', 'to': '{b}'}", "{b}, which"},
        {"{'rename': '{a}.{a}', 'to': 'b'}", "twice"},
        {"{'rename': 'a'}", "layout[0].to"},
        {"{'rename': 'a', 'to': 'b', 'dim': 0}", "unknown key \"dim\""},
        {"{'transpose': 'a'}", "one of rename"},
        {"{'join': ['{m}.a', 'b'], 'to': 'c'}", "lacks a capture"},
        {"{'join': [], 'to': 'c'}", "at least one"},
        {"{'join': 'a', 'to': 'c'}", "list of names"},
        {"{'split': 'a', 'to': ['b', 'c'], 'sizes': [1]}", "each of the 2"},
        {"{'split': 'a', 'to': ['b'], 'sizes': [-1]}", "negative"},
        {"{'stack': 'a.{#}', 'to': 'b.{#}'}", "counts by"},
        {"{'shard': 'a', 'unit': 0}", "at least 1"},
        {"{'dequantize': 'a', 'scale': 'b', 'block': [0]}", "at least 1"},
        {"{'dequantize': 'a', 'scale': 'b', 'dtype': 'int8'}", "bfloat16"},
        {"{'rearrange': 'a', 'as': 'a b'}", "->"},
        {"{'rearrange': 'a', 'as': 'a b -> a'}", "only on its left"},
        {"{'rearrange': 'a', 'as': 'a -> a b'}", "only on its right"},
        {"{'rearrange': 'a', 'as': 'a a -> a'}", "twice"},
        {"{'rearrange': 'a', 'as': '(a 2) -> a'}", "number 2"},
        {"{'rearrange': 'a', 'as': '((a)) -> a'}", "nest"},
        {"{'rearrange': 'a', 'as': '(a -> a'}", "closing"},
        {"{'rearrange': 'a', 'as': '(...) -> ...'}", "in brackets"},
        {"{'rearrange': 'a', 'as': '(a b) -> a b'}", "\"a\" or \"b\""},
        {"{'rearrange': 'a', 'as': 'a -> a', 'sizes': {'c': 1}}", "no axis \"c\""}};
    for (size_t i = 0; i < ML_COUNT_OF(cases); i++) {
        layout(s, cases[i][0]);
        maploc_policy_status(s->policy, &s->error);
        assert_error(s->error, MAPLOC_ERROR_ARGUMENT, "layout[0]", cases[i][1]);
    }
}

static void root_and_exclude_take_the_bare_weights(void **state) {
    scene *s = *state;
    size_t flat = add_storage(s, "cpu", 1000);
    add_view(s, "optimizer.m", flat, 0, 1, DIMS(990), NULL);
    add_view(s, "model.module.fc.weight", flat, 990, 1, DIMS(2), NULL);
    add_bytes(s, "model.module.fc.mask", 8);
    add_bytes(s, "model_ema.fc.weight", 8);
    maploc_policy_root(s->policy, "model");
    maploc_policy_rename(s->policy, "module.", "", 0);
    load(s, "cpu");
    assert_names(s, "fc.weight fc.mask");
    assert_values(s, "fc.weight", 990, 991);
    assert_in_range(s->bytes_read, 16, 100);
    maploc_policy_only(s->policy, "fc", 0);
    maploc_policy_exclude(s->policy, "*.mask", 0);
    plan(s, "cpu");
    assert_names(s, "fc.weight");
    maploc_policy_root(s->policy, "modl");
    assert_refused(s, "cpu", MAPLOC_ERROR_NOT_FOUND, "root \"modl\"", "\"model\"");
}

static void a_module_may_be_named_like_a_later_key(void **state) {
    scene *s = *state;
    add_bytes(s, "root.w", 4);
    const char *as_map = "{\"root\": \"meta\"}", *as_rule = "{\"root\": \"root\"}";
    maploc_policy_read_json(s->policy, as_map, strlen(as_map));
    plan(s, "cpu");
    assert_on(s, "root.w", "meta");
    maploc_policy_read_json(new_policy(s), as_rule, strlen(as_rule));
    plan(s, "cpu");
    assert_on(s, "w", "cpu");
}

static void split_join_and_stack(void **state) {
    scene *s = *state;
    add_matrix(s, "l.fused", 2, 6);
    layout(s, "{'split': '{m}.fused', 'to': ['{m}.e.0', '{m}.e.1', '{m}.rest'], 'dim': -1,"
              " 'sizes': [1, 1, 4]},"
              "{'split': '{m}.rest', 'to': ['{m}.a', '{m}.b'], 'dim': 1},"
              "{'stack': '{m}.e.{#}', 'to': '{m}.e'},"
              "{'join': ['{m}.b', '{m}.a'], 'to': '{m}.ba'}");
    load(s, "cpu");
    assert_names(s, "l.e l.ba");
    assert_shape(s, "l.e", 2, 2, 1);
    assert_values(s, "l.e", 0, 6, 1, 7);
    assert_shape(s, "l.ba", 4, 2);
    assert_values(s, "l.ba", 4, 5, 10, 11, 2, 3, 8, 9);
}

static void rearrange_follows_einops(void **state) {
    scene *s = *state;
    add_view(s, "w", add_storage(s, "cpu", 12), 0, 3, DIMS(2, 1, 6), NULL);
    layout(s, "{'rearrange': 'w', 'as': '... (two d) -> d () (... two)', 'sizes': {'two': 2}}");
    load(s, "cpu");
    assert_shape(s, "w", 3, 1, 4);
    assert_values(s, "w", 0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8, 11);
    layout(s, "{'rearrange': 'w', 'as': 'a 1 ... b -> b ... a'}");
    load(s, "cpu");
    assert_shape(s, "w", 6, 2);
    layout(s, "{'rearrange': 'w', 'as': 'a b -> b a'}");
    assert_refused(s, "cpu", MAPLOC_ERROR_MISMATCH, "rearrange", "\"w\" [2, 1, 6]", "takes 2 dim");
    layout(s, "{'rearrange': 'w', 'as': 'a b (c d) -> a b c d', 'sizes': {'d': 4}}");
    assert_refused(s, "cpu", MAPLOC_ERROR_MISMATCH, "a multiple of 4", "it is 6");
}

static void shards_are_whole_units(void **state) {
    scene *s = *state;
    add_matrix(s, "k", 4, 1);
    const struct {
        const char *step;
        int rank, world;
        int64_t first, length;
    } cases[] = {{"{'shard': 'k', 'unit': 2}", 1, 2, 2, 2},
                 {"{'shard': 'k', 'unit': 2}", 1, 4, 0, 2},
                 {"{'shard': 'k', 'unit': 2}", 2, 4, 2, 2},
                 {"{'shard': 'k', 'unit': 2}", 2, 3, 0, 0},
                 {"{'shard': 'k', 'unit': 1}", 7, 8, 3, 1},
                 {"{'shard': 'k'}", 7, 8, 0, 0},
                 {"{'shard': 'k'}", 1, 3, 2, 2}};
    for (size_t i = 0; i < ML_COUNT_OF(cases); i++) {
        layout(s, cases[i].step);
        maploc_policy_rank(s->policy, cases[i].rank, cases[i].world);
        load(s, "cpu");
        assert_shape(s, "k", cases[i].length, 1);
        if (cases[i].length) assert_int_equal(*(float *)tensor(s, "k")->data, cases[i].first);
    }
    layout(s, "{'shard': 'k', 'unit': 3}");
    assert_refused(s, "cpu", MAPLOC_ERROR_ARGUMENT, "rank and a world");
    maploc_policy_rank(s->policy, 0, 1);
    assert_refused(s, "cpu", MAPLOC_ERROR_MISMATCH, "\"k\" [4, 1]", "unit 3");
}

static void mistakes_name_the_step_the_tensor_and_both_shapes(void **state) {
    scene *s = *state;
    add_matrix(s, "0.q", 4, 2);
    add_matrix(s, "0.k", 2, 3);
    add_matrix(s, "1.k", 2, 3);
    add_matrix(s, "3.k", 2, 3);
    layout(s, "{'alias': '0.q', 'to': 'x'}, {'join': ['{m}.q', '{m}.k'], 'to': '{m}.qk'}");
    assert_refused(s, "cpu", MAPLOC_ERROR_MISMATCH, "layout[1], join", "\"0.q\" [4, 2]",
                   "\"0.k\" [2, 3]");
    layout(s, "{'join': ['{m}.k', '{m}.v'], 'to': '{m}.kv', 'optional': true}");
    assert_refused(s, "cpu", MAPLOC_ERROR_NOT_FOUND, "\"0.v\" is missing");
    layout(s, "{'join': ['{m}.v', '{m}.k'], 'to': '{m}.kv', 'optional': true}");
    assert_refused(s, "cpu", MAPLOC_ERROR_NOT_FOUND, "\"0.v\" is missing");
    layout(s, "{'stack': '{#}.k', 'to': 'k'}");
    assert_refused(s, "cpu", MAPLOC_ERROR_NOT_FOUND, "stack", "\"2.k\" is missing");
    layout(s, "{'split': '0.q', 'to': ['a', 'b', 'c']}");
    assert_refused(s, "cpu", MAPLOC_ERROR_MISMATCH, "\"0.q\" [4, 2]", "3 equal parts");
    layout(s, "{'split': '0.q', 'to': ['a', 'b'], 'sizes': [1, 2]}");
    assert_refused(s, "cpu", MAPLOC_ERROR_MISMATCH, "[4, 2]", "[1, 2]");
    layout(s, "{'split': '0.q', 'to': ['a', 'a']}");
    assert_refused(s, "cpu", MAPLOC_ERROR_MISMATCH, "clash");
    layout(s, "{'rename': '{m}.k', 'to': 'k'}");
    assert_refused(s, "cpu", MAPLOC_ERROR_MISMATCH, "layout[0]", "\"0.k\" and \"1.k\" clash");
}

static void only_reads_what_its_results_are_made_of(void **state) {
    scene *s = *state;
    add_matrix(s, "q", 1000, 4);
    add_matrix(s, "k", 1000, 4);
    add_matrix(s, "v", 1000, 4);
    layout(s, "{'join': ['q', 'k', 'v'], 'to': 'all'}, {'split': 'all', 'to': ['a', 'b']},"
              "{'alias': 'b', 'to': 'tied'}, {'alias': 'b', 'to': 'a'}");
    maploc_policy_exclude(s->policy, "a", 0);
    load(s, "cpu");
    assert_int_equal(s->bytes_read, 1500 * 4 * sizeof(float));
    assert_ptr_equal(tensor(s, "b")->data, tensor(s, "tied")->data);
    assert_int_equal(*(float *)tensor(s, "b")->data, 6000);
    assert_int_equal(tensor(s, "b")->source_count, 2);
    assert_string_equal(tensor(s, "b")->sources[0], "k");
    assert_string_equal(tensor(s, "b")->sources[1], "v");
}

static maploc_status note_storage(const maploc_storage *storage, maploc_placement *to, void *tags) {
    snprintf(strchr(tags, '\0'), 40, "%s:%zu ", storage->saved, storage->nbytes);
    to->device = maploc_cpu();
    return MAPLOC_OK;
}

static void a_join_is_a_storage_with_its_first_tag(void **state) {
    scene *s = *state;
    add_view(s, "a", add_storage(s, "mps", 2), 0, 1, DIMS(2), NULL);
    add_view(s, "b", add_storage(s, "xla", 3), 0, 1, DIMS(3), NULL);
    layout(s, "{'join': ['b', 'a'], 'to': 'ba'}");
    char tags[100] = "";
    assert_true(try_plan(s, maploc_map_callback(note_storage, tags)));
    assert_string_equal(tags, "xla:20 ");
}

static void a_binding_may_state_its_shape(void **state) {
    scene *s = *state;
    add_matrix(s, "w", 2, 3);
    float memory[12];
    const int64_t *shapes[] = {DIMS(3, 2), DIMS(-1, 2), DIMS(4, 2)};
    for (size_t i = 0; i < ML_COUNT_OF(shapes); i++) {
        layout(s, "{'rearrange': 'w', 'as': 'i o -> o i'}");
        maploc_binding binding = {sizeof binding, memory, sizeof memory, .shape = shapes[i],
                                  .ndim = 2};
        maploc_policy_bind(s->policy, "w", &binding, 0);
        if (i == 2) break;
        load(s, "cpu");
        assert_memory_equal(memory, ((float[]){0, 3, 1, 4, 2, 5}), 6 * sizeof(float));
    }
    assert_refused(s, "cpu", MAPLOC_ERROR_MISMATCH, "\"w\"", "[4, 2]", "[3, 2]");
}

/* A weight of 128x128 blocks, and its scale. */
static void add_scaled(scene *s, const char *name, int64_t rows, int64_t columns) {
    char scale[64];
    ml_entry *weight = add_view(s, name, add_storage(s, "cpu", (uint64_t)(rows * columns)), 0, 2,
                                DIMS(rows, columns), NULL);
    weight->tensor.dtype = MAPLOC_FLOAT8_E4M3FN;
    weight->tensor.nbytes /= 4;
    snprintf(scale, sizeof scale, "%s_scale_inv", name);
    add_matrix(s, scale, (rows + 127) / 128, (columns + 127) / 128);
}

static void float8_keeps_its_block_scale_or_is_refused(void **state) {
    scene *s = *state;
    add_scaled(s, "a.weight", 512, 512);
    add_scaled(s, "b.weight", 192, 512);
    add_scaled(s, "q.weight", 256, 128);
    add_scaled(s, "k.weight", 128, 128); /* one block, so its scale looks like one for the tensor */
    const char *cases[][2] = {
        {"{'join': ['k.{any}', 'q.{any}'], 'to': 'c.{any}'}", NULL},
        {"{'join': ['q.{any}', 'k.{any}'], 'to': 'c.{any}'}, {'shard': 'c.{any}'}",
         "inside a block of 128"},
        {"{'join': ['q.weight', 'k.weight'], 'to': 'c.weight'},"
         "{'join': ['k.weight_scale_inv', 'q.weight_scale_inv'], 'to': 'c.weight_scale_inv'}",
         "would have to become [3, 1]"},
        {"{'shard': 'a.weight', 'unit': 128}, {'shard': 'a.weight_scale_inv'}", NULL},
        {"{'shard': 'a.{any}', 'dim': 1}", NULL},
        {"{'rearrange': 'a.{any}', 'as': 'o i -> i o'}", NULL},
        {"{'rearrange': 'a.weight', 'as': '(h two d) i -> (h d two) i', 'sizes': {'two': 2, 'd': "
         "32}}",
         NULL},
        {"{'join': ['a.{any}', 'b.{any}'], 'to': 'c.{any}'}", NULL},
        {"{'join': ['a.{any}', 'b.{any}'], 'to': 'c.{any}'}, {'shard': 'c.{any}', 'dim': 1},"
         "{'dequantize': 'c.weight', 'scale': 'c.weight_scale_inv', 'block': [128, 128]}",
         NULL},
        {"{'dequantize': '{m}.weight', 'scale': '{m}.weight_scale_inv', 'block': [128, 128]},"
         "{'shard': '{any}'}",
         NULL},
        {"{'shard': 'a.weight', 'unit': 128}", "would have to become [2, 4]"},
        {"{'shard': 'a.weight'}, {'shard': 'a.weight_scale_inv', 'dim': 1}", "parted"},
        {"{'rearrange': 'a.weight', 'as': 'o i -> i o'}", "parted"},
        {"{'rearrange': 'a.weight', 'as': 'o i -> i o'},"
         "{'dequantize': 'a.weight', 'scale': 'a.weight_scale_inv', 'block': [128, 128]}",
         "parted"},
        {"{'shard': 'b.{any}'}", "inside a block of 128"},
        {"{'join': ['b.{any}', 'a.{any}'], 'to': 'c.{any}'}", "ends inside a block"},
        {"{'rearrange': 'a.weight', 'as': '(two d) i -> (d two) i', 'sizes': {'two': 2}}",
         "tears apart"}};
    for (size_t i = 0; i < ML_COUNT_OF(cases); i++) {
        layout(s, cases[i][0]);
        maploc_policy_rank(s->policy, 1, 2);
        if (cases[i][1])
            assert_refused(s, "meta", MAPLOC_ERROR_MISMATCH, "layout[", "weight_scale_inv",
                           cases[i][1]);
        else
            plan(s, "meta");
    }
}

static void slices_warn_where_they_part_a_block_scale(void **state) {
    scene *s = *state;
    add_scaled(s, "a.weight", 512, 512);
    add_scaled(s, "b.weight", 192, 512);
    const struct {
        const char *pattern;
        size_t warnings;
    } cases[] = {{"a", 0}, {"a.weight", 1}, {"b", 1}};
    for (size_t i = 0; i < ML_COUNT_OF(cases); i++) {
        maploc_policy_slice(new_policy(s), cases[i].pattern, 0, 0);
        maploc_policy_rank(s->policy, 1, 2);
        plan(s, "meta");
        assert_int_equal(maploc_report_count(maploc_plan_warnings(s->plan)), cases[i].warnings);
    }
}

static void dequantize_says_what_does_not_fit(void **state) {
    scene *s = *state;
    add_scaled(s, "a.weight", 512, 256);
    add_matrix(s, "b.weight", 2, 2);
    layout(s, "{'dequantize': '{m}.weight', 'scale': '{m}.weight_scale_inv', 'block': [64, 128]}");
    assert_refused(s, "meta", MAPLOC_ERROR_MISMATCH, "[512, 256]", "[4, 2]", "[64, 128]");
    layout(s, "{'dequantize': '{m}.weight', 'scale': '{m}.weight_scale_inv'}");
    assert_refused(s, "meta", MAPLOC_ERROR_MISMATCH, "[512, 256]", "[4, 2]", "broadcast");
    layout(s, "{'dequantize': 'b.weight', 'scale': 'a.weight_scale_inv'}");
    assert_refused(s, "meta", MAPLOC_ERROR_UNSUPPORTED, "\"b.weight\"", "float8 and int8");
    layout(s, "{'dequantize': '{m}.weight', 'scale': '{m}.scale'}");
    plan(s, "meta");
    assert_int_equal(maploc_report_count(maploc_plan_warnings(s->plan)), 1);
    layout(s, "{'dequantize': '{m}.weight', 'scale': '{m}.weight_scale_inv', 'block': [128, 128],"
              " 'dtype': 'bf16'}");
    plan(s, "meta");
    assert_names(s, "a.weight b.weight");
    assert_int_equal(tensor(s, "a.weight")->dtype, MAPLOC_BFLOAT16);
    assert_string_equal(tensor(s, "a.weight")->sources[1], "a.weight_scale_inv");
}

static void tensors_with_scales_per_channel_are_only_renamed(void **state) {
    scene *s = *state;
    use_fixture(s, "made/quantized.pt");
    layout(
        s,
        "{'rename': 'per_{kind}', 'to': '{kind}'}, {'rearrange': 'tensor', 'as': '... -> (...)'}");
    load(s, "cpu");
    assert_non_null(tensor(s, "channel")->quantization->scales->data);
    assert_int_equal(tensor(s, "tensor")->quantization->axis, -1);
    layout(s, "{'rearrange': 'per_channel', 'as': 'a b -> b a'}");
    assert_refused(s, "cpu", MAPLOC_ERROR_UNSUPPORTED, "per channel", "only rename");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(templates_match_as_a_lazy_regular_expression_does),
        scene_test(a_long_name_cannot_stall_a_template),
        scene_test(malformed_steps_are_refused_when_given),
        scene_test(root_and_exclude_take_the_bare_weights),
        scene_test(a_module_may_be_named_like_a_later_key),
        scene_test(split_join_and_stack),
        scene_test(rearrange_follows_einops),
        scene_test(shards_are_whole_units),
        scene_test(mistakes_name_the_step_the_tensor_and_both_shapes),
        scene_test(only_reads_what_its_results_are_made_of),
        scene_test(a_join_is_a_storage_with_its_first_tag),
        scene_test(a_binding_may_state_its_shape),
        scene_test(float8_keeps_its_block_scale_or_is_refused),
        scene_test(slices_warn_where_they_part_a_block_scale),
        scene_test(dequantize_says_what_does_not_fit),
        scene_test(tensors_with_scales_per_channel_are_only_renamed)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
