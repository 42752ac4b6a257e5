/* Which file of a folder is opened. */
#include "format/folder.h"
#include "scratch.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static maploc_status choose_in(const char *folder, char **path, maploc_error *error) {
    ml_store *store;
    assert_ok(ml_store_new_local(&store, error), *error);
    ml_rank_files ranks = {0};
    maploc_status status = ml_choose_in_folder(store, folder, path, &ranks, error);
    if (ranks.otherwise.code != MAPLOC_OK) { /* empty files are no ranks */
        free(*path);
        *error = ranks.otherwise;
        status = error->code;
    }
    ml_rank_files_free(&ranks);
    ml_store_release(store);
    return status;
}

/* Makes a new folder with an empty file for each word, and chooses in it. */
static maploc_status choose_among(const char *names, char **path, maploc_error *error) {
    char folder[] = "XXXXXX";
    assert_non_null(mkdtemp(folder));
    while (*names) {
        char file[128];
        int length = (int)strcspn(names, " ");
        snprintf(file, sizeof file, "%s/%.*s", folder, length, names);
        if (names[length - 1] == '/')
            assert_int_equal(mkdir(file, 0700), 0);
        else
            put_bytes(file, "", 0);
        names += length + (names[length] == ' ');
    }
    return choose_in(folder, path, error);
}

static void the_model_is_found_among_other_files(void **state) {
    static const char *const cases[] = {
        /* the first is the one to choose */
        "best.pth.tar ._best.pth.tar README.md old.pt/",
        "model.safetensors pytorch_model.bin",
        "adapter_model.safetensors adapter_model.bin optimizer.pt scheduler.pt rng_state_0.pth",
        "model.safetensors model.fp16.safetensors",
        "pytorch_model.bin training_args.bin openvino_model.bin",
        "model.safetensors.index.json model-1-of-1.safetensors consolidated.safetensors",
        "model.safetensors.index.json model-1-of-1.safetensors pytorch_model.bin.index.json",
        "model.safetensors pytorch_model.bin.index.json pytorch_model-1-of-1.bin",
        "pytorch_model.bin.index.json pytorch_model-1-of-1.bin model.safetensors.index.json",
        "pytorch_model.bin tf_model.h5.index.json flax_model.msgpack.index.json",
        "weights.index.json a.bin b.bin",
        "model.pt model/ model/data.pkl model/data/",
        "model.safetensors.index.json model.safetensors-1-of-1.safetensors model.fp16.safetensors",
        /* a variant alone, in each spelling */
        "u.safetensors.index.fp16.json u.fp16-1-of-1.safetensors config.json",
        "u.safetensors.fp16.index.json u-1-of-1.fp16.safetensors",
        "u.fp16.safetensors.index.json u.fp16-1-of-1.safetensors",
        "pytorch_model.bin.index.fp16.json pytorch_model.fp16-1-of-1.bin",
        "u.safetensors.index.v.json u.v-1-of-1.safetensors u.bin.index.v.json u.v-1-of-1.bin",
        /* a variant beside the plain model */
        "u.safetensors u.fp16.safetensors u.non_ema.safetensors u.bin u.fp16.bin",
        "u.bin u.fp16.safetensors",
        "u.safetensors u.safetensors.index.fp16.json u.fp16-1-of-1.safetensors",
        "u.safetensors u.fp16-1-of-1.safetensors",
        "u.bin.index.json u-1-of-1.bin u.bin.fp16.index.json u-1-of-1.fp16.bin",
        /* a download of "*.json" and "*fp16*" */
        "u.fp16.safetensors u.safetensors.index.json",
        "u.safetensors.index.fp16.json u.fp16-1-of-1.safetensors u.safetensors.index.json",
        "a.pt search.index.v2.json",
        /* an exported program */
        "model.pt2 config.json optimizer.pt",
        "a.pt model.pt2",
        "u.fp16.safetensors u.pt2",
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        char *path, wanted[64];
        maploc_error error;
        assert_ok(choose_among(cases[i], &path, &error), error);
        snprintf(wanted, sizeof wanted, "/%.*s", (int)strcspn(cases[i], " "), cases[i]);
        assert_string_equal(strchr(path, '/'), wanted);
        free(path);
    }
}

static void a_folder_without_one_model_says_what_it_holds(void **state) {
    static const char *const cases[][2] = {
        {"", "is empty"},
        {"unet/ vae/ model_index.json", "model_index.json, unet, vae"},
        {"a.pt b.safetensors", "several checkpoints; give the path of one: a.pt, b.safetensors"},
        {"model.pt model.ckpt", "model.ckpt, model.pt"},
        {"1.pt 2.pt 3.pt 4.pt 5.pt 6.pt 7.pt", "6.pt, ..."},
        {"a.index.json b.index.json", "a.index.json, b.index.json"},
        {"model-00001-of-00002.safetensors", "index.json is missing"},
        {"model-00001-of-00002.safetensors tokenizer.bin", "index.json is missing"},
        {"model.json tensors/", "unpacked"},
        {"archive/ archive/data.pkl archive/data/", "unpacked"},
        {"u.fp16.safetensors u.bf16.safetensors", "u.bf16.safetensors, u.fp16.safetensors"},
        {"u.a.bin u.bin.index.b.json u.b-1-of-1.bin", "u.a.bin, u.bin.index.b.json"},
        {"a.pt2 b.pt2", "a.pt2, b.pt2"},
        {"run.pt run.best.pt", "several checkpoints"},
        {"unet/ vae/ model_index.json", "give the folder of one part"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        char *path;
        maploc_error error;
        assert_int_equal(choose_among(cases[i][0], &path, &error), MAPLOC_ERROR_NOT_CHECKPOINT);
        assert_error(error, MAPLOC_ERROR_NOT_CHECKPOINT, cases[i][1]);
    }
}

static void a_folder_that_has_gone_is_an_error(void **state) {
    char *path;
    maploc_error error;
    assert_int_equal(choose_in("gone", &path, &error), MAPLOC_ERROR_IO);
    assert_error(error, MAPLOC_ERROR_IO, "gone", "cannot list");
}

static void the_hubs_cache_leads_to_its_main_snapshot(void **state) {
    const char *const folders[] = {"m", "m/refs", "m/snapshots", "m/snapshots/0a",
                                   "m/snapshots/ff"};
    for (size_t i = 0; i < 5; i++) assert_int_equal(mkdir(folders[i], 0700), 0);
    put_scalars("m/snapshots/0a/model.safetensors", "a", 1);
    put_scalars("m/snapshots/ff/model.safetensors", "a", 2);
    assert_refused("m", MAPLOC_ERROR_NOT_CHECKPOINT, "no refs/main", "snapshots/: 0a, ff");
    const char *const refs[] = {"ff", "0a\r\n"};
    for (int i = 0; i < 2; i++) {
        put_json("m/refs/main", refs[i]);
        maploc_checkpoint *model = must_load(i ? "m/" : "m");
        assert_int_equal(scalar(model, "a"), 2 - i);
        maploc_close(model);
    }
    const char *const strays[] = {"..", "../snapshots/ff", "", "ee"};
    for (size_t i = 0; i < 4; i++) {
        put_json("m/refs/main", strays[i]);
        assert_refused("m", MAPLOC_ERROR_NOT_CHECKPOINT, "names no snapshot", "0a, ff");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(the_model_is_found_among_other_files),
        scratch_test(a_folder_without_one_model_says_what_it_holds),
        scratch_test(the_hubs_cache_leads_to_its_main_snapshot),
        scratch_test(a_folder_that_has_gone_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
