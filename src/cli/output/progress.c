#include "output/progress.h"

#include "output/text.h"
#include "request.h"

#include <string.h>
#include <unistd.h>

enum {
    BAR_WIDTH = 30,
    DRAWS_PER_SECOND = 10
};

static maploc_status draw(uint64_t done, uint64_t total, void *user) {
    progress *bar = user;
    if (!pthread_equal(pthread_self(), bar->thread)) return MAPLOC_OK;
    double time = now();
    if (done < total && time - bar->drawn_at < 1.0 / DRAWS_PER_SECOND) return MAPLOC_OK;
    bar->drawn_at = time;
    double share = done < total ? (double)done / (double)total : 1;
    if (bar->whole > 0) {
        total = (uint64_t)bar->whole;
        done = (uint64_t)(share * bar->whole);
    }
    char filled[BAR_WIDTH + 1] = {0}, line[128];
    memset(filled, '#', (size_t)(share * BAR_WIDTH));
    int width = snprintf(line, sizeof line, "[%-*s] %3d%%  %s of %s", BAR_WIDTH, filled,
                         (int)(share * 100), size_name(done).text, size_name(total).text);
    if (width > bar->width) bar->width = width;
    fprintf(stderr, "\r%-*s", bar->width, line);
    return MAPLOC_OK;
}

void progress_begin(progress *bar, maploc_options *options) {
    *bar = (progress){.thread = pthread_self()};
    if (!isatty(STDERR_FILENO)) return;
    options->progress = draw;
    options->progress_user = bar;
}

void progress_is_of_a_share(const maploc_options *options, double nbytes) {
    if (options->progress == draw && nbytes < 0x1p63)
        ((progress *)options->progress_user)->whole = nbytes;
}

void progress_end(const progress *bar, maploc_options *options) {
    if (bar->width) fprintf(stderr, "\r%*s\r", bar->width, "");
    options->progress = NULL;
    options->progress_user = NULL;
}
