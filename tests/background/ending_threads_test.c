/* How a started load ends: by a failure, a cancel, a close or a fork, and among many threads. */
#include "background/gate.h"
#include "support/files.h"

#ifdef SIMULATED_GPUS
#include "simulated/simulated.h"
#endif

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MIDDLE = GATE_LAYER_BYTES / 2
};

static maploc_error error;
static gate store;

/* Layers 0 to 2 have arrived, and layer 3 is held up. */
static maploc_checkpoint *start_half(sample_format format) {
    gate_begin(&store, (sample){.format = format});
    gate_hold(&store, 3, MIDDLE);
    maploc_checkpoint *model = gate_start(&store, "cpu", (maploc_options){.threads = 1});
    gate_await_held_read(&store);
    return model;
}

static void a_later_failure_leaves_what_had_arrived(void **state) {
    maploc_checkpoint *model = start_half(SAMPLE_ZIP);
    gate_assert_layer(&store, model, 0);
    gate_damage(&store, 3, MIDDLE);
    gate_let_go(&store);
    assert_int_equal(maploc_wait(model, "layers", &error), MAPLOC_ERROR_CHECKSUM);
    assert_error(error, MAPLOC_ERROR_CHECKSUM, store.file.path, "layers.3.weight");
    assert_null(maploc_tensor_at(model, 1)->data);
    gate_assert_layer(&store, model, 1);
    for (int again = 0; again < 2; again++) {
        assert_int_equal(maploc_finish(model, &error), MAPLOC_ERROR_CHECKSUM);
        assert_null(maploc_wait_tensor(model, "layers.5.weight", &error));
        assert_error(error, MAPLOC_ERROR_CHECKSUM, "layers.3.weight");
    }
    for (size_t i = 0; i < GATE_LAYERS; i++) {
        const maploc_tensor *tensor = maploc_tensor_at(model, i);
        assert_int_equal(tensor->data != NULL, i < 3);
        if (i < 3) assert_sample_window(&store.file, i, 0, 0, tensor, tensor->data);
    }
    assert_ok(maploc_move(model, "layers.1", maploc_meta(), NULL, &error), error);
    assert_int_equal(maploc_move(model, NULL, maploc_meta(), NULL, &error), MAPLOC_ERROR_CHECKSUM);
    gate_assert_layer(&store, model, 2);
    maploc_close(model);
    gate_end(&store);
}

static void a_file_without_checksums_that_changes_is_not_handed_out(void **state) {
    maploc_checkpoint *model = start_half(SAMPLE_SAFETENSORS);
    gate_damage(&store, 3, MIDDLE);
    assert_int_equal(futimens(store.file.descriptor, (struct timespec[]){{1, 0}, {1, 0}}), 0);
    gate_let_go(&store);
    assert_null(maploc_wait_tensor(model, "layers.3.weight", &error));
    assert_error(error, MAPLOC_ERROR_CORRUPT, store.file.path);
    assert_int_equal(error.system_error, ESTALE);
    gate_assert_layer(&store, model, 2);
    maploc_close(model);
    gate_end(&store);
}

static void *wait_for_last_layer(void *model) {
    return maploc_wait(model, "layers.5", NULL) == MAPLOC_ERROR_CANCELLED ? model : NULL;
}

static void a_cancel_ends_the_reads_and_the_waits(void **state) {
    maploc_checkpoint *model = start_half(SAMPLE_ZIP);
    pthread_t waiter;
    void *was_cancelled;
    assert_int_equal(pthread_create(&waiter, NULL, wait_for_last_layer, model), 0);
    maploc_cancel(model);
    assert_int_equal(store.waiting, 0);
    pthread_join(waiter, &was_cancelled);
    assert_non_null(was_cancelled);
    assert_int_equal(maploc_finish(model, &error), MAPLOC_ERROR_CANCELLED);
    assert_error(error, MAPLOC_ERROR_CANCELLED, store.file.path, "cancelled");
    assert_string_equal(store.order, "012");
    gate_assert_layer(&store, model, 2);
    maploc_close(model);
    gate_end(&store);
}

