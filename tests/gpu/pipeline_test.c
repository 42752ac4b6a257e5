/* What makes a load to a GPU fast, shown by the order and the number of calls, never by a clock. */
#include "gpu/gpu.h"
#include "simulated/simulated.h"

#include <stdatomic.h>
#include <unistd.h>

enum {
    COPY_MICROSECONDS = 200
};

static maploc_checkpoint *load_through(const maploc_reader *reader, const char *map,
                                       uint32_t threads) {
    maploc_error error;
    maploc_options options = {sizeof options, .threads = threads, .staging_bytes = 4 * MIB};
    maploc_index *index = maploc_open_reader(reader, &options, &error);
    maploc_checkpoint *model = maploc_load_index(index, maploc_map_string(map), &options, &error);
    assert_made(model, error);
    maploc_index_close(index);
    return model;
}

typedef struct watched_file {
    int descriptor;
    atomic_ullong bytes, bytes_during_copies;
} watched_file;

static int64_t read_and_watch(void *buffer, size_t nbytes, uint64_t offset, void *user) {
    watched_file *file = user;
    file->bytes += nbytes;
    if (sim_look().pending_copies > 0) file->bytes_during_copies += nbytes;
    return pread(file->descriptor, buffer, nbytes, (off_t)offset);
}

/* A loader that waited for each copy would, with one thread, read nothing during one. */
static void reads_overlap_copies(void **state) {
    sample file = {SAMPLE_SAFETENSORS, .count = 8, .rows = 1024, .columns = 1024};
    sample_make(&file);
    sim_delay_copies(COPY_MICROSECONDS);
    watched_file watched = {.descriptor = file.descriptor};
    maploc_reader reader = {sizeof reader, "sample", file.nbytes, read_and_watch, NULL, &watched};
    maploc_checkpoint *model = load_through(&reader, "cuda", 1);
    print_message("%llu of %llu bytes were read while a copy was in flight\n",
                  watched.bytes_during_copies, watched.bytes);
    assert_true(watched.bytes_during_copies > watched.bytes / 4 * 3);
    assert_int_equal(sim_look().pageable_copies, 0);
    assert_sample(&file, model, maploc_cuda(0));
    maploc_close(model);
    sample_close(&file);
}

/* A thread that has read more than a slot has a copy in flight. It then waits until all GPUs have
 * had one at once, or gives up after some seconds. */
static int64_t read_in_step(void *buffer, size_t nbytes, uint64_t offset, void *file) {
    static _Thread_local size_t bytes_read, pauses;
    while (bytes_read >= MIB && sim_look().most_gpus_busy < 3 && pauses++ < 20000) usleep(1000);
    bytes_read += nbytes;
    return pread(((sample *)file)->descriptor, buffer, nbytes, (off_t)offset);
}

/* "balanced" gives each GPU a third of the file in one piece, so file order would serve them one
 * after the other. */
static void several_gpus_are_fed_at_once(void **state) {
    sample file = {SAMPLE_SAFETENSORS, .count = 12, .rows = 1024, .columns = 1024};
    sample_make(&file);
    maploc_reader reader = {sizeof reader, "sample", file.nbytes, read_in_step, NULL, &file};
    maploc_checkpoint *model = load_through(&reader, "balanced", 3);
    sim_record record = sim_look();
    assert_int_equal(record.most_gpus_busy, 3);
    for (int a = 0; a < 3; a++)
        for (int b = 0; b < 3; b++)
            assert_in_range(record.gpus[a].first_copy, 1, record.gpus[b].last_copy);
    for (size_t layer = 0; layer < file.count; layer++) assert_window(&file, model, layer, 0, 0);
    maploc_close(model);
    sample_close(&file);
}

static void check_few_calls(sample_format format) {
    maploc_error error;
    sample file = {format, .count = 50000, .rows = 10, .columns = 25};
    sample_make(&file);
    uint64_t start = sim_look().calls;
    maploc_checkpoint *model = load_to(file.path, 1, NULL);
    uint64_t loaded = sim_look().calls;
    assert_ok(maploc_move(model, NULL, maploc_cuda(2), NULL, &error), error);
    uint64_t moved = sim_look().calls;
    print_message("50,000 storages: %d CUDA calls to load, %d to move to another GPU\n",
                  (int)(loaded - start), (int)(moved - loaded));
    assert_in_range(loaded - start, 1, 500);
    assert_in_range(moved - loaded, 1, 500);
    for (size_t layer = 0; layer < file.count; layer += 49)
        assert_layer(&file, model, layer, maploc_cuda(2));
    maploc_close(model);
    sample_close(&file);
}

static void many_small_storages_take_few_calls(void **state) {
    check_few_calls(SAMPLE_SAFETENSORS);
    check_few_calls(SAMPLE_ZIP);
}

static uint64_t most_pinned(const sample *file, maploc_options options) {
    rig_begin(NULL);
    maploc_close(load(file->path, maploc_map_string("round-robin"), &options));
    assert_true(sim_is_clean());
    return sim_look().peak_pinned_bytes;
}

static void pinned_memory_is_bounded_whatever_the_size(void **state) {
    sample file = {SAMPLE_SAFETENSORS, .count = 3, .rows = 4096, .columns = 4096};
    sample_make(&file);
    maploc_options options = MAPLOC_OPTIONS_INIT;
    assert_in_range(most_pinned(&file, options), 1, 64 * MIB);
    options.threads = 64;
    assert_in_range(most_pinned(&file, options), 1, 64 * MIB);
    options.staging_bytes = 3 * MIB;
    assert_in_range(most_pinned(&file, options), 1, 3 * MIB);
    sample_close(&file);
}

static void the_planned_bytes_are_what_cuda_malloc_is_asked_for(void **state) {
    maploc_error error;
    maploc_index *index = maploc_open("devices.pt", NULL, &error);
    maploc_plan *plan = maploc_plan_new(index, maploc_map_none(), NULL, &error);
    maploc_checkpoint *model = maploc_carry_out(plan, &error);
    assert_made(model, error);
    sim_record record = sim_look();
    for (int gpu = 0; gpu < 3; gpu++)
        assert_int_equal(record.gpus[gpu].asked_bytes, maploc_plan_bytes(plan, maploc_cuda(gpu)));
    maploc_close(model);
    maploc_plan_free(plan);
    maploc_index_close(index);
}

static void the_cpu_and_meta_take_no_cuda_call(void **state) {
    maploc_error error;
    uint32_t crc;
    maploc_checkpoint *model = load("devices.pt", maploc_map_string("cpu"), NULL);
    assert_ok(maploc_digest(find(model, "b"), &crc, &error), error);
    maploc_close(model);
    maploc_close(load("devices.pt", maploc_map_string("cuda:*=cpu"), NULL));
    maploc_close(load("devices.pt", maploc_map_string("meta"), NULL));
    maploc_close(load("linear.pt", maploc_map_none(), NULL));
    assert_int_equal(sim_look().calls, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        gpu_case(reads_overlap_copies),
        gpu_case(several_gpus_are_fed_at_once),
        gpu_case(many_small_storages_take_few_calls),
        gpu_case(pinned_memory_is_bounded_whatever_the_size),
        gpu_case(the_planned_bytes_are_what_cuda_malloc_is_asked_for),
        gpu_case(the_cpu_and_meta_take_no_cuda_call),
    };
    enter_fixtures();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
