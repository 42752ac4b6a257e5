/* Devices inside saved values: in a checkpoint that is held as bytes or as uint8 elements, and in
 * Python source that is held as a string, as a torch.fx.GraphModule holds its own. */
#ifndef ML_CHECK_HELD_H
#define ML_CHECK_HELD_H

#include "check/use.h"

/* Passes on each use inside the value. Most values hold none, which costs a look at their start.
 * `seen` keeps a value that the pickle uses many times from being searched again. */
maploc_status ml_search_held(const ml_search *in, ml_table *seen, const ml_visit *visit,
                             maploc_error *error);

#endif