static void a_kept_storage_outlives_a_close_in_mid_load(void **state) {
    maploc_checkpoint *model = start_half(SAMPLE_ZIP);
    maploc_buffer *kept =
        maploc_keep_storage(model, maploc_wait_tensor(model, "layers.2.weight", &error), &error);
    assert_made(kept, error);
    maploc_close(model);
    assert_int_equal(store.waiting, 0);
    assert_sample_window(&store.file, 2, 0, 0, maploc_index_tensor_at(store.index, 2), kept->data);
    maploc_buffer_free(kept);
    gate_end(&store);
}

static void a_save_finishes_the_load(void **state) {
    maploc_checkpoint *model = start_half(SAMPLE_ZIP);
    gate_let_go(&store);
    maploc_report *report = maploc_save(model, "out.pt", maploc_map_none(), NULL, NULL, &error);
    assert_made(report, error);
    maploc_report_free(report);
    maploc_close(model);
    model = maploc_load("out.pt", maploc_map_none(), NULL, &error);
    for (size_t i = 0; i < GATE_LAYERS; i++) gate_assert_layer(&store, model, i);
    maploc_close(model);
    gate_end(&store);
}

static void a_forked_child_has_what_was_handed_out(void **state) {
    maploc_checkpoint *model = start_half(SAMPLE_ZIP);
    gate_assert_layer(&store, model, 0);
    pid_t child = fork();
    if (child == 0) {
        alarm(30);
        bool is_right = maploc_wait(model, "layers.0", NULL) == MAPLOC_OK &&
                        maploc_wait(model, "layers.5", NULL) == MAPLOC_ERROR_CANCELLED &&
                        maploc_finish(model, NULL) == MAPLOC_ERROR_CANCELLED;
        maploc_close(model);
        _exit(!is_right);
    }
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    gate_let_go(&store);
    gate_assert_layer(&store, model, 5);
    maploc_close(model);
    gate_end(&store);
}

static atomic_bool is_stalled;

/* For a second at most, since the thread may hold a lock. */
static void stall(int signal_number) {
    is_stalled = true;
    for (int i = 0; is_stalled && i < 1000; i++)
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
}

/* The child inherits a waiter that was woken, and had not yet left its wait. */
static void a_forked_child_closes_a_load_that_has_just_ended(void **state) {
    maploc_checkpoint *model = start_half(SAMPLE_ZIP);
    pthread_t waiter;
    assert_int_equal(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = stall}, NULL), 0);
    assert_int_equal(pthread_create(&waiter, NULL, wait_for_last_layer, model), 0);
    usleep(20000);
    assert_int_equal(pthread_kill(waiter, SIGUSR1), 0);
    for (int i = 0; !is_stalled && i < 1000; i++) usleep(1000);
    maploc_cancel(model);
    pid_t child = fork();
    if (child == 0) {
        alarm(10);
        maploc_close(model);
        _exit(0);
    }
    is_stalled = false;
    pthread_join(waiter, NULL);
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    maploc_close(model);
    gate_end(&store);
}

typedef struct racer {
    pthread_t thread;
    maploc_checkpoint *model;
    size_t first;
    bool cancels;
    uint32_t digests[GATE_LAYERS]; /* 0 for a wait that was cancelled */
    bool has_failed;
} racer;

static void *race(void *argument) {
    racer *self = argument;
    for (size_t step = 0; step < GATE_LAYERS; step++) {
        size_t layer = (self->first + step) % GATE_LAYERS;
        maploc_error why;
        const maploc_tensor *tensor =
            maploc_wait_tensor(self->model, sample_name_of(layer).text, &why);
        if (tensor) maploc_digest(tensor, &self->digests[layer], &why);
        self->has_failed |= why.code != MAPLOC_OK && why.code != MAPLOC_ERROR_CANCELLED;
        if (step == 1 && self->cancels) maploc_cancel(self->model);
    }
    maploc_finish(self->model, NULL);
    return NULL;
}

