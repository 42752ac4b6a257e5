/* Memory policies on files whose writer sorted the names. */
#include "scene.h"

#include "base/natural.h"

static void numbers_in_names_compare_by_value(void **state) {
    const char *rising[] = {"",
                            "0",
                            "2.b",
                            "10",
                            "10.a",
                            "99999999999999999999998",
                            "99999999999999999999999",
                            "a",
                            "a.2",
                            "a.010",
                            "a.11",
                            "a2",
                            "b"};
    for (size_t i = 0; i < ML_COUNT_OF(rising); i++)
        for (size_t j = 0; j < ML_COUNT_OF(rising); j++) {
            int order = ml_natural_order(rising[i], rising[j]);
            assert_int_equal((order > 0) - (order < 0), ml_order(i, j));
        }
}

static void add_names(scene *s, const char *const *names, size_t count) {
    for (size_t i = 0; i < count; i++) add_bytes(s, names[i], ML_KIB);
}

#define ADD_NAMES(s, ...)                                                                          \
    add_names(s, (const char *[]){__VA_ARGS__}, ML_COUNT_OF(((const char *[]){__VA_ARGS__})))

static void sorted_layers_are_dealt_in_numeric_order(void **state) {
    scene *s = *state;
    ADD_NAMES(s, "h.0.w", "h.1.w", "h.10.w", "h.11.w", "h.2.w", "h.3.w");
    use_gpus(s, 3, ML_GIB);
    plan(s, "balanced");
    assert_devices(s, "002211");
    plan(s, "round-robin");
    assert_devices(s, "011220");
    use_gpus(s, 1, 4 * ML_KIB);
    plan(s, "auto");
    assert_devices(s, "00cc00");
    maploc_policy_fallback(s->policy, maploc_cpu());
    plan(s, "cuda:0");
    assert_devices(s, "00cc00");
}

static void a_modules_own_order_is_kept(void **state) {
    scene *s = *state;
    ADD_NAMES(s, "stem.w", "blocks.0.w", "blocks.1.w", "a_head.w");
    use_gpus(s, 2, ML_GIB);
    plan(s, "balanced");
    assert_devices(s, "0011");
    s->index->catalog->sorted_by_writer = true;
    plan(s, "balanced");
    assert_devices(s, "1010");
}

/* As in a discriminator whose blocks are named after their resolution. */
static void numbers_that_fall_are_no_sign_of_sorting(void **state) {
    scene *s = *state;
    ADD_NAMES(s, "b256.w", "b128.w", "b64.w", "b32.w");
    use_gpus(s, 2, ML_GIB);
    plan(s, "balanced");
    assert_devices(s, "0011");
}

static void a_sorted_dict_shows_among_others(void **state) {
    scene *s = *state;
    ADD_NAMES(s, "z.w", "h.1.w", "h.10.w", "h.2.w", "a.w", "b.w");
    use_gpus(s, 2, ML_GIB);
    plan(s, "balanced");
    assert_devices(s, "101100");
}

/* As in a pickle of what was read from safetensors, which sorts each dtype apart. */
static void sorting_shows_in_several_runs(void **state) {
    scene *s = *state;
    ADD_NAMES(s, "h.1.n", "h.10.n", "h.2.n", "h.3.n", "h.1.w", "h.10.w", "h.2.w", "h.3.w");
    use_gpus(s, 2, ML_GIB);
    plan(s, "balanced");
    assert_devices(s, "01010101");
}

static void safetensors_files_count_as_sorted(void **state) {
    scene *s = *state;
    use_fixture(s, "ranks/writer.safetensors");
    assert_true(s->index->catalog->sorted_by_writer);
    use_fixture(s, "ranks/dtensor.pt");
    assert_false(s->index->catalog->sorted_by_writer);
}

static void a_weight_keeps_what_belongs_to_it(void **state) {
    scene *s = *state;
    ADD_NAMES(s, "a.weight_scale_inv", "b.scales", "c.weight.absmax", "a.weight", "b.qweight",
              "b.qzeros", "c.weight", "c.weight.quant_state.nf4", "c.bias", "norm.scale");
    use_gpus(s, 4, ML_GIB);
    plan(s, "round-robin");
    assert_devices(s, "0120112230");
}

/* Such a module is too large to stay together as a whole. */
static void a_large_weight_keeps_its_scale(void **state) {
    scene *s = *state;
    ADD_NAMES(s, "fc.weight_scale", "fc.bias", "fc.weight");
    use_gpus(s, 2, 2 * ML_KIB);
    plan(s, "auto");
    assert_devices(s, "010");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(numbers_in_names_compare_by_value),
                                       scene_test(sorted_layers_are_dealt_in_numeric_order),
                                       scene_test(a_modules_own_order_is_kept),
                                       scene_test(sorting_shows_in_several_runs),
                                       scene_test(numbers_that_fall_are_no_sign_of_sorting),
                                       scene_test(a_sorted_dict_shows_among_others),
                                       scene_test(safetensors_files_count_as_sorted),
                                       scene_test(a_weight_keeps_what_belongs_to_it),
                                       scene_test(a_large_weight_keeps_its_scale)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
