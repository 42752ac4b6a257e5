/* Makes the nth operation of a kind fail, and keeps a ledger of what is taken and not given back.
 *
 * The allocator is replaced for the whole process, so libzip, zlib and the C library feel
 * its faults too. System calls are wrapped by the linker, so only the library's own do. */
#ifndef TESTS_FAULTS_FAULT_H
#define TESTS_FAULTS_FAULT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum fault_kind {
    FAULT_NONE,
    FAULT_ALLOCATION, /* the malloc family and mmap */
    FAULT_THREAD,
    FAULT_READ,        /* EIO from opening or reading */
    FAULT_END_OF_FILE, /* the file has shrunk */
    FAULT_INTERRUPT,   /* EINTR, then a read or write of half the bytes */
    FAULT_FULL_DISK,
    FAULT_CUDA,
    FAULT_CANCEL,
    FAULT_KINDS
} fault_kind;

/* Starts the ledger. `skip` operations pass, and the next fails; if `lasting`, all after it too. */
void fault_begin(fault_kind kind, uint64_t skip, bool lasting);

/* While paused, nothing fails; the ledger goes on. */
void fault_pause(bool paused);

/* Asked by each operation: should this one fail? */
bool fault_is_due(fault_kind kind);

typedef struct fault_outcome {
    bool struck;
    long heap_blocks, mapped_bytes, threads, descriptors; /* left over */
} fault_outcome;

fault_outcome fault_end(void);

/* As overlayfs does. */
void fault_refuse_reads_without_waiting(bool refuse);

/* ---- For heap.c and system.c ---- */

/* False outside a trial, and for work that is not the library's. */
bool fault_is_watching(void);
void fault_watch_thread(bool watched);

void fault_note_block(void *block);
void fault_forget_block(void *block);
void fault_note_mapping(long nbytes);
void fault_note_threads(long change);

#endif
