#include "transfer/sizing.h"

#include "source/direct.h"
#include "transfer/fetcher.h"

enum {
    FEWEST_DISK_WORKERS = 8,
    HOST_DISK_WORKERS = 16, /* their memory comes on top of the model's */
    MOST_WORKERS = 256,     /* unless the caller asks for more */

    /* Pinning a byte costs about as much as copying it thirty times, so a load pins this share. */
    PINNED_SHARE = 64
};

/* Up to this size the runtime's own staging of pageable memory is cheaper than pinning. */
#define LARGEST_UNPINNED_LOAD (2 * ML_MIB)

/* Neither the memory nor the bytes in the file need be aligned. */
#define DIRECT_SLOT_BYTES (ML_DIRECT_READ_BYTES + 3 * (uint64_t)ML_DIRECT_ALIGNMENT)

/* Large tiles get this much memory in all, and this share of the bytes that are read. */
#define TILE_MEMORY_BYTES (32 * ML_MIB)
#define TILE_MEMORY_SHARE 128

#define EFFICIENT_SLOT_BYTES ML_MIB /* its three calls to the runtime no longer count */
#define SMALLEST_SHARED_SLOT (64 * ML_KIB)

static size_t choose_workers(const ml_schedule *schedule, const maploc_workspace *workspace,
                             size_t threads) {
    if (threads) return threads;
    if (schedule->concurrency) return ml_min(schedule->concurrency, MOST_WORKERS);
    size_t worth = schedule->nbytes / ML_JOB_BYTES;
    if (schedule->largest_tile > ML_MIB) {
        uint64_t allowed = TILE_MEMORY_BYTES + schedule->nbytes / TILE_MEMORY_SHARE;
        worth = ml_min(worth, allowed / schedule->largest_tile);
    }
    if (worth <= 1) return 1;
    if (!schedule->waits_for_disk) return ml_min(worth, ml_default_threads());
    if (schedule->staged_nbytes == 0) return ml_min(worth, HOST_DISK_WORKERS);
    size_t depth = ml_max(workspace->staging_bytes / DIRECT_SLOT_BYTES, FEWEST_DISK_WORKERS);
    return ml_min(worth, ml_min(depth, MOST_WORKERS));
}

static void divide_staging(ml_sizing *sizing, const ml_schedule *schedule,
                           const maploc_workspace *workspace) {
    size_t allowed = workspace->staging_bytes, alignment = ml_gpu_backend.granularity.alignment;
    size_t workers = ml_min(sizing->workers, allowed / (ML_MOST_SLOTS * SMALLEST_SHARED_SLOT));
    sizing->workers = ml_max(workers, 1);
    /* A copy takes far less time than a direct read, so a second slot would mostly lie idle. */
    if (schedule->reads_direct && workers >= FEWEST_DISK_WORKERS) sizing->slot_count = 1;
    size_t slots = sizing->workers * sizing->slot_count;

    bool kept = workspace->kind == ML_WORKSPACE_KEPT;
    uint64_t wanted = schedule->staged_nbytes / PINNED_SHARE / slots;
    wanted = kept ? ML_JOB_BYTES : ml_min(ml_max(wanted, EFFICIENT_SLOT_BYTES), ML_JOB_BYTES);
    wanted = schedule->reads_direct ? DIRECT_SLOT_BYTES : wanted;
    wanted = ml_min(ml_min(wanted, allowed / slots), schedule->staged_nbytes);
    sizing->slot_bytes = ml_max(wanted / alignment, 1) * alignment;

    sizing->staging.nbytes =
        kept ? ml_max(allowed, ML_MOST_SLOTS * alignment) : slots * sizing->slot_bytes;
    sizing->staging.pinned = kept || (workspace->kind == ML_WORKSPACE_SHORT_LIVED &&
                                      schedule->staged_nbytes > LARGEST_UNPINNED_LOAD);
}

ml_sizing ml_sizing_choose(const ml_schedule *schedule, const maploc_workspace *workspace,
                           uint32_t threads) {
    size_t workers = choose_workers(schedule, workspace, threads ? threads : workspace->threads);
    ml_sizing sizing = {.workers = ml_max(ml_min(workers, schedule->jobs.count), 1),
                        .slot_count = ML_MOST_SLOTS};
    if (schedule->staged_nbytes > 0) divide_staging(&sizing, schedule, workspace);
    /* With a lane for each of its threads, a kept one makes none for a larger layer later. */
    sizing.staging.workers = ml_max(sizing.workers, workspace->ready_threads);
    return sizing;
}
