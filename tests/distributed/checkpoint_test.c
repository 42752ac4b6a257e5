/* What is read of a distributed checkpoint, and what is said of a damaged one. In "dcp-linear" four
 * ranks each saved 24 rows of fc.weight, which is 96x60, and of fc.bias. */
#include "distributed/folder.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define RANK_FILE(rank) "__" #rank "_0.distcp"
#define TORCH_RANK(rank) "model_world_size_2_rank_" #rank ".pt"
#define HUB_RANK(rank) "shard-0000" #rank "-model-00001-of-00001.safetensors"
#define HUB_PART(rank, part) "shard-0000" #rank "-model-0000" #part "-of-00002.safetensors"
#define ROW_24 "K\x18K\x00\x86" /* the start of the second chunk, as the pickle has it */

static void *never_allocate(maploc_device device, size_t nbytes, size_t alignment, void *user) {
    fail_msg("memory was asked for");
    return NULL;
}

#define assert_refused(code, ...)                                                                  \
    do {                                                                                           \
        maploc_error refusal;                                                                      \
        maploc_options strict = {.size = sizeof strict, .allocate = never_allocate};               \
        assert_null(load_held(&strict, &refusal));                                                 \
        assert_error(refusal, code, __VA_ARGS__);                                                  \
    } while (0)

static maploc_checkpoint *must_load(maploc_policy *owned) {
    maploc_error error;
    maploc_checkpoint *model =
        load_held(&(maploc_options){.size = sizeof(maploc_options), .policy = owned}, &error);
    maploc_policy_free(owned);
    assert_made(model, error);
    return model;
}

static maploc_policy *rows_of_fc(int rank, int world) {
    maploc_policy *policy = maploc_policy_new();
    maploc_policy_only(policy, "fc", 0);
    maploc_policy_slice(policy, "fc", 0, 0);
    maploc_policy_rank(policy, rank, world);
    return policy;
}

static void opening_and_planning_read_only_the_metadata(void **state) {
    held_folder *folder = hold("dcp-linear");
    folder->store.list = NULL;
    maploc_error error;
    maploc_index *index = maploc_open_store(&folder->store, ".metadata", NULL, &error);
    assert_made(index, error);
    assert_string_equal(maploc_index_format(index), "distributed");
    assert_int_equal(maploc_index_find(index, "fc.weight")->nbytes, 96 * 60 * 4);
    maploc_plan *plan = maploc_plan_new(index, maploc_map_string("cpu"), NULL, &error);
    assert_made(plan, error);
    for (size_t i = 0; i < folder->count; i++)
        assert_int_equal(folder->files[i].opens, strcmp(folder->files[i].name, ".metadata") == 0);
    for (int use = 0; use < 2; use++) {
        maploc_checkpoint *model = maploc_carry_out(plan, &error);
        assert_made(model, error);
        assert_true(maploc_find(model, "fc.weight")->verified);
        maploc_close(model);
    }
    maploc_plan_free(plan);
    maploc_index_close(index);
}

static void a_rank_opens_only_the_files_that_it_needs(void **state) {
    hold("dcp-linear");
    maploc_checkpoint *whole = must_load(NULL);
    hold("dcp-linear");
    file_named(RANK_FILE(0))->name[0] = file_named(RANK_FILE(3))->name[0] = '\0';
    maploc_checkpoint *part = must_load(rows_of_fc(1, 3));
    const maploc_tensor *rows = maploc_find(part, "fc.weight");
    assert_int_equal(rows->shape[0], 32);
    assert_memory_equal(rows->data, (char *)maploc_find(whole, "fc.weight")->data + rows->nbytes,
                        rows->nbytes);
    maploc_close(part);
    maploc_close(whole);
}

static void a_slow_store_is_asked_once_for_small_chunks(void **state) {
    hold("dcp-linear")->store.read_bytes = 1 << 20;
    maploc_checkpoint *model = must_load(rows_of_fc(2, 4));
    assert_true(maploc_find(model, "fc.weight")->verified);
    const held_file *own = file_named(RANK_FILE(2));
    assert_int_equal(own->reads, 1);
    assert_true(own->bytes_read <= own->nbytes);
    assert_int_equal(file_named(RANK_FILE(1))->opens, 0);
    maploc_close(model);
}

