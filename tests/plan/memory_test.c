/* Budgets, the memory policies, the fallback, and what is asked of allocators. */
#include "scene.h"

#include "device/device.h"

static void add_layers(scene *s, const char *prefix, int count, uint64_t nbytes) {
    for (int i = 0; i < 2 * count; i++) {
        char name[64];
        snprintf(name, sizeof name, "%s.%d.%s.weight", prefix, i / 2, i % 2 ? "mlp" : "attention");
        add_bytes(s, name, nbytes / 2);
    }
}

static void auto_fills_in_order_and_keeps_blocks_whole(void **state) {
    scene *s = *state;
    add_layers(s, "model.layers", 6, 2 * ML_KIB);
    load(s, "auto");
    assert_devices(s, "cccccccccccc");
    assert_string_equal(tensor(s, "model.layers.0.mlp.weight")->rule, "auto: there is no GPU");
    use_gpus(s, 2, 5 * ML_KIB);
    plan(s, "auto");
    assert_devices(s, "00001111cccc");
    use_gpus(s, 2, 12 * ML_KIB);
    plan(s, "auto");
    assert_devices(s, "000000000000");
    maploc_policy_place(s->policy, "model.layers.5", maploc_cuda(0), 0);
    s->gpu_bytes[0] = 4 * ML_KIB;
    plan(s, "auto");
    assert_devices(s, "001111111100");
}

static void max_memory_caps_its_own_device(void **state) {
    scene *s = *state;
    add_layers(s, "layers", 3, 2 * ML_KIB);
    use_gpus(s, 3, 4 * ML_KIB);
    maploc_policy_max_memory(s->policy, maploc_cuda(0), 0);
    plan(s, "auto");
    assert_devices(s, "111122");
    maploc_policy_max_memory(s->policy, maploc_cuda(2), ML_GIB);
    plan(s, "auto");
    assert_devices(s, "111122");
    maploc_policy_max_memory(s->policy, maploc_cuda(MAPLOC_CURRENT_GPU), 2 * ML_KIB);
    plan(s, "auto");
    assert_devices(s, "001111");
    plan(s, "balanced");
    assert_devices(s, "001122");
    plan(s, "round-robin");
    assert_devices(s, "012012");

    maploc_policy_max_memory(new_policy(s), maploc_cpu(), 6 * ML_KIB);
    plan(s, "cpu");
    maploc_policy_max_memory(s->policy, maploc_cpu(), 6 * ML_KIB - 1);
    assert_refused(s, "cpu", MAPLOC_ERROR_OUT_OF_MEMORY, "6144 bytes", "max-memory");
    assert_refused(s, "cuda:1", MAPLOC_ERROR_OUT_OF_MEMORY, "cuda:1", "assumed memory is 4.00 KiB");
    assert_true(maploc_device_equal(s->error.device, maploc_cuda(1)));
    maploc_policy_cast(s->policy, "", MAPLOC_FLOAT16, 0);
    plan(s, "cuda:1");
}

static void balanced_evens_out_and_round_robin_takes_turns(void **state) {
    scene *s = *state;
    add_layers(s, "layers", 4, 2 * ML_KIB);
    use_gpus(s, 3, ML_GIB);
    plan(s, "balanced");
    assert_devices(s, "00001122");
    plan(s, "round-robin");
    assert_devices(s, "01201201");
    s->gpu_bytes[0] = 2 * ML_KIB;
    plan(s, "balanced");
    assert_devices(s, "00111122");
    plan(s, "round-robin");
    assert_devices(s, "01201212");
    use_gpus(s, 3, 2 * ML_KIB);
    plan(s, "balanced");
    assert_devices(s, "001122cc");
    plan(s, "round-robin");
    assert_devices(s, "012012cc");
}

static void a_body_under_one_index_is_split(void **state) {
    scene *s = *state;
    add_layers(s, "0.net.0.layers", 4, 2 * ML_KIB);
    add_bytes(s, "1.weight", 256);
    use_gpus(s, 2, ML_GIB);
    plan(s, "balanced");
    assert_devices(s, "000011111");
}

static void repeated_blocks_stay_whole_whatever_is_left_to_place(void **state) {
    scene *s = *state;
    add_layers(s, "layers.0.experts", 2, 2 * ML_KIB);
    add_layers(s, "layers.1.experts", 2, 2 * ML_KIB);
    use_gpus(s, 2, 3 * ML_KIB);
    plan(s, "auto");
    assert_devices(s, "cccccccc");
    use_gpus(s, 2, ML_GIB);
    maploc_policy_place(s->policy, "layers.0", maploc_cpu(), 0);
    plan(s, "balanced");
    assert_devices(s, "cccc0000");
    maploc_policy_only(new_policy(s), "layers.1", 0);
    plan(s, "balanced");
    assert_devices(s, "0000");
}

static void modules_stay_together_unless_they_are_large(void **state) {
    scene *s = *state;
    add_bytes(s, "vast.a", 2 * ML_KIB);
    add_bytes(s, "vast.b", 9 * ML_KIB);
    add_bytes(s, "fc.weight", ML_KIB);
    add_bytes(s, "fc.bias", 256);
    use_gpus(s, 2, 3 * ML_KIB);
    plan(s, "auto");
    assert_devices(s, "0c11");
}

