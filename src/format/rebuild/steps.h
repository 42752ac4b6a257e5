/* From a pickle's graph to the steps of <maploc/object.h>. */
#ifndef ML_FORMAT_REBUILD_STEPS_H
#define ML_FORMAT_REBUILD_STEPS_H

#include "format/rebuild/rebuild.h"

#include <maploc/object.h>

/* What the steps point to lies in the catalog's arena. */
typedef struct ml_steps {
    ML_VECTOR(maploc_step) list;
    size_t root;
} ml_steps;

/* For a root that ml_rebuild_run has been through. It uses up the graph's marks. */
maploc_status ml_steps_from_graph(ml_rebuild *rebuild, ml_node *root, ml_steps *steps);

#endif
