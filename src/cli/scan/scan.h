/* Going through tensors' numbers a window at a time, for the commands that load nothing. */
#ifndef CLI_SCAN_SCAN_H
#define CLI_SCAN_SCAN_H

#include "output/progress.h"
#include "request.h"
#include "scan/decode.h"

/* Gives the request's options a workspace and a progress bar, and counts the time until the end. */
typedef struct reading {
    progress bar;
    double start;
} reading;

void reading_begin(reading *work, request *asked);
void reading_end(reading *work, request *asked);

/* A plan with the request's rules that needs no device and no memory, whatever those or the file's
 * tags say. It keeps the request's options as they are now. */
maploc_plan *plan_to_read(const request *asked, const maploc_index *index, maploc_error *error);

typedef struct scan {
    maploc_cursor *cursor;
    decoder *decoders; /* for each tensor of the list */
    size_t count;
    size_t part_count, next_part;

    /* The part that has been reached: its tensor's position, and the numbers not yet taken. */
    size_t position;
    numbers left;
} scan;

/* End it after a failure too. */
bool scan_begin(scan *walk, const maploc_plan *plan, const maploc_tensor *const *tensors,
                size_t count, size_t window_bytes, maploc_error *error);

/* False after the last window, with the error's code MAPLOC_OK, and after a failure. */
bool scan_next_window(scan *walk, maploc_error *error);

/* Whether the window has numbers left; those of the next part that has any are then in `left`. */
bool scan_has_numbers(scan *walk);

void scan_end(scan *walk);

/* False for a tensor that has elements, but was saved without their values. */
bool has_values(const maploc_tensor *planned);

enum {
    JOB_NUMBERS = 128 * BATCH, /* so many are worth a thread's while */
    JOBS_PER_ROUND = 1024
};

#endif
