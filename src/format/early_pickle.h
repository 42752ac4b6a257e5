/* Runs the pickle of a zip archive with very many entries on a second thread, while libzip reads
 * the directory, which takes longer and cannot be shared out.
 *
 * Where the pickle lies is only guessed here: PyTorch puts data.pkl first. The archive's reader
 * still finds and verifies it as usual, and takes the graph only if it is of the same bytes. After
 * a wrong guess or any failure the reader runs the pickle itself, so nothing here reports an error.
 */
#ifndef ML_FORMAT_EARLY_PICKLE_H
#define ML_FORMAT_EARLY_PICKLE_H

#include "base/thread.h"
#include "format/format.h"
#include "format/rebuild/rebuild.h"

/* A zeroed one has not started. */
typedef struct ml_early_pickle {
    pthread_t thread;
    bool running;
    ml_record record;

    /* The thread's, until it is joined. */
    char *data;
    ml_graph graph;
    ml_node *root;    /* NULL after a failure */
    ml_limits limits; /* `spent` counts this pickle alone */
} ml_early_pickle;

/* Does nothing unless the archive is local and large, and the options allow a thread. */
void ml_early_pickle_start(ml_early_pickle *early, const ml_reading *reading,
                           const ml_input *input);

/* Does for these bytes what ml_rebuild_load would do to a new rebuild, and gives the root; or else
 * nothing, and gives NULL. `early` must outlast the rebuild. */
ml_node *ml_early_pickle_take(ml_early_pickle *early, ml_rebuild *rebuild, const char *data,
                              size_t nbytes);

/* Waits for the thread. */
void ml_early_pickle_free(ml_early_pickle *early);

#endif