static void race_to(const char *map) {
    gate_begin(&store, (sample){.format = SAMPLE_ZIP});
    uint32_t digests[GATE_LAYERS];
    maploc_checkpoint *plain = maploc_load_index(store.index, maploc_map_none(), NULL, &error);
    for (size_t i = 0; i < GATE_LAYERS; i++) {
        gate_assert_layer(&store, plain, i);
        assert_ok(maploc_digest(maploc_tensor_at(plain, i), &digests[i], &error), error);
    }
    maploc_close(plain);
    store.starts[0] = 0; /* the order is not noted */
    for (size_t round = 0; round < 12; round++) {
        maploc_checkpoint *model = gate_start(&store, map, (maploc_options){.threads = 3});
        racer racers[4];
        for (size_t i = 0; i < 4; i++) {
            racers[i] = (racer){.model = model, .first = round + i, .cancels = round % 2 && i < 2};
            assert_int_equal(pthread_create(&racers[i].thread, NULL, race, &racers[i]), 0);
        }
        for (size_t i = 0; i < 4; i++) pthread_join(racers[i].thread, NULL);
        for (size_t i = 0; i < 4; i++) {
            assert_false(racers[i].has_failed);
            for (size_t layer = 0; layer < GATE_LAYERS; layer++)
                if (racers[i].digests[layer] || round % 2 == 0)
                    assert_int_equal(racers[i].digests[layer], digests[layer]);
        }
        maploc_close(model);
    }
    gate_end(&store);
}

static void threads_wait_finish_and_cancel_at_once(void **state) {
    race_to("cpu");
}

#ifdef SIMULATED_GPUS
static void threads_do_so_with_gpus(void **state) {
    sim_reset(2, 1 << 30);
    race_to("round-robin");
    assert_true(sim_is_clean());
}

static void no_copy_of_an_arrived_layer_is_left_in_flight(void **state) {
    sim_reset(1, 1 << 30);
    gate_begin(&store, (sample){.format = SAMPLE_ZIP});
    gate_hold(&store, 3, MIDDLE);
    maploc_checkpoint *model = gate_start(&store, "cuda:0", (maploc_options){.threads = 1});
    gate_await_held_read(&store);
    assert_true(sim_look().copies > 0);
    assert_int_equal(sim_look().pending_copies, 0);
    gate_assert_layer(&store, model, 2);
    maploc_close(model);
    gate_end(&store);
    assert_true(sim_is_clean());
}

static void a_load_that_waits_its_turn_at_a_workspace_is_cancelled(void **state) {
    sim_reset(1, 1 << 30);
    gate_begin(&store, (sample){.format = SAMPLE_ZIP});
    maploc_options options = {sizeof options, .threads = 1, .staging_bytes = 1 << 20};
    options.workspace = maploc_workspace_new(&options, &error);
    gate_hold(&store, 3, MIDDLE);
    maploc_checkpoint *first = gate_start(&store, "cuda:0", options);
    gate_await_held_read(&store);
    maploc_checkpoint *second = gate_start(&store, "cuda:0", options);
    maploc_checkpoint *third = gate_start(&store, "cuda:0", options);
    bool arrived;
    assert_ok(maploc_wait_at_most(second, "layers.0", 20, &arrived, &error), error);
    assert_false(arrived);
    maploc_close(second);
    gate_let_go(&store);
    gate_assert_layer(&store, third, 5);
    gate_assert_layer(&store, first, 5);
    maploc_close(third);
    maploc_close(first);
    maploc_workspace_free(options.workspace);
    gate_end(&store);
    assert_true(sim_is_clean());
}
#endif

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_later_failure_leaves_what_had_arrived),
        cmocka_unit_test(a_file_without_checksums_that_changes_is_not_handed_out),
        cmocka_unit_test(a_cancel_ends_the_reads_and_the_waits),
        cmocka_unit_test(a_kept_storage_outlives_a_close_in_mid_load),
        scratch_test(a_save_finishes_the_load),
        cmocka_unit_test(a_forked_child_has_what_was_handed_out),
        cmocka_unit_test(a_forked_child_closes_a_load_that_has_just_ended),
        cmocka_unit_test(threads_wait_finish_and_cancel_at_once),
#ifdef SIMULATED_GPUS
        cmocka_unit_test(threads_do_so_with_gpus),
        cmocka_unit_test(no_copy_of_an_arrived_layer_is_left_in_flight),
        cmocka_unit_test(a_load_that_waits_its_turn_at_a_workspace_is_cancelled),
#endif
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
