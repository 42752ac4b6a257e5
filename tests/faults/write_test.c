/* Every fault in turn, over convert and save. */
#include "faults/trial.h"
#include "support/files.h"

#include <zlib.h>

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static uint32_t take_file(int folder, const char *name) {
    static Bytef bytes[65536];
    int file = openat(folder, name, O_RDONLY);
    assert_true(file >= 0);
    uint32_t print = print_text(0, name);
    for (ssize_t got; (got = read(file, bytes, sizeof bytes)) > 0;)
        print = (uint32_t)crc32_z(print, bytes, (size_t)got);
    assert_int_equal(close(file) | unlinkat(folder, name, 0), 0);
    return print;
}

/* Of a file, or a folder of files. The fingerprint does not depend on their order. */
static uint32_t print_and_remove(const char *path) {
    DIR *files = opendir(path);
    if (!files) return take_file(AT_FDCWD, path);
    uint32_t print = 0;
    for (const struct dirent *entry; (entry = readdir(files));)
        if (*entry->d_name != '.') print += take_file(dirfd(files), entry->d_name);
    assert_int_equal(closedir(files) | rmdir(path), 0);
    return print;
}

/* `target` is the output's name. It is there whole or not at all, and nothing is beside it. */
static maploc_status write_out(const scenario *self, bool saves, uint32_t *print,
                               maploc_error *error) {
    char out[64];
    fault_pause(true);
    assert_int_equal(mkdir("outputs", 0700), 0);
    snprintf(out, sizeof out, "outputs/%s", self->target);
    const maploc_output output = {sizeof output,
                                  .shard_bytes = strchr(self->target, '.') ? 0 : 2500};
    maploc_options options = options_of(self);
    maploc_policy *policy = maploc_policy_new();
    if (self->add_rules) self->add_rules(policy);
    options.policy = policy;
    maploc_map map = maploc_map_string(self->map);
    maploc_index *index = maploc_open(self->path, NULL, error);
    maploc_checkpoint *model = saves ? maploc_load_index(index, map, NULL, error) : NULL;
    assert_made(saves ? (void *)model : (void *)index, *error);

    fault_pause(false);
    maploc_report *report = saves ? maploc_save(model, out, map, &output, &options, error)
                                  : maploc_convert(index, out, map, &output, &options, error);
    fault_pause(true);
    if (report) *print = print_and_remove(out);
    assert_int_equal(rmdir("outputs"), 0);
    for (size_t i = 0; i < maploc_report_count(report); i++)
        *print = print_text(*print, maploc_report_at(report, i)->message);
    maploc_report_free(report);
    maploc_close(model);
    maploc_index_close(index);
    maploc_policy_free(policy);
    return error->code;
}

static maploc_status convert(const scenario *self, uint32_t *print, maploc_error *error) {
    return write_out(self, false, print, error);
}

static maploc_status save(const scenario *self, uint32_t *print, maploc_error *error) {
    return write_out(self, true, print, error);
}

#define MADE(name) FIXTURES "/made/" name

static void halve(maploc_policy *policy) {
    maploc_policy_cast(policy, "", MAPLOC_FLOAT16, 0);
}

static void files(void **state) {
    const scenario scenarios[] = {
        {convert, MADE("views.pt"), "cpu", .target = "out.safetensors", .add_rules = halve},
        {convert, MADE("quantized.pt"), "mps", .target = "out.pt"},
        {convert, MADE("dtypes.safetensors"), "cuda:3", .target = "out.safetensors"},
        {save, MADE("views.pt"), "cpu", .target = "out.pt"},
    };
    for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; i++)
        survive_all_faults(&scenarios[i]);
}

static void a_folder(void **state) {
    put_bytes("config.json", "{}", 2);
    assert_int_equal(symlink(MADE("state-dict-cuda.pt"), "model.pt"), 0);
    survive_all_faults(&(scenario){convert, "model.pt", "cpu", .target = "shards"});
}

/* More tensors than a window has parts, so a second thread writes the first window. */
static maploc_status save_many(const scenario *self, uint32_t *print, maploc_error *error) {
    static maploc_own_tensor tensors[4097];
    static char names[4097][8];
    for (size_t i = 0; !*names[4096]; i++) {
        snprintf(names[i], sizeof *names, "%zu", i);
        tensors[i] = (maploc_own_tensor){0, names[i], names[i], MAPLOC_UINT8, .ndim = 0};
    }
    maploc_options options = options_of(self);
    maploc_report *report =
        maploc_save_tensors(tensors, 4097, self->path, maploc_map_none(), NULL, &options, error);
    fault_pause(true);
    if (report) *print = print_and_remove(self->path);
    assert_int_not_equal(access(self->path, F_OK), 0);
    maploc_report_free(report);
    return error->code;
}

static void two_windows(void **state) {
    survive_all_faults(&(scenario){save_many, "many.safetensors", .map = "cpu"});
}

static void from_a_gpu(void **state) {
    need_gpus();
    survive_all_faults(&(scenario){save, MADE("linear.pt"), "cuda:1", .target = "out.pt"});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(files),
        scratch_test(a_folder),
        scratch_test(two_windows),
        scratch_test(from_a_gpu),
    };
    return cmocka_run_group_tests(tests, trials_begin, trials_end);
}
