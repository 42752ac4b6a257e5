#include "scan/sectors.h"

#include "output/progress.h"
#include "scan/crew.h"

#include <stdlib.h>
#include <string.h>

#define SMALL_WINDOW ((size_t)2 << 20)
#define MOST_IMBALANCE 1.75 /* the largest sector against the mean */

typedef struct sectors {
    sector *each;
    sector_work work;
    void *user;
} sectors;

static void run_sector(size_t number, void *argument) {
    sectors *all = argument;
    all->work(&all->each[number], all->user);
}

/* A server wants large reads, and each window of a transposed tensor may read all of it. */
static bool suits_small_windows(const request *asked, const maploc_tensor *const *tensors,
                                size_t count) {
    if (asked->may_transpose || asked->options.read_mode == MAPLOC_READ_DIRECT) return false;
    for (size_t i = 0; i < 2; i++)
        if (asked->redacted[i] && strstr(asked->redacted[i], "://")) return false;
    for (size_t i = 0; i < count; i++)
        if (!tensors[i]->contiguous && tensors[i]->nbytes > SMALL_WINDOW) return false;
    return true;
}

/* A record that two cursors each read a part of would be verified by neither. */
static bool parts_a_storage(const maploc_tensor *const *tensors, const sector *each, size_t count) {
    size_t storages = 0;
    for (size_t i = 0; i < each[count - 1].first + each[count - 1].count; i++)
        if (tensors[i]->storage >= storages) storages = tensors[i]->storage + 1;
    const sector **readers = allocate(storages, sizeof *readers);
    bool parted = false;
    for (const sector *in = each; in < each + count; in++) {
        for (size_t i = in->first; i < in->first + in->count; i++) {
            const sector **reader = &readers[tensors[i]->storage];
            parted |= *reader && *reader != in;
            *reader = in;
        }
    }
    free(readers);
    return parted;
}

/* Each tensor goes to the sector that its middle falls in. False if they are too uneven. */
static bool divide(const maploc_tensor *const *tensors, size_t count, sector *each, size_t threads,
                   double total) {
    double mean = total / (double)threads, passed = 0;
    for (size_t number = 0, next = 0; number < threads; number++) {
        double start = passed, end = number + 1 < threads ? mean * (double)(number + 1) : 2 * total;
        each[number] = (sector){.first = next, .threads = 1, .window_bytes = SMALL_WINDOW};
        for (; next < count && passed + (double)tensors[next]->nbytes / 2 <= end; next++)
            passed += (double)tensors[next]->nbytes;
        each[number].count = next - each[number].first;
        if (passed - start > MOST_IMBALANCE * mean) return false;
    }
    return true;
}

bool work_in_sectors(const request *asked, const maploc_tensor *const *tensors,
                     const maploc_tensor *const *others, size_t count, sector_work work, void *user,
                     maploc_error *error) {
    size_t threads = crew_size(asked->options.threads);
    sectors all = {allocate(threads, sizeof(sector)), work, user};
    double total = 0;
    for (size_t i = 0; i < count; i++) total += (double)tensors[i]->nbytes;
    bool apart = total > SMALL_WINDOW && suits_small_windows(asked, tensors, count) &&
                 suits_small_windows(asked, others, others ? count : 0) &&
                 divide(tensors, count, all.each, threads, total) &&
                 !parts_a_storage(tensors, all.each, threads) &&
                 !(others && parts_a_storage(others, all.each, threads));
    if (!apart) all.each[0] = (sector){.count = count, .threads = threads};
    size_t sector_count = apart ? threads : 1;
    if (apart) progress_is_of_a_share(&asked->options, total);
    crew team;
    crew_begin(&team, sector_count);
    crew_run(&team, run_sector, sector_count, &all);
    crew_end(&team);
    size_t failed = 0;
    while (failed + 1 < sector_count && all.each[failed].error.code == MAPLOC_OK) failed++;
    *error = all.each[failed].error;
    free(all.each);
    return error->code == MAPLOC_OK;
}
