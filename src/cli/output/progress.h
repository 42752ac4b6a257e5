/* A progress bar on stderr, shown only if that is a terminal. */
#ifndef CLI_OUTPUT_PROGRESS_H
#define CLI_OUTPUT_PROGRESS_H

#include <maploc/maploc.h>

#include <pthread.h>

typedef struct progress {
    pthread_t thread; /* the one that draws */
    double whole;     /* the bytes of all threads, where that one does a share; else 0 */
    double drawn_at;
    int width; /* of the longest line so far */
} progress;

/* Makes the bar the progress callback of `options`. */
void progress_begin(progress *bar, maploc_options *options);

/* For threads that each read an equal share of `nbytes`. The bar follows the thread that draws it,
 * and scales that one's progress to the whole. */
void progress_is_of_a_share(const maploc_options *options, double nbytes);

/* Wipes the bar, and takes it out of `options`. */
void progress_end(const progress *bar, maploc_options *options);

#endif
