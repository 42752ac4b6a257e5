#include "faults/fault.h"

#ifdef SIMULATED_GPUS
#include "simulated/simulated.h"
#endif

#include <poll.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

enum {
    MAX_BLOCKS = 1 << 16,
    MAX_DESCRIPTORS = 256
};

static atomic_bool watching, is_paused;
static _Thread_local bool thread_is_watched;

static fault_kind armed_kind;
static uint64_t first_to_fail;
static bool is_lasting;
static atomic_ullong operations;

/* Not a mutex: ThreadSanitizer would take that for order between the library's threads. */
static atomic_flag blocks_busy = ATOMIC_FLAG_INIT;
static void *blocks[MAX_BLOCKS];
static long slab_count, descriptors_before;
static atomic_long mapped_bytes, threads;

static long open_descriptors(void) {
    struct pollfd all[MAX_DESCRIPTORS];
    for (int i = 0; i < MAX_DESCRIPTORS; i++) all[i] = (struct pollfd){.fd = i};
    while (poll(all, MAX_DESCRIPTORS, 0) < 0) continue;
    long count = 0;
    for (int i = 0; i < MAX_DESCRIPTORS; i++) count += !(all[i].revents & POLLNVAL);
    return count;
}

void fault_begin(fault_kind kind, uint64_t skip, bool lasting) {
    armed_kind = kind;
    first_to_fail = skip;
    is_lasting = lasting;
    operations = 0;
    slab_count = 0;
    mapped_bytes = 0;
    threads = 0;
    descriptors_before = open_descriptors();
    is_paused = false;
    thread_is_watched = true;
    watching = true;
}

void fault_pause(bool paused) {
    is_paused = paused;
}

bool fault_is_due(fault_kind kind) {
    if (!watching || is_paused || kind != armed_kind) return false;
    uint64_t position = operations++;
    return position == first_to_fail || (is_lasting && position > first_to_fail);
}

fault_outcome fault_end(void) {
    watching = false;
    return (fault_outcome){operations > first_to_fail, slab_count, mapped_bytes, threads,
                           open_descriptors() - descriptors_before};
}

bool fault_is_watching(void) {
    if (!watching || !thread_is_watched) return false;
#ifdef SIMULATED_GPUS
    if (sim_is_inside()) return false;
#endif
    return true;
}

void fault_watch_thread(bool watched) {
    thread_is_watched = watched;
}

static void take_blocks(void) {
    while (atomic_flag_test_and_set(&blocks_busy)) sched_yield();
}

void fault_note_block(void *block) {
    take_blocks();
    if (slab_count == MAX_BLOCKS) abort();
    blocks[slab_count++] = block;
    atomic_flag_clear(&blocks_busy);
}

void fault_forget_block(void *block) {
    take_blocks();
    long i = slab_count;
    while (i > 0 && blocks[i - 1] != block) i--;
    if (i > 0) blocks[i - 1] = blocks[--slab_count];
    atomic_flag_clear(&blocks_busy);
}

void fault_note_mapping(long nbytes) {
    mapped_bytes += nbytes;
}

void fault_note_threads(long change) {
    threads += change;
}
