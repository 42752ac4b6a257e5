/* Patterns, and the rules that go by name alone: place, rename and only. */
#include "scene.h"

#include "plan/component.h"

static bool takes(const char *text, const char *name) {
    ml_pattern pattern = ml_pattern_read(text);
    return ml_pattern_takes(&pattern, &(ml_name){name, strlen(name), &(ml_layer){name, NULL}});
}

static void patterns_are_dotted_prefixes_with_stars(void **state) {
    const char *linear = "torch.nn.modules.linear.Linear";
    const struct {
        const char *pattern, *name;
        bool taken;
    } cases[] = {{"layer1", "layer1.0.weight", true},
                 {"layer1", "layer10.weight", false},
                 {"layer1.", "layer1.weight", true},
                 {"", "fc.weight", true},
                 {"*", "", true},
                 {"weight", "fc.weight", false},
                 {"fc.weight.x", "fc.weight", false},
                 {"*.weight", "a.b.weight", true},
                 {"*.weight", "a.weight_scale", false},
                 {"*.weight", "a.weight_scale.weight", true},
                 {"*.q_proj", "h.0.q_proj.bias", true},
                 {"*.q_proj.", "h.0.q_proj.bias", true},
                 {"layer*", "layer10.weight", true},
                 {"a*b**c", "a.c.b", false},
                 {"a*x*c", "a.b.c", false},
                 {"a*a", "a", false},
                 {"class:Linear", linear, true},
                 {"class:nn.Linear", linear, true},
                 {"class:torch.nn.Linear", linear, true},
                 {"class:torch.nn.*", linear, true},
                 {"class:Lin", linear, false},
                 {"class:nn.Linear", "mine.Linear", false},
                 {"class:Linear", "QLinear", false},
                 {"class:Conv*", "torch.nn.modules.conv.Conv2d", true}};
    for (size_t i = 0; i < ML_COUNT_OF(cases); i++)
        if (takes(cases[i].pattern, cases[i].name) != cases[i].taken)
            fail_msg("\"%s\" on \"%s\"", cases[i].pattern, cases[i].name);

    /* With backtracking this would never end. */
    char name[401] = "", pattern[402] = "";
    memset(name, 'a', 400);
    for (size_t i = 0; i < 400; i++) pattern[i] = "a*"[i % 2];
    pattern[400] = 'b';
    assert_false(takes(pattern, name));
}

static void names_beat_classes_then_length_then_order(void **state) {
    scene *s = *state;
    use_fixture(s, "made/whole-module.pt");
    use_gpus(s, 4, ML_GIB);
    maploc_policy_place(s->policy, "head", maploc_cuda(3), 0);
    maploc_policy_place(s->policy, "head", maploc_cpu(), 0);
    maploc_policy_place(s->policy, "backbone.1.running_*", maploc_cuda(3), 0);
    maploc_policy_place(s->policy, "backbone.1", maploc_cuda(0), 0);
    maploc_policy_place(s->policy, "*backbone.1*", maploc_cuda(2), 0);
    maploc_policy_place(s->policy, "class:Embedding", maploc_cuda(1), 0);
    maploc_policy_place(s->policy, "class:Sequential", maploc_meta(), 0);
    maploc_policy_place(s->policy, "class:Linear", maploc_cuda(1), 0);
    plan(s, NULL);
    assert_devices(s, "1mm22332cc");
    assert_string_equal(tensor(s, "embed.weight")->rule, "place class:Embedding=cuda:1");
    assert_int_not_equal(tensor(s, "embed.weight")->storage, tensor(s, "head.weight")->storage);

    maploc_policy_place(new_policy(s), "embed", maploc_cpu(), 0);
    maploc_policy_place(s->policy, "head", maploc_cpu(), 0);
    load(s, "meta");
    assert_non_null(tensor(s, "head.weight")->data);
    assert_ptr_equal(tensor(s, "embed.weight")->data, tensor(s, "head.weight")->data);
}