static void *allocate_but_for_the_weight(maploc_device device, size_t nbytes, size_t alignment,
                                         void *user) {
    void *data = NULL;
    return nbytes >= (size_t)96 * 60 * 4 || posix_memalign(&data, alignment, nbytes) != 0 ? NULL
                                                                                          : data;
}

static void release(maploc_device device, void *data, size_t nbytes, void *user) {
    free(data);
}

static void held_chunks_are_opened_again_after_a_fallback(void **state) {
    hold("dcp-linear");
    maploc_checkpoint *whole = must_load(NULL);
    hold("dcp-linear")->store.read_bytes = 1 << 20;
    maploc_policy *policy = maploc_policy_new();
    maploc_policy_only(policy, "fc", 0);
    maploc_policy_fallback(policy, maploc_meta());
    maploc_options options = {.size = sizeof options,
                              .policy = policy,
                              .allocate = allocate_but_for_the_weight,
                              .release = release,
                              .separate_storages = true};
    maploc_error error;
    maploc_checkpoint *part = load_held(&options, &error);
    assert_made(part, error);
    assert_int_equal(maploc_find(part, "fc.weight")->device.type, MAPLOC_DEVICE_META);
    const maploc_tensor *bias = maploc_find(part, "fc.bias");
    assert_true(bias->verified);
    assert_memory_equal(bias->data, maploc_find(whole, "fc.bias")->data, bias->nbytes);
    maploc_close(part);
    maploc_close(whole);
    maploc_policy_free(policy);
}

static maploc_status change_once_open(maploc_store_file *file, maploc_store_call *call,
                                      void *user) {
    if (file->handle == file_named(RANK_FILE(2))) file->version[0] = 'x';
    return MAPLOC_OK;
}

/* Such chunks are read when they are opened, so no job of the load reads their file. */
static void a_small_chunk_of_a_changed_file_is_not_handed_out(void **state) {
    held_folder *folder = hold("dcp-linear");
    folder->store.read_bytes = 1 << 20;
    folder->store.refresh = change_once_open;
    maploc_error error;
    maploc_index *index = maploc_open_store(&folder->store, "", NULL, &error);
    assert_made(index, error);
    maploc_plan *plan = maploc_plan_new(index, maploc_map_string("cpu"), NULL, &error);
    assert_made(plan, error);
    maploc_checkpoint *model = maploc_start(plan, &error);
    assert_null(model ? maploc_wait_tensor(model, "fc.weight", &error) : NULL);
    assert_error(error, MAPLOC_ERROR_CORRUPT, RANK_FILE(2), "changed");
    assert_int_equal(error.system_error, ESTALE);
    maploc_close(model);
    maploc_plan_free(plan);
    maploc_index_close(index);
}

static void scales_are_read_from_chunks_with_other_strides(void **state) {
    hold("dcp-float8");
    maploc_policy *policy = maploc_policy_new();
    maploc_layout_dequantize(policy, "w", "w_scale", (const int64_t[]){2, 2}, 2, MAPLOC_FLOAT32, 0);
    maploc_checkpoint *model = must_load(policy);
    const maploc_tensor *product = maploc_find(model, "product");
    assert_memory_equal(maploc_find(model, "w")->data, product->data, product->nbytes);
    maploc_close(model);
}

static void a_whole_tensor_has_a_storage_of_its_own(void **state) {
    const char *const fixtures[] = {"dcp-rows-columns", "ranks-dtensor", "dcp-hugging-face"};
    for (size_t i = 0; i < 3; i++) {
        hold(fixtures[i]);
        maploc_error error;
        maploc_checkpoint *model =
            load_held(&(maploc_options){.size = sizeof(maploc_options), .mmap = true}, &error);
        assert_made(model, error);
        const maploc_tensor *weight = maploc_value_tensor(model, maploc_get(model, "weight"));
        maploc_storage_info info = {.size = sizeof info};
        assert_ok(maploc_storage_of(model, weight, &info, &error), error);
        assert_int_equal(info.nbytes, 6 * 8 * 4);
        assert_int_equal(info.has_checksum, i < 2);
        assert_int_equal(weight->verified, i < 2);
        assert_false(weight->mapped);
        assert_int_equal(maploc_report_count(maploc_warnings(model)), 0);
        maploc_close(model);
    }
}

