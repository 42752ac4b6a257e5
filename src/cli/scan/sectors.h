/* Shares a list of tensors out among threads. A sector is a stretch of the list, which one cursor
 * reads.
 *
 * If the list divides evenly, each thread gets a sector, and a window so small that it stays in the
 * core's cache. No thread then waits for another. Otherwise the whole list is one sector, and all
 * threads work on each of its windows together. */
#ifndef CLI_SCAN_SECTORS_H
#define CLI_SCAN_SECTORS_H

#include "request.h"

typedef struct sector {
    size_t first, count; /* in the list */
    size_t threads;
    size_t window_bytes; /* 0 for the library's choice */
    maploc_error error;
} sector;

/* Any thread may run it. It sets the sector's error. */
typedef void (*sector_work)(sector *own, void *user);

/* `others` is NULL, or a list that is read in step. Gives the first sector's error that has one. */
bool work_in_sectors(const request *asked, const maploc_tensor *const *tensors,
                     const maploc_tensor *const *others, size_t count, sector_work work, void *user,
                     maploc_error *error);

#endif