static void a_pattern_that_matches_nothing_lists_the_nearest(void **state) {
    scene *s = *state;
    use_fixture(s, "made/whole-module.pt");
    maploc_policy_place(s->policy, "bakcbone", maploc_cpu(), 0);
    assert_refused(s, "cpu", MAPLOC_ERROR_NOT_FOUND, "\"bakcbone\"", "names are \"backbone\"");
    maploc_policy_cast(new_policy(s), "runing_var*", MAPLOC_FLOAT16, 0);
    assert_refused(s, "cpu", MAPLOC_ERROR_NOT_FOUND, "are \"backbone.1.running_var\"");
    maploc_policy_only(new_policy(s), "class:Embeding", 0);
    assert_refused(s, "cpu", MAPLOC_ERROR_NOT_FOUND, "classes are \"Embedding\"");
    use_fixture(s, "made/linear.pt");
    assert_refused(s, "cpu", MAPLOC_ERROR_NOT_FOUND, "records no layer classes");
    maploc_policy_place(new_policy(s), "class:Embedding", maploc_meta(), MAPLOC_OPTIONAL);
    maploc_policy_rename(s->policy, "module.", "", MAPLOC_OPTIONAL);
    plan(s, "cpu");
    assert_devices(s, "cc");
    maploc_policy_rename(s->policy, "_orig_mod.", "", 0);
    assert_refused(s, "cpu", MAPLOC_ERROR_NOT_FOUND, "rename", "_orig_mod.");
}

static void renames_apply_in_turn_and_before_patterns(void **state) {
    scene *s = *state;
    add_bytes(s, "module._orig_mod.fc.w", 8);
    add_bytes(s, "module.step", 4);
    add_bytes(s, "module.step", 4);
    add_bytes(s, "ema.step", 4);
    maploc_policy_rename(s->policy, "module.", "", 0);
    maploc_policy_rename(s->policy, "_orig_mod.fc", "head", 0);
    maploc_policy_cast(s->policy, "head", MAPLOC_FLOAT64, 0);
    load(s, NULL);
    assert_values(s, "head.w", 0, 1);
    assert_int_equal(tensor(s, "head.w")->dtype, MAPLOC_FLOAT64);
    assert_string_equal(tensor(s, "head.w")->saved_name, "module._orig_mod.fc.w");
    assert_values(s, "step", 2);
    assert_null(maploc_find(s->model, "module.step"));
    maploc_policy_rename(s->policy, "ema.", "", 0);
    assert_refused(s, NULL, MAPLOC_ERROR_MISMATCH, "\"module.step\"", "\"ema.step\"", "clash");
}

static void only_reads_and_holds_what_is_wanted(void **state) {
    scene *s = *state;
    for (int i = 0; i < 10; i++) {
        char name[32];
        snprintf(name, sizeof name, "part%d.w", i);
        add_bytes(s, name, 200 * ML_KIB);
    }
    add_view(s, "elsewhere", add_storage(s, "cuda:5", 1), 0, 0, NULL, NULL);
    maploc_policy_only(s->policy, "part3", 0);
    maploc_policy_place(s->policy, "part4", maploc_cuda(9), 0);
    load(s, NULL);
    assert_int_equal(maploc_tensor_count(s->model), 1);
    assert_int_equal(s->bytes_read, 200 * ML_KIB);
    assert_int_equal(maploc_plan_bytes(s->plan, maploc_cpu()), 200 * ML_KIB);
    assert_true(((const float *)tensor(s, "part3.w")->data)[5] == 3 * 51200 + 5);
}

static void gaps_in_a_flat_storage_are_neither_read_nor_held(void **state) {
    scene *s = *state;
    size_t flat = add_storage(s, "cpu", 1000000);
    add_view(s, "keep.late", flat, 900000, 1, DIMS(3), NULL);
    add_view(s, "keep.early", flat, 10, 1, DIMS(4), NULL);
    add_view(s, "keep.inside", flat, 11, 1, DIMS(2), DIMS(2));
    add_view(s, "keep.empty", flat, 500000, 1, DIMS(0), NULL);
    add_view(s, "rest", flat, 100, 1, DIMS(800000), NULL);
    plan(s, NULL);
    assert_int_equal(maploc_plan_bytes(s->plan, maploc_cpu()), 4000000);
    assert_int_equal(tensor(s, "keep.late")->offset, 900000);

    for (int by_place = 0; by_place < 2; by_place++) {
        if (by_place)
            maploc_policy_place(new_policy(s), "rest", maploc_meta(), 0);
        else
            maploc_policy_only(s->policy, "keep", 0);
        load(s, NULL);
        assert_int_equal(s->bytes_read, 7 * 4);
        assert_int_equal(maploc_plan_bytes(s->plan, maploc_cpu()), 2 * 64);
        assert_values(s, "keep.late", 900000, 900001, 900002);
        assert_values(s, "keep.inside", 11, 13);
        assert_ptr_equal(tensor(s, "keep.inside")->data,
                         (float *)tensor(s, "keep.early")->data + 1);
        assert_null(tensor(s, "keep.empty")->data);
    }
}

