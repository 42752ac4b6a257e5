/* What a started load reads first, and when it hands a tensor out. */
#include "background/gate.h"

#include <unistd.h>

enum {
    MIDDLE = GATE_LAYER_BYTES / 2,
    NEAR_END = GATE_LAYER_BYTES * 3 / 4
};

static maploc_error error;
static const maploc_options one_thread = {.threads = 1};

static bool arrives_soon(const maploc_checkpoint *model, const char *component) {
    bool arrived = true;
    assert_ok(maploc_wait_at_most(model, component, 20, &arrived, &error), error);
    return arrived;
}

static void a_layer_is_used_while_a_later_one_is_on_its_way(void **state) {
    for (sample_format format = SAMPLE_SAFETENSORS; format <= SAMPLE_ZIP; format++) {
        gate store;
        gate_begin(&store, (sample){.format = format});
        gate_hold(&store, 3, MIDDLE);
        maploc_checkpoint *model = gate_start(&store, "cpu", (maploc_options){.threads = 3});
        gate_assert_layer(&store, model, 0);
        gate_assert_layer(&store, model, 5);
        assert_false(arrives_soon(model, "layers.3"));
        gate_let_go(&store);
        assert_ok(maploc_finish(model, &error), error);
        for (size_t i = 0; i < GATE_LAYERS; i++) {
            const maploc_tensor *tensor = maploc_tensor_at(model, i);
            assert_sample_window(&store.file, i, 0, 0, tensor, tensor->data);
        }
        assert_int_equal(store.order_length, GATE_LAYERS);
        maploc_close(model);
        gate_end(&store);
    }
}

static void nothing_leads_to_the_memory_of_a_tensor_before_its_wait(void **state) {
    gate store;
    gate_begin(&store, (sample){.format = SAMPLE_ZIP});
    gate_hold(&store, 3, MIDDLE);
    maploc_checkpoint *model = gate_start(&store, "cpu", one_thread);
    gate_await_held_read(&store);
    assert_false(arrives_soon(model, "layers"));
    for (size_t i = 0; i < GATE_LAYERS; i++) {
        const maploc_tensor *tensor = maploc_tensor_at(model, i);
        assert_int_equal(tensor->shape[1], GATE_COLUMNS);
        assert_null(tensor->data);
        assert_false(tensor->verified);
        maploc_storage_info info = {.size = sizeof info};
        assert_ok(maploc_storage_of(model, tensor, &info, &error), error);
        assert_null(info.data);
        assert_null(maploc_keep_storage(model, tensor, &error));
        assert_error(error, MAPLOC_ERROR_ARGUMENT, tensor->name, "maploc_wait_tensor");
        assert_null(maploc_to_dlpack(tensor, &error));
        assert_error(error, MAPLOC_ERROR_ARGUMENT, tensor->name, "wait");
    }
    maploc_close(model);
    gate_end(&store);
}

static void assert_order_of_renamed(sample_format format, const char *order) {
    gate store;
    gate_begin(&store, (sample){.format = format});
    maploc_policy *policy = maploc_policy_new();
    const char *const names[GATE_LAYERS] = {"b100", "b20", "b10", "b3", "b2", "b1"};
    for (size_t i = 0; i < GATE_LAYERS; i++)
        maploc_policy_rename(policy, sample_name_of(i).text, names[i], 0);
    maploc_checkpoint *model =
        gate_start(&store, "cpu", (maploc_options){.policy = policy, .threads = 1});
    assert_ok(maploc_wait(model, NULL, &error), error);
    assert_string_equal(store.order, order);
    maploc_close(model);
    maploc_policy_free(policy);
    gate_end(&store);
}

/* A pickle keeps the model's order. safetensors sorts, so there the names' numbers tell it. */
static void reads_go_in_the_order_of_the_model(void **state) {
    assert_order_of_renamed(SAMPLE_ZIP, "012345");
    assert_order_of_renamed(SAMPLE_SAFETENSORS, "543210");
}

static void a_start_asks_once_whether_the_file_has_changed(void **state) {
    gate store;
    gate_begin(&store, (sample){.format = SAMPLE_SAFETENSORS});
    gate_hold(&store, 0, 0); /* so that no job ends, which would ask too */
    store.refreshes = 0;
    maploc_checkpoint *model = gate_start(&store, "cpu", one_thread);
    assert_int_equal(store.refreshes, 1);
    maploc_close(model);
    gate_end(&store);
}

