#include "cursor/progress.h"

#include "base/checked.h"
#include "transfer/callback.h"

static maploc_status on_progress(uint64_t done, uint64_t total, void *user) {
    const ml_progress *progress = user;
    if (progress->total == 0) return MAPLOC_OK;
    double share = total ? (double)done / (double)total : 1;
    uint64_t reached = progress->done + (uint64_t)(share * (double)progress->filling);
    return progress->options->progress(ml_min(reached, progress->total - 1), progress->total,
                                       progress->options->progress_user);
}

maploc_options ml_progress_next(ml_progress *progress, uint64_t nbytes) {
    progress->done += progress->filling;
    progress->filling = nbytes;
    maploc_options options = *progress->options;
    if (options.progress) options.progress = on_progress;
    options.progress_user = progress;
    return options;
}

maploc_status ml_progress_end(const ml_progress *progress, maploc_error *error) {
    const maploc_options *options = progress->options;
    if (!options->progress) return MAPLOC_OK;
    return ml_call_progress(options, progress->total, progress->total, error);
}
