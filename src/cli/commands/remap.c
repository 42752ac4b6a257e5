/* maploc remap: a copy of a checkpoint with other devices. */
#include "arithmetic.h"
#include "commands/checksums.h"
#include "commands/written.h"
#include "output/findings.h"
#include "output/progress.h"
#include "output/text.h"

#include <string.h>

/* Other programs choose their reader by these, and remap turns no other format into them. */
static const char *const foreign_suffixes[] = {
    ".safetensors", ".sft",    ".gguf",    ".ggml", ".onnx",   ".ort",     ".pt2",
    ".pte",         ".distcp", ".npy",     ".npz",  ".h5",     ".hdf5",    ".keras",
    ".pb",          ".tflite", ".msgpack", ".json", ".engine", ".mlmodel", ".mlpackage",
    ".pdparams",    ".gz",     ".tgz",     ".bz2",  ".xz",     ".zst"};

static outcome refuse_foreign_suffix(const maploc_index *index, const char *file,
                                     const char *out_path) {
    if (has_ending(out_path, ".pt2") && strcmp(maploc_index_format(index), "pt2") == 0)
        return SUCCESS;
    for (size_t i = 0; i < COUNT(foreign_suffixes); i++)
        if (has_ending(out_path, foreign_suffixes[i]) && !has_ending(file, foreign_suffixes[i]))
            return fail(WRONG_USAGE,
                        "%s would not be a %s file: remap changes devices, and keeps the format of "
                        "%s. Give the output that file's suffix, or .pt",
                        out_path, foreign_suffixes[i], file);
    return SUCCESS;
}

outcome run_remap(request *asked, const maploc_index *index) {
    const char *out_path = asked->operands[1];
    outcome result = refuse_foreign_suffix(index, asked->operands[0], out_path);
    if (result != SUCCESS) return result;
    maploc_error error;
    progress bar;
    progress_begin(&bar, &asked->options);
    double start = now();
    maploc_report *report = maploc_remap(index, out_path, asked->map, &asked->options, &error);
    asked->seconds += now() - start;
    progress_end(&bar, &asked->options);
    if (!report) return fail_with(&error);
    warn_of_absent_checksums(asked, asked->operands[0], checksums_of_index(index));
    if (!asked->json) print_findings(report);
    print_written(asked, index, report);
    maploc_report_free(report);
    return SUCCESS;
}
