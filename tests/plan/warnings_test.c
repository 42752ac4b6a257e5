/* What a plan warns of, and that sound policies get no warning. */
#include "scene.h"

static const maploc_finding *only_warning(const scene *s, maploc_finding_kind kind) {
    const maploc_report *report = maploc_plan_warnings(s->plan);
    assert_int_equal(maploc_report_count(report), 1);
    assert_true(maploc_report_ok(report));
    const maploc_finding *finding = maploc_report_at(report, 0);
    assert_string_equal(maploc_finding_kind_name(finding->kind), maploc_finding_kind_name(kind));
    assert_int_equal(finding->severity, MAPLOC_WARNING);
    return finding;
}

#define assert_warns(s, kind, words) assert_non_null(strstr(only_warning(s, kind)->message, words))
#define assert_silent(s) assert_int_equal(maploc_report_count(maploc_plan_warnings((s)->plan)), 0)

static void add_model(scene *s) {
    add_bytes(s, "model.embed.weight", 8);
    add_bytes(s, "model.layers.0.weight", 8);
    add_bytes(s, "head.weight", 8);
}

static void a_rule_that_never_wins(void **state) {
    scene *s = *state;
    add_model(s);
    maploc_policy_cast(s->policy, "", MAPLOC_FLOAT16, 0);
    maploc_policy_cast(s->policy, "*.weight", MAPLOC_BFLOAT16, 0);
    plan(s, "cpu");
    assert_warns(s, MAPLOC_FINDING_IDLE_RULE, "goes by \"*.weight\"");
    load(s, "cpu");
    assert_int_equal(maploc_report_count(maploc_warnings(s->model)), 1);

    maploc_policy_place(new_policy(s), "head", maploc_meta(), 0);
    maploc_policy_place(s->policy, "head", maploc_meta(), 0);
    plan(s, "cpu");
    assert_silent(s);
    maploc_policy_place(s->policy, "model", maploc_meta(), 0);
    maploc_policy_place(s->policy, "model", maploc_cpu(), 0);
    plan(s, "cpu");
    assert_warns(s, MAPLOC_FINDING_IDLE_RULE, "\"model\" is given twice");
}

static void a_rule_may_win_among_tensors_that_are_left_out(void **state) {
    scene *s = *state;
    add_model(s);
    maploc_policy_only(s->policy, "model.embed", 0);
    maploc_policy_place(s->policy, "model", maploc_meta(), 0);
    maploc_policy_place(s->policy, "model.embed", maploc_cpu(), 0);
    for (int search = 0; search < 2; search++) {
        plan(s, "cpu");
        assert_silent(s);
    }
}

static void read_policy(scene *s, const char *json) {
    maploc_policy_read_json(new_policy(s), json, strlen(json));
}

static void a_device_map_that_leaves_weights(void **state) {
    scene *s = *state;
    add_model(s);
    read_policy(s, "{\"embed\": \"cpu\", \"layers.0\": \"cpu\", \"head\": \"cpu\"}");
    plan(s, NULL);
    assert_warns(s, MAPLOC_FINDING_UNPLACED, "\"model.embed.weight\" and 1 more");
    read_policy(s, "{\"model\": \"cpu\", \"dropout\": \"cpu\", \"head\": \"cpu\"}");
    plan(s, NULL);
    assert_silent(s);
}

static void a_key_that_nearly_spells_a_tag(void **state) {
    scene *s = *state;
    add_view(s, "w", add_storage(s, "cuda:0", 1), 0, 0, NULL, NULL);
    use_gpus(s, 1, ML_MIB);
    const char *near[] = {"CUDA:0", " cuda:0", "cuda: 0", "cuda:0\t", "Cuda:*"};
    for (size_t i = 0; i < ML_COUNT_OF(near); i++) {
        assert_true(try_plan(s, maploc_map_dict(&(maploc_map_entry){near[i], "cpu"}, 1)));
        assert_warns(s, MAPLOC_FINDING_NEAR_KEY, "saved tag \"cuda:0\"");
    }
    plan(s, "cuda:0=cpu,cuda:*=meta,cuda:1=cpu,mps=cpu");
    assert_silent(s);
    use_gpus(s, 0, 0);
    assert_false(try_plan(s, maploc_map_dict(&(maploc_map_entry){" cuda:0", "cpu"}, 1)));
    assert_error(s->error, MAPLOC_ERROR_NO_DEVICE, "key \" cuda:0\" does not match", "\"cuda:*\"");
}

static void rules_that_leave_no_tensor(void **state) {
    scene *s = *state;
    plan(s, "cpu");
    assert_silent(s);
    add_model(s);
    maploc_policy_only(s->policy, "decoder", MAPLOC_OPTIONAL);
    plan(s, "cpu");
    assert_warns(s, MAPLOC_FINDING_NO_TENSOR, "of the 3 in the file");
}

static void add_float8(scene *s, const char *name) {
    ml_entry *entry = add_view(s, name, add_storage(s, "cpu", 4), 0, 1, DIMS(4), NULL);
    entry->tensor.dtype = MAPLOC_FLOAT8_E4M3FN;
    entry->tensor.nbytes = 4;
}

static void a_cast_of_float8_without_its_scale(void **state) {
    scene *s = *state;
    const char *scales[] = {"a.weight_scale_inv", "b.weight_scale",   "c.scale_weight", "d.scale",
                            "e.w_scale",          "f.weight_scale_2", "g.weight.absmax"};
    const char *weights[] = {"a.weight", "b.weight", "c.weight", "d.weight",
                             "e.weight", "f.weight", "g.weight", "plain.weight"};
    for (size_t i = 0; i < ML_COUNT_OF(weights); i++) add_float8(s, weights[i]);
    for (size_t i = 0; i < ML_COUNT_OF(scales); i++) add_bytes(s, scales[i], 4);
    maploc_policy_cast(s->policy, "plain", MAPLOC_BFLOAT16, 0);
    plan(s, "cpu");
    assert_silent(s);
    maploc_policy_cast(new_policy(s), "", MAPLOC_BFLOAT16, 0);
    maploc_policy_only(s->policy, "*.weight", 0);
    plan(s, "cpu");
    assert_warns(s, MAPLOC_FINDING_UNSCALED, "\"a.weight\" and 6 more");
}

static void one_ranks_shard(void **state) {
    scene *s = *state;
    const char *files[] = {"ranks/dtensor.pt", "ranks/sharded-tensor.pt",
                           "ranks/writer.safetensors"};
    for (size_t i = 0; i < ML_COUNT_OF(files); i++) {
        use_fixture(s, files[i]);
        plan(s, "cpu");
        assert_non_null(strstr(only_warning(s, MAPLOC_FINDING_RANK_SHARD)->name, "split"));
    }
    use_fixture(s, files[0]);
    maploc_policy_only(s->policy, "replicated", 0);
    plan(s, "cpu");
    assert_silent(s);
}

int main(void) {
    const struct CMUnitTest tests[] = {scene_test(a_rule_that_never_wins),
                                       scene_test(a_rule_may_win_among_tensors_that_are_left_out),
                                       scene_test(a_device_map_that_leaves_weights),
                                       scene_test(a_key_that_nearly_spells_a_tag),
                                       scene_test(rules_that_leave_no_tensor),
                                       scene_test(a_cast_of_float8_without_its_scale),
                                       scene_test(one_ranks_shard)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