static void tied_weights_stay_together(void **state) {
    scene *s = *state;
    size_t tied = add_bytes(s, "embed.weight", 2 * ML_KIB);
    add_layers(s, "layers", 2, 2 * ML_KIB);
    add_view(s, "head.weight", tied, 0, 1, DIMS(512), NULL);
    use_gpus(s, 2, 4 * ML_KIB);
    plan(s, "auto");
    assert_devices(s, "000110");
    maploc_policy_place(s->policy, "head", maploc_cuda(1), 0);
    plan(s, "auto");
    assert_devices(s, "100001");
    assert_int_equal(tensor(s, "embed.weight")->storage, tensor(s, "head.weight")->storage);
}

static void budgets_count_the_rounding_of_gpu_blocks(void **state) {
    scene *s = *state;
    add_layers(s, "layers", 8, ML_MIB / 2);
    const struct {
        uint64_t budget, planned;
    } cases[] = {{4 * ML_MIB, 4 * ML_MIB}, {4 * ML_MIB - 1, 2 * ML_MIB}, {2 * ML_MIB - 1, ML_MIB}};
    for (size_t i = 0; i < ML_COUNT_OF(cases); i++) {
        use_gpus(s, 1, cases[i].budget);
        plan(s, "auto");
        assert_int_equal(maploc_plan_bytes(s->plan, maploc_cuda(0)), cases[i].planned);
        assert_int_equal(maploc_plan_bytes(s->plan, maploc_cpu()), 4 * ML_MIB - cases[i].planned);
    }
}

static void gpus_get_slabs_and_the_host_one_block(void **state) {
    scene *s = *state;
    add_bytes(s, "large", 17 * ML_MIB);
    add_layers(s, "layers", 4, 18 * ML_MIB);
    add_bytes(s, "small", 4);
    use_gpus(s, 1, ML_GIB);
    plan(s, "cuda");
    const ml_work *work = &s->plan->plan->work;
    assert_int_equal(work->slab_count, 3);
    assert_int_equal(work->slabs[0].nbytes, 18 * ML_MIB);
    assert_int_equal(work->slabs[1].nbytes, 64 * ML_MIB);
    assert_int_equal(work->slabs[2].nbytes, 10 * ML_MIB);
    plan(s, "cpu");
    assert_int_equal(s->plan->plan->work.slab_count, 1);
    assert_int_equal(maploc_plan_bytes(s->plan, maploc_cpu()), 89 * ML_MIB + 64);
}

static void *count_allocation(maploc_device device, size_t nbytes, size_t alignment, void *sum) {
    *(uint64_t *)sum += nbytes;
    return aligned_alloc(alignment, nbytes);
}

static void release(maploc_device device, void *data, size_t nbytes, void *sum) {
    free(data);
}

static void the_allocator_is_asked_for_the_planned_bytes(void **state) {
    scene *s = *state;
    static uint64_t asked;
    add_bytes(s, "a", 12);
    add_bytes(s, "b", 100);
    s->options.allocate = count_allocation;
    s->options.release = release;
    s->options.allocator_user = &asked;
    load(s, NULL);
    assert_int_equal(asked, 64 + 128);
    assert_int_equal(asked, maploc_plan_bytes(s->plan, maploc_cpu()));
    assert_values(s, "a", 0, 1, 2);
}

static void fallback_takes_what_is_absent_or_full(void **state) {
    scene *s = *state;
    add_layers(s, "layers", 3, 2 * ML_KIB);
    maploc_policy_fallback(s->policy, maploc_cpu());
    load(s, "cuda:1");
    const char *last = "layers.2.mlp.weight";
    assert_true(*(const float *)tensor(s, last)->data == 5 * 256);
    assert_string_equal(tensor(s, last)->fallback_reason, "cuda:1 is not present");
    use_gpus(s, 2, 5 * ML_KIB);
    plan(s, "cuda:1");
    assert_devices(s, "1111cc");
    assert_non_null(strstr(tensor(s, last)->fallback_reason, "cuda:1 is full"));
    assert_null(tensor(s, "layers.0.mlp.weight")->fallback_reason);
    maploc_policy_place(s->policy, "layers.2", maploc_cuda(1), 0);
    plan(s, "cuda:1");
    assert_devices(s, "11cc11");

    maploc_policy_fallback(new_policy(s), maploc_cuda(2));
    assert_refused(s, "cuda:1", MAPLOC_ERROR_NO_DEVICE, "is full", "fallback device cuda:2");
    assert_refused(s, "cuda:3", MAPLOC_ERROR_NO_DEVICE, "cuda:3 is not", "fallback device cuda:2");
    maploc_policy_fallback(s->policy, maploc_cuda(0));
    assert_refused(s, "cuda:3", MAPLOC_ERROR_OUT_OF_MEMORY, "cuda:0");
    maploc_policy_fallback(s->policy, maploc_meta());
    maploc_policy_max_memory(s->policy, maploc_cpu(), 0);
    use_gpus(s, 1, 2 * ML_KIB);
    plan(s, "auto");
    assert_devices(s, "00mmmm");
}