static void a_missing_or_short_file_is_named_with_its_tensor(void **state) {
    hold("dcp-linear");
    file_named(RANK_FILE(2))->nbytes--;
    assert_refused(MAPLOC_ERROR_CORRUPT, "tensor \"fc.", RANK_FILE(2), "truncated");
    file_named(RANK_FILE(2))->name[0] = '\0';
    assert_refused(MAPLOC_ERROR_IO, "tensor \"fc.", RANK_FILE(2));
    file_named(".metadata")->name[0] = '\0';
    assert_refused(MAPLOC_ERROR_NOT_CHECKPOINT, "without its .metadata");
}

static void gaps_and_overlaps_are_refused(void **state) {
    hold("dcp-linear");
    replace_all(".metadata", ROW_24, "K\x19K\x00\x86");
    assert_refused(MAPLOC_ERROR_CORRUPT, ".metadata", "\"fc.weight\"", "gap", "[24, 0]");
    hold("dcp-linear");
    replace_all(".metadata", ROW_24, "K\x17K\x00\x86");
    assert_refused(MAPLOC_ERROR_CORRUPT, "\"fc.weight\" overlap", "[23, 0]", RANK_FILE(0),
                   RANK_FILE(1));
    hold("dcp-linear");
    replace_all(".metadata", ROW_24, "K\x18K\x01\x86");
    assert_refused(MAPLOC_ERROR_CORRUPT, "\"fc.weight\"", "outside", RANK_FILE(1));
}

static void a_chunk_is_held_against_the_metadata(void **state) {
    hold("dcp-linear");
    replace_all(".metadata", "float32", "float16");
    assert_refused(MAPLOC_ERROR_CORRUPT, "tensor \"", "It is float32", "should be float16");
    hold("dcp-linear");
    replace_all(RANK_FILE(1), "K<K\x01\x86", "K\x01K\x18\x86"); /* its strides */
    assert_refused(MAPLOC_ERROR_CORRUPT, "\"fc.weight\"", RANK_FILE(1), "CRC");
}

static void damaged_elements_fail_their_crc(void **state) {
    hold("dcp-linear");
    held_file *file = file_named(RANK_FILE(3));
    file->bytes[file->nbytes / 2] ^= 1;
    maploc_error error;
    assert_null(load_held(NULL, &error));
    assert_error(error, MAPLOC_ERROR_CHECKSUM, "\"fc.weight\"", RANK_FILE(3));
}

static void a_chunk_without_a_crc_is_not_called_verified(void **state) {
    hold("dcp-linear");
    held_file *file = file_named(RANK_FILE(3));
    for (char *at = file->bytes; at + 8 <= file->bytes + file->nbytes; at++)
        if (memcmp(at, "PK\7\10", 4) == 0) memset(at + 4, 0, 4);
    maploc_checkpoint *model = must_load(NULL);
    const maploc_tensor *weight = maploc_find(model, "fc.weight");
    maploc_storage_info info = {.size = sizeof info};
    assert_int_equal(maploc_storage_of(model, weight, &info, NULL), MAPLOC_OK);
    assert_false(weight->verified || info.has_checksum);
    maploc_close(model);
}

static void names_stay_in_the_folder_and_limits_hold(void **state) {
    hold("dcp-linear");
    maploc_error error;
    maploc_options options = {.size = sizeof options, .max_values = 100};
    assert_null(load_held(&options, &error));
    assert_error(error, MAPLOC_ERROR_LIMIT, "max_values");
    const held_file *metadata = file_named(".metadata");
    assert_null(maploc_open_memory(metadata->bytes, metadata->nbytes, NULL, &error));
    assert_error(error, MAPLOC_ERROR_UNSUPPORTED, "folder by path");
    replace_all(".metadata", RANK_FILE(1), "../_0.distcp");
    assert_refused(MAPLOC_ERROR_CORRUPT, "leads outside");
}