static void the_latest_wait_goes_first(void **state) {
    gate store;
    gate_begin(&store, (sample){.format = SAMPLE_ZIP});
    gate_hold(&store, 0, MIDDLE);
    maploc_checkpoint *model = gate_start(&store, "cpu", one_thread);
    gate_await_held_read(&store);
    assert_false(arrives_soon(model, "layers.3"));
    assert_false(arrives_soon(model, "layers.5"));
    assert_false(arrives_soon(model, ""));
    gate_let_go(&store);
    assert_ok(maploc_finish(model, &error), error);
    assert_string_equal(store.order, "053124");
    maploc_close(model);
    gate_end(&store);
}

/* "top" is all there while the read of "bottom", in the same record, is held up. */
static void a_tensor_waits_for_the_checksum_of_its_whole_record(void **state) {
    for (int is_damaged = 0; is_damaged < 2; is_damaged++) {
        gate store;
        gate_begin(&store, (sample){.format = SAMPLE_ZIP});
        maploc_policy *policy = maploc_policy_new();
        const char json[] =
            "{\"layout\": [{\"split\": \"layers.1.weight\", \"to\": [\"top\", \"bottom\"]}]}";
        maploc_policy_read_json(policy, json, sizeof json - 1);
        if (is_damaged) gate_damage(&store, 1, 100);
        gate_hold(&store, 1, NEAR_END);
        maploc_checkpoint *model =
            gate_start(&store, "cpu", (maploc_options){.policy = policy, .threads = 2});
        gate_assert_layer(&store, model, 5);
        assert_false(arrives_soon(model, "top"));
        gate_let_go(&store);
        const maploc_tensor *top = maploc_wait_tensor(model, "top", &error);
        if (is_damaged) {
            assert_null(top);
            assert_error(error, MAPLOC_ERROR_CHECKSUM, store.file.path);
        } else {
            assert_made(top, error);
            assert_true(top->verified);
            assert_sample_window(&store.file, 1, 0, 0, top, top->data);
        }
        maploc_close(model);
        maploc_policy_free(policy);
        gate_end(&store);
    }
}

/* The scale is the top of layer 4. The rest of that record is read after the scales. */
static void a_product_waits_for_the_checksum_of_its_scale(void **state) {
    gate store;
    gate_begin(&store, (sample){SAMPLE_ZIP, .first_is_int8 = true});
    maploc_policy *policy = maploc_policy_new();
    const char json[] =
        "{\"layout\": ["
        "{\"split\": \"layers.4.weight\", \"to\": [\"scale\", \"rest\"], \"sizes\": [1, 63]},"
        "{\"dequantize\": \"layers.0.weight\", \"scale\": \"scale\", \"dtype\": \"float32\"}]}";
    maploc_policy_read_json(policy, json, sizeof json - 1);
    gate_damage(&store, 4, 100);
    gate_hold(&store, 4, NEAR_END);
    maploc_checkpoint *model =
        gate_start(&store, "cpu", (maploc_options){.policy = policy, .threads = 2});
    gate_assert_layer(&store, model, 5);
    assert_false(arrives_soon(model, "layers.0"));
    gate_let_go(&store);
    assert_null(maploc_wait_tensor(model, "layers.0.weight", &error));
    assert_error(error, MAPLOC_ERROR_CHECKSUM, store.file.path);
    maploc_close(model);
    maploc_policy_free(policy);
    gate_end(&store);
}

static _Atomic uint64_t in_flight, most_in_flight;

static maploc_status read_slowly(const maploc_store_file *file, void *buffer, size_t nbytes,
                                 uint64_t offset, maploc_store_call *call, void *user) {
    uint64_t now = atomic_fetch_add(&in_flight, nbytes) + nbytes, most = most_in_flight;
    while (now > most && !atomic_compare_exchange_weak(&most_in_flight, &most, now)) continue;
    usleep(20000);
    atomic_fetch_sub(&in_flight, nbytes);
    return maploc_local_store()->read(file, buffer, nbytes, offset, call, NULL);
}