static ml_plan *retry(scene *s, const ml_plan *failed, maploc_device full, uint64_t granted) {
    ml_plan *again;
    assert_ok(ml_plan_retry(failed, full, granted, &again, &s->error), s->error);
    return again;
}

static void retries_lower_the_budget_until_nothing_is_left(void **state) {
    scene *s = *state;
    add_bytes(s, "dropped", 4);
    add_layers(s, "layers", 64, 2 * ML_KIB);
    use_gpus(s, 1, ML_GIB);
    plan(s, "cuda");
    assert_null(retry(s, s->plan->plan, maploc_cuda(0), 0));
    maploc_policy_only(s->policy, "layers", 0);
    maploc_policy_fallback(s->policy, maploc_cpu());
    plan(s, "cuda");
    new_policy(s);
    ml_plan *last = retry(s, s->plan->plan, maploc_cuda(0), 0);
    assert_int_equal(last->devices[0].nbytes, 64 * ML_KIB);
    assert_non_null(strstr(last->tensors[127].fallback_reason, "allocation failed"));
    assert_null(retry(s, last, maploc_cpu(), 0));
    maploc_plan_free(s->plan);
    s->plan = NULL;
    size_t rounds = 0;
    for (ml_plan *next; (next = retry(s, last, maploc_cuda(0), 0)) != NULL; last = next, rounds++)
        ml_plan_release(last);
    assert_in_range(rounds, 1, 6);
    assert_int_equal(strspn(devices_of(last), "c"), 128);
    assert_int_equal(ml_table_find(last->names, "layers.0.mlp.weight", 19), 1);
    ml_plan_release(last);
}

static int count_gpus(void *questions, maploc_error *reason) {
    *(unsigned *)questions |= 0x10;
    return 3;
}

static maploc_status free_bytes(void *questions, int gpu, uint64_t *usable, maploc_error *error) {
    *(unsigned *)questions |= 1u << gpu;
    *usable = ML_KIB;
    return MAPLOC_OK;
}

static unsigned questions_for(scene *s, const char *map) {
    unsigned questions = 0;
    ml_facts facts = {.granularities = ml_device_granularities(),
                      .gpu_count = count_gpus,
                      .gpu_bytes = free_bytes,
                      .context = &questions};
    ml_plan *result;
    assert_ok(ml_plan_make(s->index->catalog, map_of(map), &s->options, &facts, &result, &s->error),
              s->error);
    ml_plan_release(result);
    return questions;
}

static void real_gpus_are_asked_only_what_matters(void **state) {
    scene *s = *state;
    add_bytes(s, "w", 2 * ML_KIB);
    maploc_policy_max_memory(s->policy, maploc_cuda(0), 0);
    assert_int_equal(questions_for(s, "cpu"), 0);
    assert_int_equal(questions_for(s, "cuda:1"), 0x10);
    assert_int_equal(questions_for(s, "auto"), 0x16);
    maploc_policy_fallback(s->policy, maploc_cpu());
    assert_int_equal(questions_for(s, "cpu"), 0);
    assert_int_equal(questions_for(s, "cuda:2"), 0x14);
    maploc_policy_place(s->policy, "", maploc_cpu(), 0);
    assert_int_equal(questions_for(s, "auto"), 0);
}

/* Each of the three GPUs has 1 KiB. */
static void auto_asks_a_gpu_only_when_the_earlier_are_not_enough(void **state) {
    scene *s = *state;
    add_bytes(s, "a", 768);
    assert_int_equal(questions_for(s, "auto"), 0x11);
    assert_int_equal(questions_for(s, "balanced"), 0x17);
    add_bytes(s, "b", 512);
    assert_int_equal(questions_for(s, "auto"), 0x13);
    add_bytes(s, "c", 768); /* two would hold the sum, but not the parts */
    assert_int_equal(questions_for(s, "auto"), 0x17);
    use_gpus(s, 4, ML_KIB);
    plan(s, "auto");
    assert_devices(s, "012");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scene_test(auto_fills_in_order_and_keeps_blocks_whole),
        scene_test(max_memory_caps_its_own_device),
        scene_test(balanced_evens_out_and_round_robin_takes_turns),
        scene_test(a_body_under_one_index_is_split),
        scene_test(repeated_blocks_stay_whole_whatever_is_left_to_place),
        scene_test(modules_stay_together_unless_they_are_large),
        scene_test(tied_weights_stay_together),
        scene_test(budgets_count_the_rounding_of_gpu_blocks),
        scene_test(gpus_get_slabs_and_the_host_one_block),
        scene_test(the_allocator_is_asked_for_the_planned_bytes),
        scene_test(fallback_takes_what_is_absent_or_full),
        scene_test(retries_lower_the_budget_until_nothing_is_left),
        scene_test(auto_asks_a_gpu_only_when_the_earlier_are_not_enough),
        scene_test(real_gpus_are_asked_only_what_matters)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