static void zstd_is_bounded_or_else_refused(void **state) {
    hold("dcp-zstd");
    maploc_error error;
    maploc_options options = {.size = sizeof options, .max_inflated_bytes = 100};
    assert_null(load_held(&options, &error));
#ifdef ML_HAVE_ZSTD
    assert_error(error, MAPLOC_ERROR_LIMIT, "max_inflated_bytes");
    replace_all(RANK_FILE(0), "\x28\xb5\x2f\xfd", "zstd");
    assert_refused(MAPLOC_ERROR_CORRUPT, RANK_FILE(0), "compressed record");
#else
    assert_error(error, MAPLOC_ERROR_UNSUPPORTED, "libzstd-dev");
#endif
}

static void a_rank_whose_metadata_is_missing_is_noticed(void **state) {
    hold("dcp-metadata-per-rank");
    file_named("__1.metadata")->name[0] = '\0';
    assert_refused(MAPLOC_ERROR_IO, "__1.metadata", "each rank");
    file_named(RANK_FILE(1))->name[0] = '\0';
    assert_refused(MAPLOC_ERROR_CORRUPT, "gap", "tensor \"", "__1.metadata is missing");
}

static void a_folder_of_ranks_needs_them_all(void **state) {
    const char *const cases[][2] = {{"ranks-dtensor", TORCH_RANK(0)},
                                    {"ranks-dtensor", TORCH_RANK(1)},
                                    {"ranks-sharded-tensor", TORCH_RANK(1)},
                                    {"dcp-hugging-face", HUB_RANK(1)},
                                    {"dcp-hugging-face", HUB_RANK(2)}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        hold(cases[i][0]);
        file_named(cases[i][1])->name[0] = '\0';
        assert_refused(MAPLOC_ERROR_CORRUPT, "gap", "tensor \"", cases[i][1]);
    }
    hold("dcp-hugging-face");
    file_named(HUB_RANK(1))->nbytes = 0; /* as a save leaves it that fails */
    assert_refused(MAPLOC_ERROR_NOT_CHECKPOINT, HUB_RANK(1), "empty");
    hold("ranks-partial");
    assert_refused(MAPLOC_ERROR_UNSUPPORTED, "\"sum\"", TORCH_RANK(0), "partial sum");
}

static held_file *add_copy(held_folder *folder, const char *from, const char *name) {
    held_file *copy = &folder->files[folder->count++];
    memcpy(copy, file_named(from), sizeof *copy);
    memcpy(copy->name, name, strlen(name) + 1);
    return copy;
}

static void other_saves_in_the_folder_are_not_mixed_in(void **state) {
    held_folder *folder = hold("ranks-dtensor");
    add_copy(folder, TORCH_RANK(0), "optim_world_size_2_rank_0.pt");
    add_copy(folder, TORCH_RANK(0), TORCH_RANK(2));
    maploc_close(must_load(NULL));
    replace_all(TORCH_RANK(2), "\xda\x70\x97\x6f", "\xdb\x70\x97\x6f"); /* the weight's CRC */
    assert_refused(MAPLOC_ERROR_CORRUPT, TORCH_RANK(0), TORCH_RANK(2), "\"weight\"",
                   "different values");
    for (size_t i = 0; i < folder->count; i++)
        folder->files[i].nbytes = get_bytes(FIXTURES "/made/linear.pt", folder->files[i].bytes,
                                            sizeof folder->files[i].bytes);
    assert_refused(MAPLOC_ERROR_NOT_CHECKPOINT, "several checkpoints");
}

/* Each rank's tensors may be dealt out into several numbered parts. */
static void a_part_that_hugging_faces_names_promise_is_missed(void **state) {
    const struct {
        const char *names[5], *missing;
    } cases[] = {
        {{HUB_PART(1, 1), HUB_PART(2, 1), HUB_PART(3, 1)}, "model-00002-of-00002"},
        {{HUB_PART(1, 1), HUB_PART(2, 1), HUB_PART(3, 1), HUB_PART(1, 2), HUB_PART(2, 2)},
         HUB_PART(3, 2)},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        held_folder *folder = hold("dcp-hugging-face");
        const char *const saved[] = {HUB_RANK(1), HUB_RANK(2), HUB_RANK(3)};
        for (size_t j = 0; j < 5 && cases[i].names[j]; j++) {
            held_file *copy = add_copy(folder, saved[j % 3], cases[i].names[j]);
            if (j >= 3) replace_all(copy->name, "weight", "second");
        }
        for (size_t j = 0; j < 3; j++) file_named(saved[j])->name[0] = '\0';
        maploc_checkpoint *model = must_load(NULL);
        assert_int_equal(maploc_report_count(maploc_warnings(model)), 1);
        const maploc_finding *warning = maploc_report_at(maploc_warnings(model), 0);
        assert_int_equal(warning->kind, MAPLOC_FINDING_LEFT_OUT);
        assert_non_null(strstr(warning->message, cases[i].missing));
        maploc_close(model);
    }
}