/* As this store asks, a plain load would have all of the file on its way at once. */
static void only_a_part_is_in_flight_from_a_store(void **state) {
    sample file = {SAMPLE_SAFETENSORS, .count = 10, .rows = 1024, .columns = 1024};
    sample_make(&file);
    maploc_store store = *maploc_local_store();
    store.read = read_slowly;
    store.read_bytes = 8 << 20;
    store.concurrency = 32;
    maploc_index *index = maploc_open_store(&store, file.path, NULL, &error);
    maploc_plan *plan = maploc_plan_new(index, maploc_map_none(), NULL, &error);
    most_in_flight = 0;
    maploc_checkpoint *model = maploc_start(plan, &error);
    assert_ok(maploc_finish(model, &error), error);
    assert_in_range(most_in_flight, 1, file.nbytes / 4);
    maploc_close(model);
    maploc_plan_free(plan);
    maploc_index_close(index);
    sample_close(&file);
}

static void a_quantized_tensor_comes_with_its_scales(void **state) {
    maploc_index *index = maploc_open(FIXTURES "/made/quantized.pt", NULL, &error);
    maploc_plan *plan = maploc_plan_new(index, maploc_map_string("cpu"), NULL, &error);
    maploc_index_close(index);
    maploc_checkpoint *model = maploc_start(plan, &error);
    assert_made(model, error);
    maploc_plan_free(plan);
    size_t with_scales = 0;
    for (size_t i = 0; i < maploc_tensor_count(model); i++) {
        const maploc_tensor *tensor =
            maploc_wait_tensor(model, maploc_tensor_at(model, i)->name, &error);
        assert_made(tensor, error);
        if (!tensor->quantization || !tensor->quantization->scales) continue;
        assert_non_null(tensor->quantization->scales->data);
        assert_non_null(tensor->quantization->zero_points->data);
        with_scales++;
    }
    assert_true(with_scales > 0);
    maploc_close(model);
}

static void a_loaded_checkpoint_needs_no_wait(void **state) {
    maploc_checkpoint *model =
        maploc_load(FIXTURES "/made/linear.pt", maploc_map_string("cpu"), NULL, &error);
    const maploc_tensor *first = maploc_tensor_at(model, 0);
    assert_ptr_equal(maploc_wait_tensor(model, first->name, &error), first);
    assert_true(arrives_soon(model, NULL));
    maploc_cancel(model);
    assert_ok(maploc_finish(model, &error), error);
    maploc_close(model);
}

static void wrong_arguments_do_not_end_the_load(void **state) {
    gate store;
    gate_begin(&store, (sample){.format = SAMPLE_ZIP});
    maploc_checkpoint *model = gate_start(&store, "cpu", one_thread);
    assert_null(maploc_wait_tensor(model, "layers.1", &error));
    assert_error(error, MAPLOC_ERROR_NOT_FOUND, "\"layers.1\"", "maploc_wait takes");
    assert_int_equal(maploc_wait(model, "layer.1", &error), MAPLOC_ERROR_NOT_FOUND);
    assert_null(maploc_wait_tensor(model, NULL, &error));
    assert_error(error, MAPLOC_ERROR_ARGUMENT, "name");
    assert_int_equal(maploc_wait_at_most(model, "", 0, NULL, NULL), MAPLOC_ERROR_ARGUMENT);
    assert_null(maploc_start(NULL, NULL));
    assert_null(maploc_wait_tensor(NULL, "a", NULL));
    assert_int_equal(maploc_wait(NULL, "", NULL), MAPLOC_ERROR_ARGUMENT);
    assert_int_equal(maploc_finish(NULL, NULL), MAPLOC_ERROR_ARGUMENT);
    maploc_cancel(NULL);
    assert_ok(maploc_finish(model, &error), error);
    maploc_close(model);
    gate_end(&store);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_layer_is_used_while_a_later_one_is_on_its_way),
        cmocka_unit_test(nothing_leads_to_the_memory_of_a_tensor_before_its_wait),
        cmocka_unit_test(reads_go_in_the_order_of_the_model),
        cmocka_unit_test(a_start_asks_once_whether_the_file_has_changed),
        cmocka_unit_test(the_latest_wait_goes_first),
        cmocka_unit_test(a_tensor_waits_for_the_checksum_of_its_whole_record),
        cmocka_unit_test(a_product_waits_for_the_checksum_of_its_scale),
        cmocka_unit_test(only_a_part_is_in_flight_from_a_store),
        cmocka_unit_test(a_quantized_tensor_comes_with_its_scales),
        cmocka_unit_test(a_loaded_checkpoint_needs_no_wait),
        cmocka_unit_test(wrong_arguments_do_not_end_the_load),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