static void components_take_scales_with_their_owner(void **state) {
    scene *s = *state;
    use_fixture(s, "made/quantized.pt");
    plan(s, "cpu");
    ml_positions chosen = {0};
    assert_ok(ml_plan_component(s->plan->plan, "per_channel", &chosen, &s->error), s->error);
    assert_int_equal(chosen.count, 3);
    assert_memory_equal(chosen.items, ((size_t[]){1, 2, 3}), 3 * sizeof(size_t));
    chosen.count = 0;
    ml_plan_component(s->plan->plan, "per_chanel", &chosen, &s->error);
    assert_error(s->error, MAPLOC_ERROR_NOT_FOUND, "component", "\"per_channel\"");
    maploc_policy_only(s->policy, "per_tensor", 0);
    plan(s, "cpu");
    assert_int_equal(s->plan->plan->tensor_count, 1);

    use_fixture(s, "made/whole-module.pt");
    maploc_policy_only(new_policy(s), "*.bias", 0);
    plan(s, "cpu");
    assert_ok(ml_plan_component(s->plan->plan, "class:Linear", &chosen, &s->error), s->error);
    assert_int_equal(chosen.count, 1);
    assert_int_equal(chosen.items[0], 2);
    free(chosen.items);
}

static void compare_reports_every_difference(void **state) {
    scene *s = *state;
    const char *names[] = {"same", "shape", "rank", "dtype", "extra", "module.bias"};
    for (size_t i = 0; i < ML_COUNT_OF(names); i++) add_matrix(s, names[i], 2, 3);
    plan(s, NULL);
    const maploc_expected expected[] = {{"same", MAPLOC_FLOAT32, 2, DIMS(-1, 3)},
                                        {"shape", MAPLOC_DTYPE_UNSET, 2, DIMS(-1, 4)},
                                        {"rank", MAPLOC_FLOAT32, 0, NULL},
                                        {"dtype", MAPLOC_INT8, -1, NULL},
                                        {"bias", MAPLOC_FLOAT32, -1, NULL}};
    const struct {
        maploc_finding_kind kind;
        const char *name, *words;
    } findings[] = {{MAPLOC_FINDING_SHAPE, "shape", "[2, 3], but [any, 4]"},
                    {MAPLOC_FINDING_SHAPE, "rank", "but []"},
                    {MAPLOC_FINDING_DTYPE, "dtype", "float32, but int8"},
                    {MAPLOC_FINDING_MISSING, "bias", "missing"},
                    {MAPLOC_FINDING_UNEXPECTED, "extra", "unexpected"},
                    {MAPLOC_FINDING_UNEXPECTED, "module.bias", "prefix \"module.\""}};
    maploc_report *report = maploc_compare(s->plan, expected, 5, &s->error);
    assert_false(maploc_report_ok(report));
    assert_int_equal(maploc_report_count(report), ML_COUNT_OF(findings));
    for (size_t i = 0; i < ML_COUNT_OF(findings); i++) {
        assert_int_equal(maploc_report_at(report, i)->kind, findings[i].kind);
        assert_string_equal(maploc_report_at(report, i)->name, findings[i].name);
        assert_non_null(strstr(maploc_report_at(report, i)->message, findings[i].words));
    }
    maploc_report_free(report);

    maploc_policy_only(s->policy, "same", 0);
    plan(s, NULL);
    assert_true(maploc_report_ok(report = maploc_compare(s->plan, expected, 1, NULL)));
    maploc_report_free(report);
    assert_null(maploc_compare(s->plan, &(maploc_expected){"same", 0, 2, NULL}, 1, &s->error));
    assert_error(s->error, MAPLOC_ERROR_ARGUMENT, "expected[0]");
    assert_null(maploc_compare(NULL, expected, 1, NULL));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(patterns_are_dotted_prefixes_with_stars),
                                       scene_test(names_beat_classes_then_length_then_order),
                                       scene_test(a_pattern_that_matches_nothing_lists_the_nearest),
                                       scene_test(renames_apply_in_turn_and_before_patterns),
                                       scene_test(only_reads_and_holds_what_is_wanted),
                                       scene_test(gaps_in_a_flat_storage_are_neither_read_nor_held),
                                       scene_test(components_take_scales_with_their_owner),
                                       scene_test(compare_reports_every_difference)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