static maploc_store answering;

/* Gives up after some seconds, so that the test ends if nobody cancels. */
static maploc_status read_chunks_never(const maploc_store_file *file, void *buffer, size_t nbytes,
                                       uint64_t offset, maploc_store_call *call, void *user) {
    if (file->handle != file_named(RANK_FILE(3)))
        return answering.read(file, buffer, nbytes, offset, call, user);
    maploc_store_wait(call, 5000);
    return maploc_store_fail(call, MAPLOC_ERROR_IO, 0, "no answer");
}

static maploc_status cancel(uint64_t done, uint64_t total, void *user) {
    *(bool *)user = done == 0 && total > 0;
    return MAPLOC_ERROR_CANCELLED;
}

static void the_opening_of_chunks_can_be_cancelled(void **state) {
    for (unsigned threads = 1; threads <= 8; threads += 7) {
        held_folder *folder = hold("dcp-linear");
        answering = folder->store;
        folder->store.read = read_chunks_never;
        folder->store.concurrency = threads;
        bool is_at_start = false;
        maploc_options options = {.size = sizeof options,
                                  .allocate = never_allocate,
                                  .progress = cancel,
                                  .progress_user = &is_at_start};
        maploc_error error;
        assert_null(load_held(&options, &error));
        assert_error(error, MAPLOC_ERROR_CANCELLED, "progress callback");
        assert_true(is_at_start);
    }
}

static void megatrons_common_state_joins_the_tree(void **state) {
    held_folder *folder = hold("dcp-linear");
    replace_all(".metadata", "planner_data", "planner_dat_");
    held_file *common = add_copy(folder, ".metadata", "common.pt");
    common->nbytes = get_bytes(FIXTURES "/made/views.pt", common->bytes, sizeof common->bytes);
    maploc_checkpoint *model = must_load(NULL);
    assert_non_null(maploc_find(model, "fc.weight"));
    assert_true(maploc_tensor_count(model) > 3);
    maploc_close(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(opening_and_planning_read_only_the_metadata),
        cmocka_unit_test(a_rank_opens_only_the_files_that_it_needs),
        cmocka_unit_test(a_slow_store_is_asked_once_for_small_chunks),
        cmocka_unit_test(held_chunks_are_opened_again_after_a_fallback),
        cmocka_unit_test(a_small_chunk_of_a_changed_file_is_not_handed_out),
        cmocka_unit_test(scales_are_read_from_chunks_with_other_strides),
        cmocka_unit_test(a_whole_tensor_has_a_storage_of_its_own),
        cmocka_unit_test(a_missing_or_short_file_is_named_with_its_tensor),
        cmocka_unit_test(gaps_and_overlaps_are_refused),
        cmocka_unit_test(a_chunk_is_held_against_the_metadata),
        cmocka_unit_test(damaged_elements_fail_their_crc),
        cmocka_unit_test(a_chunk_without_a_crc_is_not_called_verified),
        cmocka_unit_test(names_stay_in_the_folder_and_limits_hold),
        cmocka_unit_test(zstd_is_bounded_or_else_refused),
        cmocka_unit_test(a_rank_whose_metadata_is_missing_is_noticed),
        cmocka_unit_test(a_folder_of_ranks_needs_them_all),
        cmocka_unit_test(other_saves_in_the_folder_are_not_mixed_in),
        cmocka_unit_test(a_part_that_hugging_faces_names_promise_is_missed),
        cmocka_unit_test(the_opening_of_chunks_can_be_cancelled),
        cmocka_unit_test(megatrons_common_state_joins_the_tree),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
