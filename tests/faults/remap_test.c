/* Every fault in turn, over the calls that give a report. */
#include "faults/trial.h"

#include <zlib.h>

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

/* Opening has its trials in load_test.c. */
static maploc_index *open_without_faults(const scenario *self) {
    maploc_error error;
    fault_pause(true);
    maploc_index *index = maploc_open(self->path, NULL, &error);
    assert_made(index, error);
    fault_pause(false);
    return index;
}

/* Takes the index, and the report, which is NULL after an error. */
static maploc_status conclude(maploc_index *index, maploc_report *report, uint32_t *print,
                              const maploc_error *error) {
    for (size_t i = 0; i < maploc_report_count(report); i++)
        *print = print_text(*print, maploc_report_at(report, i)->message);
    maploc_status status = report ? MAPLOC_OK : error->code;
    maploc_report_free(report);
    maploc_index_close(index);
    return status;
}

static maploc_status check(const scenario *self, uint32_t *print, maploc_error *error) {
    maploc_index *index = open_without_faults(self);
    maploc_machine machine = {sizeof machine, 1, 0, (const uint64_t[]){1 << 30}};
    maploc_options options = {sizeof options, .machine = &machine};
    maploc_map map = maploc_map_string(self->map);
    return conclude(index, maploc_check(index, map, maploc_cpu(), &options, error), print, error);
}

static maploc_status find_devices(const scenario *self, uint32_t *print, maploc_error *error) {
    maploc_index *index = open_without_faults(self);
    return conclude(index, maploc_find_devices(index, NULL, error), print, error);
}

static maploc_status compare(const scenario *self, uint32_t *print, maploc_error *error) {
    const maploc_expected expected[] = {{"fc.weight", MAPLOC_FLOAT16, 1, (const int64_t[]){3}},
                                        {"absent", MAPLOC_DTYPE_UNSET, -1, NULL}};
    maploc_index *index = open_without_faults(self);
    maploc_plan *plan = maploc_plan_new(index, maploc_map_string(self->map), NULL, error);
    maploc_report *report = plan ? maploc_compare(plan, expected, 2, error) : NULL;
    maploc_plan_free(plan);
    return conclude(index, report, print, error);
}

static void checks(void **state) {
    const scenario scenarios[] = {
        {check, "traced-hardcoded-cuda.pt", .map = "cpu"},
        {check, "training.pt", .map = "cuda:0=cuda:1"},
        {check, "devices.pt", .map = "cuda:1=cpu"},
        {find_devices, "traced-hardcoded-cuda.pt", .map = "cpu"},
        {check, "../exported/exported-two-gpus.pt2", .map = "cpu"},
        {check, "../exported/compiled.pt2", .map = "cpu"},
        {compare, "linear.pt", .map = "cpu"},
    };
    for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; i++)
        survive_all_faults(&scenarios[i]);
}

static uint32_t print_file(const char *path) {
    Bytef bytes[65536];
    uLong print = 0;
    int file = open(path, O_RDONLY);
    assert_true(file >= 0);
    for (ssize_t got; (got = read(file, bytes, sizeof bytes)) > 0;)
        print = crc32_z(print, bytes, (size_t)got);
    close(file);
    return (uint32_t)print;
}

/* The output is there whole or not at all, and nothing else is in its folder. */
static maploc_status remap(const scenario *self, uint32_t *print, maploc_error *error) {
    char folder[4096], out[4200];
    const char *temporary = getenv("TMPDIR");
    snprintf(folder, sizeof folder, "%s/maploc-faults-XXXXXX", temporary ? temporary : "/tmp");
    assert_non_null(mkdtemp(folder));
    snprintf(out, sizeof out, "%s/out.pt", folder);

    maploc_options options = options_of(self);
    maploc_index *index = open_without_faults(self);
    maploc_report *report = maploc_remap(index, out, maploc_map_string(self->map), &options, error);
    fault_pause(true);
    if (report) {
        *print = print_file(out);
        assert_int_equal(unlink(out), 0);
    }
    assert_int_equal(rmdir(folder), 0);
    return conclude(index, report, print, error);
}

static void remaps(void **state) {
    sample file = {SAMPLE_ZIP, .count = 2, .rows = 512, .columns = 1024};
    sample_make(&file);
    const scenario scenarios[] = {
        {remap, "traced-hardcoded-cuda.pt", .map = "cuda:10"},
        {remap, "devices.pt", .map = "cuda:0=cuda:1,cuda:1=cuda:0"},
        {remap, "zipped-again.pt", .map = "cpu"},
        {remap, "training-legacy.pth.tar", .map = "cpu"},
        {remap, "../exported/exported-cuda.pt2", .map = "cpu"},
        {remap, file.path, .map = "cuda:0"},
    };
    for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; i++)
        survive_all_faults(&scenarios[i]);
    sample_close(&file);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(checks),
        cmocka_unit_test(remaps),
    };
    return cmocka_run_group_tests(tests, trials_begin, trials_end);
}
